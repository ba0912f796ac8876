"""Cells to simulate: named ones, and kinds that are drawn at random."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from models.rach.simulation import clocked
from models.rach.simulation.clocked import burst, capacity_per_s, steady
from models.rach.simulation.contention import Cell
from models.rach.simulation.traffic import Group

# The FLSP paper's Table 1, with the group sizes of its published code.
_REFERENCE_GROUPS = tuple(
    Group(devices, period_s=60, events_per_s=rate)
    for devices, rate in zip(
        (15000, 8000, 3000, 2000, 2000) * 2,
        (0.006, 0.009, 0.09, 0.1, 0.2, 0.004, 0.004, 0.05, 0.1, 0.2),
        strict=True,
    )
)
_BURST_SHAPES = ((3, 4), (3, 4), (3, 4), (2, 2), (2, 5), (5, 2), (6, 6), (1, 1), (1, 3), (2, 1))
_SLOW_SLOTS_MS = (40, 80, 80, 160, 160, 160, 240, 320, 320, 640, 640, 640, 1280, 2560, 10_240)


def with_tr_limits(cell: Cell) -> Cell:
    """Switch on TR 37.868's missed detections, 15 grants a slot and response timing."""
    return replace(cell, grants_per_slot=15, weak_first_tries=True, response_ms=8)


def tr_cell(model: int, devices: int, first_event_s: float, events_per_s: float = 0) -> Cell:
    """TR 37.868 traffic model 1 (uniform over 60 s) or 2 (Beta(3, 4) over 10 s)."""
    seconds, shape = (60, (1, 1)) if model == 1 else (10, (3, 4))
    group = Group(devices, math.inf, events_per_s, (seconds, seconds), shape, first_event_s)
    return with_tr_limits(Cell((group,)))


def _stormy(cell: Cell, burst_s: float) -> Cell:
    """A fifth of capacity, harmless swells, and bursts that peak at 1.4 and 2.4 times capacity."""
    events = (
        replace(
            burst(cell, peak, burst_s),
            events_per_s=1 / (12 * burst_s),
            event_s=(0.8 * burst_s, 1.2 * burst_s),
        )
        for peak in (0.45, 1.2, 2.2)
    )
    return replace(cell, groups=(steady(cell, 0.2), *events))


NAMED = {
    "reference": Cell(_REFERENCE_GROUPS),
    "tr-model-1": tr_cell(1, 30000, first_event_s=0, events_per_s=1 / 20),
    "tr-model-2": tr_cell(2, 30000, first_event_s=35, events_per_s=1 / 40),
    # Meters that report on the clock, in very short bursts. It is not in training.
    "clockwork": Cell(
        (
            Group(30000, period_s=60),
            Group(900, events_per_s=1 / 2.4, event_s=(0.6, 0.6), regular=True),
            Group(3000, events_per_s=1 / 8.5, event_s=(1.5, 1.5), regular=True),
            Group(2000, events_per_s=0.05),
        )
    ),
    "quiet": Cell((Group(600, period_s=60),)),
    "storm": Cell((Group(60000, period_s=60), Group(20000, events_per_s=1 / 15, first_event_s=30))),
    "4-grants": _stormy(Cell((), grants_per_slot=4), burst_s=10),
    "blind-receiver": _stormy(Cell((), 52, 10, response_ms=13, detectable=14), burst_s=10),
    "160-ms": _stormy(Cell((), 64, 160, backoff_ms=320), burst_s=40),
    "nb-iot": _stormy(Cell((), 48, 640, backoff_ms=2048, response_ms=500), burst_s=120),
}


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _settings(rng: np.random.Generator) -> Cell:
    return Cell(
        groups=(),
        response_ms=float(rng.choice([5, 5, 5, 8, 13, 20])),
        preambles=int(rng.choice([54, 64, *rng.integers(17, 65, 3)])),
        max_transmissions=int(rng.choice([3, 4, 5, 6, 8, 10, 10, 10, 10, 20])),
        backoff_ms=int(rng.choice([0, 10, 20, 20, 20, 30, 40, 60])),
    )


