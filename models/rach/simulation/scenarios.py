"""Cells to simulate: named ones, and kinds that are drawn at random."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from models.rach.simulation.simulator import Cell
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


def with_tr_limits(cell: Cell) -> Cell:
    """Switch on TR 37.868's missed detections, 15 grants a slot and response timing."""
    return replace(cell, grants_per_slot=15, power_ramping=True, response_ms=8)


def tr_cell(model: int, devices: int, first_event_s: float, events_per_s: float = 0) -> Cell:
    """TR 37.868 traffic model 1 (uniform over 60 s) or 2 (Beta(3, 4) over 10 s)."""
    seconds, shape = (60, (1, 1)) if model == 1 else (10, (3, 4))
    group = Group(devices, math.inf, events_per_s, (seconds, seconds), shape, first_event_s)
    return with_tr_limits(Cell((group,)))


NAMED = {
    "reference": Cell(_REFERENCE_GROUPS),
    "tr-model-1": tr_cell(1, 30000, first_event_s=0, events_per_s=1 / 20),
    "tr-model-2": tr_cell(2, 30000, first_event_s=35, events_per_s=1 / 40),
    # Meters that report on the clock: nothing like it is in training.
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
}


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _settings(rng: np.random.Generator) -> Cell:
    return Cell(
        groups=(),
        preambles=int(rng.choice([54, 64, *rng.integers(17, 65, 3)])),
        max_transmissions=int(rng.choice([3, 4, 5, 6, 8, 10, 10, 10, 10, 20])),
        backoff_ms=int(rng.choice([0, 10, 20, 20, 20, 30, 40, 60])),
    )


def _capacity_per_s(cell: Cell) -> float:
    return cell.preambles / math.e * 1000 / cell.slot_ms


def _background(rng: np.random.Generator, cell: Cell, load: float) -> Group:
    """Periodic senders that use `load` of the cell's capacity."""
    return Group(
        devices=round(load * _capacity_per_s(cell) * 600),
        period_s=600,
        swing=rng.uniform(0.1, 0.9) if rng.random() < 0.2 else 0,
        swing_period_s=_log_uniform(rng, 8, 300),
    )


def _with_bursts(rng: np.random.Generator, cell: Cell) -> Cell:
    load = rng.choice([0, _log_uniform(rng, 0.005, 0.3), *rng.uniform(0.05, 0.7, 3)])
    groups = [_background(rng, cell, load)]
    count = int(rng.integers(1, 6))
    for _ in range(count):
        seconds = _log_uniform(rng, 2.5, 25)
        spread = rng.uniform(0, 0.3)
        groups.append(
            Group(
                devices=round(_log_uniform(rng, 0.05, 1.6) * _capacity_per_s(cell) * seconds),
                events_per_s=_log_uniform(rng, 0.015, 0.15) / count,
                event_s=(seconds * (1 - spread), seconds * (1 + spread)),
                beta_shape=_BURST_SHAPES[rng.integers(len(_BURST_SHAPES))],
                regular=bool(rng.random() < 0.1),
            )
        )
    return replace(cell, groups=tuple(groups))


def _any_settings(rng: np.random.Generator) -> Cell:
    cell = replace(
        _settings(rng),
        preambles=int(rng.choice([54, 54, 64, *rng.integers(4, 65, 3)])),
        slot_ms=float(rng.choice([*[5] * 9, 1, 10, 20, 40])),
    )
    return with_tr_limits(cell) if rng.random() < 0.15 else cell


def _idle(rng: np.random.Generator) -> Cell:
    cell = _any_settings(rng)
    load = 0 if rng.random() < 0.35 else _log_uniform(rng, 2e-4, 0.02)
    return replace(cell, groups=(_background(rng, cell, load),))


def _steady(rng: np.random.Generator) -> Cell:
    cell = _any_settings(rng)
    loads = [_log_uniform(rng, 0.01, 0.7), rng.uniform(0.1, 1.2), _log_uniform(rng, 1.2, 6)]
    load = rng.choice(loads, p=[0.55, 0.35, 0.1])
    return replace(cell, groups=(_background(rng, cell, load),))


def _plateaus(rng: np.random.Generator) -> Cell:
    """A light load that is switched on and off for a minute or so at a time."""
    cell = _any_settings(rng)
    seconds = _log_uniform(rng, 20, 120)
    plateau = Group(
        devices=round(_log_uniform(rng, 0.02, 0.5) * _capacity_per_s(cell) * seconds),
        events_per_s=_log_uniform(rng, 0.01, 0.1),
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


def _varied(**choices: list[int]) -> Callable[[np.random.Generator], Cell]:
    """Bursty cells in which the named settings are drawn from these choices."""

    def draw(rng: np.random.Generator) -> Cell:
        drawn = {name: rng.choice(values).item() for name, values in choices.items()}
        return _with_bursts(rng, replace(_settings(rng), **drawn))

    return draw


RANDOM: dict[str, Callable[[np.random.Generator], Cell]] = {
    "idle": _idle,
    "steady": _steady,
    "plateaus": _plateaus,
    "bursty": _varied(),
    "near-reference": _near_reference,
    "few-preambles": _varied(preambles=list(range(4, 17))),
    "long-backoff": _varied(backoff_ms=[80, 120, 160, 240, 320, 480, 960, 1920]),
    "other-slot-length": _varied(slot_ms=[1, 2, 3, 10, 10, 20, 20, 40]),
    "grant-limited": lambda rng: with_tr_limits(_with_bursts(rng, _settings(rng))),
}
SCENARIOS = (*NAMED, *RANDOM, "random")


def draw_cells(scenario: str, count: int, seed: int) -> list[Cell]:
    """`count` cells of a named scenario, of one random kind, or with "random" of all kinds."""
    if scenario in NAMED:
        return [NAMED[scenario]] * count
    kinds = list(RANDOM.values()) if scenario == "random" else [RANDOM[scenario]]
    rng = np.random.default_rng(seed)
    return [kinds[index % len(kinds)](rng) for index in range(count)]