def _slowed(rng: np.random.Generator, cell: Cell) -> Cell:
    """Occasions far apart, with LTE's backoffs or NB-IoT's, which span up to 64 of them."""
    slot_ms = float(rng.choice(_SLOW_SLOTS_MS))
    if rng.random() < 0.25:
        return replace(cell, slot_ms=slot_ms, backoff_ms=int(rng.choice([0, 20, 20, 160, 960])))
    return replace(
        cell,
        slot_ms=slot_ms,
        preambles=int(rng.choice([12, 24, 36, 48, 48, 54, 64])),
        backoff_ms=round(slot_ms * rng.choice([1, 2, 4, 4, _log_uniform(rng, 0.5, 64)])),
        response_ms=slot_ms * rng.choice([0.5, 1, 1, 2, 3]),
    )


def _with_few_grants(rng: np.random.Generator, cell: Cell) -> Cell:
    grants = rng.choice([*rng.integers(1, 13, 2), 4, _log_uniform(rng, 0.4, 20)])
    return replace(cell, grants_per_slot=float(grants), answers_collisions=rng.random() < 0.5)


def _with_blind_receiver(rng: np.random.Generator, cell: Cell) -> Cell:
    return replace(
        cell,
        preambles=max(cell.preambles, int(rng.choice([4, 48, 52]))),
        detectable=rng.choice([_log_uniform(rng, 5, 48), _log_uniform(rng, 11, 18)]),
        power_spread_db=rng.choice([3, rng.uniform(0.5, 3), rng.uniform(1.5, 4.5)]),
        loss_db=rng.choice([3, rng.uniform(0, 3)]),
        ramp_db=float(rng.choice([0, 2, 2, 4, 6, 6, 6])),
        headroom_db=rng.uniform(0, 15),
    )


def _any_limits(rng: np.random.Generator, cell: Cell, share: float) -> Cell:
    """A grant limit in this share of cells, and a receiver that goes blind in as many."""
    cell = _with_few_grants(rng, cell) if rng.random() < share else cell
    return _with_blind_receiver(rng, cell) if rng.random() < share else cell


def _pace(rng: np.random.Generator, cell: Cell) -> float:
    """How many times longer this cell's events last. A slow cell's may or may not."""
    least = max(cell.slot_ms / 400, 1)
    return least * _log_uniform(rng, 1, max(cell.slot_ms / least / 12, 1))


def _background(rng: np.random.Generator, cell: Cell, load: float) -> Group:
    """Periodic senders that use `load` of the cell's capacity."""
    return replace(
        steady(cell, load),
        swing=rng.uniform(0.1, 0.9) if rng.random() < 0.2 else 0,
        swing_period_s=_log_uniform(rng, 8, 300) * _pace(rng, cell),
    )


def _with_bursts(rng: np.random.Generator, cell: Cell, sizes: tuple[float, float]) -> Cell:
    """`sizes` is the range of a burst's mean load, in capacities."""
    pace = _pace(rng, cell)
    load = rng.choice([0, _log_uniform(rng, 0.005, 0.3), *rng.uniform(0.05, 0.7, 3)])
    groups = [_background(rng, cell, load)]
    count = int(rng.integers(1, 6))
    for _ in range(count):
        seconds = rng.choice([_log_uniform(rng, 1.5, 30), rng.uniform(5, 15)]) * pace
        spread = rng.uniform(0, 0.3)
        size = _log_uniform(rng, *sizes) * (2 if seconds < 4 * pace else 1)
        groups.append(
            Group(
                devices=round(size * capacity_per_s(cell) * seconds),
                events_per_s=_log_uniform(rng, 0.012, 0.1) / count / pace,
                event_s=(seconds * (1 - spread), seconds * (1 + spread)),
                beta_shape=_BURST_SHAPES[rng.integers(len(_BURST_SHAPES))],
                first_event_s=rng.uniform(0, 200) if pace > 5 and rng.random() < 0.3 else None,
            )
        )
    return replace(cell, groups=tuple(groups))


def _any_settings(rng: np.random.Generator) -> Cell:
    cell = replace(
        _settings(rng),
        preambles=int(rng.choice([54, 54, 64, *rng.integers(4, 65, 3)])),
        slot_ms=float(rng.choice([*[5] * 8, 1, 2, 10, 10, 10, 10, 20, 40])),
    )
    cell = _slowed(rng, cell) if rng.random() < 0.25 else cell
    return with_tr_limits(cell) if rng.random() < 0.06 else _any_limits(rng, cell, 0.16)


def _idle(rng: np.random.Generator) -> Cell:
    cell = _any_settings(rng)
    load = 0 if rng.random() < 0.35 else _log_uniform(rng, 2e-4, 0.02)
    return replace(cell, groups=(_background(rng, cell, load),))


def _steady(rng: np.random.Generator) -> Cell:
    cell = _any_settings(rng)
    loads = [_log_uniform(rng, 0.01, 0.7), rng.uniform(0.1, 1.2), _log_uniform(rng, 1.2, 4)]
    # A receiver that is blind from its first slot looks like a quiet one, so none starts so.
    chances = [0.6, 0.4, 0] if math.isfinite(cell.detectable) else [0.55, 0.35, 0.1]
    return replace(cell, groups=(_background(rng, cell, rng.choice(loads, p=chances)),))


def _near_capacity(rng: np.random.Generator) -> Cell:
    cell = _any_settings(rng)
    if rng.random() < 0.6:
        cell = replace(cell, max_transmissions=10)
    background = replace(_background(rng, cell, rng.uniform(0.55, 0.95)), swing=0)
    return replace(cell, groups=(background,))


def _plateaus(rng: np.random.Generator) -> Cell:
    """A light load that is switched on and off for a minute or so at a time."""
    cell = _any_settings(rng)
    seconds = _log_uniform(rng, 20, 120) * max(cell.slot_ms / 500, 1)
    plateau = Group(
        devices=round(_log_uniform(rng, 0.02, 0.5) * capacity_per_s(cell) * seconds),
        events_per_s=_log_uniform(rng, 0.5, 5) / seconds,
        event_s=(0.8 * seconds, 1.2 * seconds),
        beta_shape=(1, 1),
        first_event_s=rng.uniform(0, 20),
    )
    background = _background(rng, cell, rng.choice([0, _log_uniform(rng, 0.005, 0.3)]))
    return replace(cell, groups=(background, plateau))


def _near_reference(rng: np.random.Generator) -> Cell:
    cell = _settings(rng) if rng.random() < 0.5 else NAMED["reference"]
    scale = cell.preambles / 54 * _log_uniform(rng, 0.5, 1.8)
    pace = _log_uniform(rng, 0.5, 1.5)
    groups = tuple(
        replace(
            group,
            devices=round(group.devices * scale * rng.uniform(0.7, 1.3)),
            events_per_s=group.events_per_s * _log_uniform(rng, 0.5, 3),
            event_s=(8 * pace, 15 * pace),
        )
        for group in _REFERENCE_GROUPS
    )
    return replace(cell, groups=groups)


def _in_step(rng: np.random.Generator) -> Cell:
    """Devices that start together and have no backoff, so that they also retry together."""
    cell = Cell(
        groups=(),
        preambles=int(rng.choice([*rng.integers(4, 17, 2), rng.integers(17, 65)])),
        slot_ms=float(rng.choice([1, 1, 1, 2, 5, 10])),
        max_transmissions=int(rng.choice([5, 10, 20, 50, 50, 100, 200])),
        backoff_ms=0,
        response_ms=float(rng.integers(3, 15)),
    )
    per_s = cell.preambles / math.e * 1000 / max(cell.response_ms, cell.slot_ms)
    seconds = _log_uniform(rng, 0.02, 15)
    events = Group(
        devices=round(_log_uniform(rng, 0.1, 2.5) * per_s * max(seconds, 0.2)),
        events_per_s=_log_uniform(rng, 0.05, 2),
        event_s=(seconds, 1.2 * seconds),
        beta_shape=_BURST_SHAPES[rng.integers(len(_BURST_SHAPES))],
        regular=bool(rng.random() < 0.3),
        tick_s=rng.choice([0, 0.005, 0.01, 0.04, _log_uniform(rng, 0.01, 0.3)]),
    )
    load = rng.choice([0, _log_uniform(rng, 0.003, 0.3)])
    return replace(cell, groups=(_background(rng, cell, load), events))


def _never_giving_up(rng: np.random.Generator) -> Cell:
    """Devices in step that start again when they are dropped, so a crowd can stick for good."""
    cell = replace(_in_step(rng), max_transmissions=2**30)
    turns = math.ceil(cell.response_ms / cell.slot_ms)  # slots between one device's tries
    seconds = _log_uniform(rng, 0.01, 2)
    crowd = Group(
        devices=min(round(cell.preambles * turns * _log_uniform(rng, 2, 25)), 100 * turns),
        event_s=(seconds, seconds),
        beta_shape=_BURST_SHAPES[rng.integers(len(_BURST_SHAPES))],
        first_event_s=rng.uniform(0, 25),
        tick_s=rng.choice([0, 1, 2, 2, 3, 4, 5, 10, 10, 20]) * cell.slot_ms / 1000,
    )
    return replace(cell, groups=(crowd,))


def bursty_like(
    rng: np.random.Generator, preambles: int, slot_ms: float, grants: float, detectable: float
) -> Cell:
    """A cell with these settings (NaN for no limit), and all else drawn at random."""
    cell = _with_blind_receiver(rng, _settings(rng))
    grants, detectable = np.nan_to_num([grants, detectable], nan=math.inf)
    backoff_ms = max(cell.backoff_ms, round(slot_ms * rng.uniform(0, 4)))
    cell = replace(cell, preambles=preambles, slot_ms=slot_ms, backoff_ms=backoff_ms)
    cell = replace(cell, grants_per_slot=grants, detectable=detectable)
    return _with_bursts(rng, cell, (0.15, 2))


_Change = Callable[[np.random.Generator, Cell], Cell]


def _varied(
    *changes: _Change, sizes: tuple[float, float] = (0.08, 1.6), **choices: list[float]
) -> Callable[[np.random.Generator], Cell]:
    """Bursty cells in which the named settings are drawn from these choices, and then changed."""

    def draw(rng: np.random.Generator) -> Cell:
        drawn: dict[str, Any] = {
            name: rng.choice(values).item() for name, values in choices.items()
        }
        cell = replace(_settings(rng), **drawn)
        for change in changes:
            cell = change(rng, cell)
        return _with_bursts(rng, cell, sizes)

    return draw


RANDOM: dict[str, Callable[[np.random.Generator], Cell]] = {
    "idle": _idle,
    "steady": _steady,
    "near-capacity": _near_capacity,
    "plateaus": _plateaus,
    "bursty": _varied(),
    "small-bursts": _varied(sizes=(0.015, 0.3), slot_ms=[5, 5, 10, 10, 10, 10, 20, 40]),
    "large-bursts": _varied(sizes=(0.3, 1.4), preambles=[54, 54, 64], max_transmissions=[10]),
    "near-reference": _near_reference,
    "few-preambles": _varied(preambles=list(range(4, 17))),
    "long-backoff": _varied(backoff_ms=[80, 120, 160, 240, 320, 480, 960, 1920]),
    "other-slot-length": _varied(slot_ms=[1, 2, 3, 10, 10, 10, 20, 20, 40, 40]),
    "fast": _varied(slot_ms=[0.125, 0.25, 0.5], preambles=[4, 8, 12, 16]),
    "slow": _varied(_slowed, lambda rng, cell: _any_limits(rng, cell, 0.12), sizes=(0.12, 2.5)),
    "grant-limited": lambda rng: with_tr_limits(_with_bursts(rng, _settings(rng), (0.08, 1.6))),
    "few-grants": _varied(_with_few_grants, sizes=(0.12, 3.5), slot_ms=[5, 5, 5, 10, 10, 20, 40]),
    "blind": _varied(
        lambda rng, cell: _with_few_grants(rng, cell) if rng.random() < 0.12 else cell,
        _with_blind_receiver,
        sizes=(0.1, 3.5),
        slot_ms=[5, 5, 10, 10, 10, 10, 10, 10, 20, 40],
        max_transmissions=[4, 5, 6, 7, 8, 10, 10, 10, 10, 10, 20],
    ),
    "in-step": _in_step,
    "never-giving-up": _never_giving_up,
}
SCENARIOS = (*NAMED, *RANDOM, "clocked", "random")


def draw_cells(scenario: str, count: int, seed: int) -> list[Cell]:
    """`count` cells of a named scenario, of one random kind, or with "random" of all kinds."""
    if scenario in NAMED:
        return [NAMED[scenario]] * count
    drawn = RANDOM | {"clocked": clocked.draw}
    kinds = list(RANDOM.values()) if scenario == "random" else [drawn[scenario]]
    rng = np.random.default_rng(seed)
    return [kinds[index % len(kinds)](rng) for index in range(count)]
