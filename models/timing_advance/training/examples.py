"""Training examples from randomised cells, so that `auto` assumes no one network.

Power, carrier, environment, size, spacing, the shape of the path loss, the UEs' own losses,
their movement, the faults in their reports and what the caller leaves unsaid all vary.
"""

from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.timing_advance import relation, units
from models.timing_advance.queries import EXPONENT, HISTORY, NO_AGE, RELATION, TRAVEL, Queries
from models.timing_advance.simulation import fading, mobility, simulator
from models.timing_advance.simulation.pathloss import ENVIRONMENTS
from models.timing_advance.units import Floats, Ints

Rng = np.random.Generator
MACRO_SHARE = 0.35
_UES_PER_CELL = 100
_MOST_OBSERVATIONS = 1024


@dataclass(frozen=True)
class Cells:
    """One value for each cell, or for each UE's cell."""

    environment: Ints
    radius_m: Floats
    step_m: Floats
    carrier_ghz: Floats
    power_dbm: Floats
    los_share: Floats  # scales the standard's probability
    extra_db_per_decade: Floats
    ripple_db: Floats  # terrain and antenna tilt: a wave along log distance
    ripple_phase: Floats
    shadowing: Floats  # scales the standard's
    ue_loss_db: Floats  # spread of walls, antennas and calibration among UEs
    error_db: Floats  # of a reading; 0 for TDL fading in its place
    crowding: Floats

    def __getitem__(self, rows: Any) -> Cells:
        return Cells(*(getattr(self, field.name)[rows] for field in fields(self)))


def _log_uniform(rng: Rng, low: float, high: float, size: Any) -> Floats:
    return np.asarray(np.exp(rng.uniform(np.log(low), np.log(high), size)))


def _sometimes(rng: Rng, probability: Any, unusual: NDArray[Any], usual: Any) -> NDArray[Any]:
    return np.where(rng.random(unusual.shape) < probability, unusual, usual)


def draw_cells(count: int, rng: Rng, macro_share: float) -> Cells:
    """`macro_share` of them have about a macro site's usual power, and the rest any."""
    radius_m = _sometimes(
        rng, 0.3, _log_uniform(rng, 200, 15e3, count), _log_uniform(rng, 1e3, 6e3, count)
    )
    radius_m = _sometimes(rng, 0.03, _log_uniform(rng, 15e3, 300e3, count), radius_m)
    step_m = units.step_m(rng.choice(units.SPACINGS_KHZ, count, p=[0.55, 0.15, 0.22, 0.08]))
    radius_m = np.minimum(radius_m, units.MAX_TA_INDEX * step_m)
    carrier_ghz = _sometimes(rng, 0.35, _log_uniform(rng, 0.45, 3.8, count), 0.9)
    # Reference power with antenna gain, less the loss that all UEs share. Big cells are louder.
    power_dbm = rng.normal(25, 10, count)
    if macro_share:
        macro_dbm = rng.normal(simulator.REFERENCE_DBM, 3, count)
        power_dbm = _sometimes(rng, macro_share, macro_dbm, power_dbm)
    power_dbm += 35 * np.log10(np.maximum(radius_m / 6e3, 1))
    power_dbm += 10 * np.log10(carrier_ghz / 0.9)
    rough = rng.random(count) < 0.4  # the others follow TR 38.901 to the letter
    return Cells(
        environment=rng.choice(3, count, p=[0.45, 0.25, 0.3]),
        radius_m=radius_m,
        step_m=step_m,
        carrier_ghz=carrier_ghz,
        power_dbm=power_dbm,
        los_share=np.where(rough, rng.uniform(0, 2, count), 1),
        extra_db_per_decade=rough * rng.uniform(-18, 6, count) * rng.random(count),
        ripple_db=rough * rng.exponential(2, count),
        ripple_phase=rng.uniform(0, 2 * np.pi, count),
        shadowing=np.where(rough, rng.uniform(0.2, 1.6, count), 1),
        ue_loss_db=rough * rng.exponential(4, count),
        error_db=_sometimes(rng, 0.6, rng.uniform(0.5, 3, count), 0),
        crowding=_sometimes(rng, 0.25, rng.uniform(0.7, 2.5, count), 1),
    )


@cache
def _fading_errors_db() -> Floats:
    """[without and with line of sight, samples]. Drawing from these is much faster than TDL."""
    rng, los = np.random.default_rng(0), np.repeat([[False], [True]], 10_000, axis=1)
    speed_kmh, mean_dbm = rng.uniform(0, 120, los.shape), rng.uniform(-130, -80, los.shape)
    urban = ENVIRONMENTS["umi"]
    return fading.measure_dbm(mean_dbm, los, speed_kmh, 0.9, urban, rng) - mean_dbm


def _readings_dbm(cells: Cells, places: NDArray[np.complex128], rng: Rng) -> Floats:
    """[UEs, steps], with one of `cells` for each UE."""
    rsrp_dbm = np.empty(places.shape)
    for index, environment in enumerate(ENVIRONMENTS.values()):
        rows = np.flatnonzero(cells.environment == index)
        cell = cells[rows, None]
        loss_db, shadow_db, los = simulator.large_scale(
            environment, places[rows], cell.carrier_ghz, cell.los_share, rng
        )
        decades = np.log10((abs(places[rows]) + relation.NEAR_M) / 500).astype(np.float32)
        loss_db += cell.extra_db_per_decade * decades
        loss_db += cell.ripple_db * np.sin(5 * decades + cell.ripple_phase.astype(np.float32))
        loss_db += rng.normal(0, cell.ue_loss_db)
        faded_db = _fading_errors_db()[los.astype(int), rng.integers(0, 10_000, los.shape)]
        error_db = np.where(cell.error_db, cell.error_db * rng.standard_normal(los.shape), faded_db)
        rsrp_dbm[rows] = cell.power_dbm - loss_db + cell.shadowing * shadow_db + error_db
    return rsrp_dbm.clip(-170, -2)


def _relations(cells: Cells, rng: Rng) -> NDArray[np.float32]:
    """What each cell has learned from other UEs, a few of whose reports are wild."""
    count = len(cells.radius_m)
    sizes = _sometimes(
        rng, 0.5, _log_uniform(rng, 1, 200, count), rng.uniform(200, _MOST_OBSERVATIONS, count)
    ).astype(int)
    owner = np.repeat(np.arange(count), sizes)
    cell = cells[owner]
    places = mobility.scatter(cell.radius_m, cell.crowding, 1, rng)
    rsrp_dbm, index = _readings_dbm(cell, places, rng)[:, 0], abs(places[:, 0]) // cell.step_m
    wild = _sometimes(rng, 0.3, rng.uniform(0, 0.06, count), 0)[owner]
    index = _sometimes(rng, wild / 2, _log_uniform(rng, 1, 3846, len(owner)) // 1 - 1, index)
    rsrp_dbm = _sometimes(rng, wild / 2, rng.uniform(-150, -40, len(owner)), rsrp_dbm)
    ends = sizes.cumsum()[:-1]
    distances = np.split(units.to_metres(index, cell.step_m), ends)
    return np.array(list(map(relation.fit, distances, np.split(rsrp_dbm, ends), strict=True)))


def _journeys(cells: Cells, rng: Rng) -> tuple[NDArray[np.complex128], Floats, NDArray[np.bool_]]:
    """Positions [UEs, HISTORY + 1], the seconds between them, and which UEs are scattered."""
    ues = len(cells.radius_m)
    each, hops = (ues, 1), (ues, HISTORY)
    pattern = rng.choice(6, ues, p=[0.07, 0.02, 0.02, 0.04, 0.36, 0.49])
    scattered = pattern == mobility.SCATTERED
    classes = np.array([*mobility.SPEEDS_KMH.values(), (1, 6), (0, 0)])
    low, high = classes[rng.choice(6, each, p=[0.1, 0.25, 0.15, 0.2, 0.15, 0.15])].T
    speed_m_s = rng.uniform(low.T, high.T) / 3.6
    period_s = _sometimes(
        rng, 0.25, _log_uniform(rng, 0.01, 3e6, each), _log_uniform(rng, 1, 200, each)
    )
    gaps_s = period_s * np.exp(rng.standard_normal(hops) * rng.choice([0, 0, 0.2, 1], each))
    pauses = rng.choice([0, 0.1], each, p=[0.7, 0.3])
    gaps_s *= _sometimes(rng, pauses, _log_uniform(rng, 2, 1e5, hops), 1)
    pace = 1 + rng.uniform(0, 0.6, each) * rng.uniform(-1, 1, hops)
    stopped = rng.random(hops) < rng.choice([0, 0.3, 0.9], each, p=[0.85, 0.1, 0.05])
    hops_m = speed_m_s * gaps_s * pace * ~stopped

    # Trackers that report by distance covered, as in the paper's Munich test.
    by_distance = (rng.random(each) < 0.6) & (speed_m_s > 0.2)
    stride_m = _sometimes(rng, 0.35, _log_uniform(rng, 50, 1000, each), rng.normal(300, 20, each))
    strides_m = stride_m * (1 + rng.uniform(0.15, 0.45, each) * rng.uniform(-1, 1, hops))
    hops_m = np.where(by_distance, strides_m, hops_m)
    gaps_s = np.where(by_distance, strides_m / np.maximum(speed_m_s, 0.2) / pace, gaps_s)
    crossing_s = cells.radius_m[:, None] / 15 * _log_uniform(rng, 1, 3000, each)
    gaps_s = np.where(scattered[:, None], crossing_s * gaps_s / gaps_s.min(1)[:, None], gaps_s)

    wobble_rad = _sometimes(rng, 0.1, np.full(ues, 3.0), rng.uniform(0, 0.9, ues))
    wobble_rad = np.where(pattern == mobility.WANDERING, wobble_rad, rng.uniform(0, 0.4, ues))
    places = mobility.travel(pattern, cells.radius_m, cells.crowding, hops_m, wobble_rad, rng)
    return places, gaps_s, scattered


def draw(
    count: int, rng: Rng, limited: bool = False, macro_share: float = MACRO_SHARE
) -> tuple[Queries, Floats]:
    """Queries, and the distance that the base station then measures for each.

    `limited` also varies the tolerance and the speed that is told, which the network never sees.
    """
    all_cells = draw_cells(max(count // _UES_PER_CELL, 1), rng, macro_share)
    owner = rng.integers(0, len(all_cells.radius_m), count)
    cells, each = all_cells[owner], (count, 1)
    places, gaps_s, scattered = _journeys(cells, rng)
    rsrp_dbm, step_m = _readings_dbm(cells, places, rng), cells.step_m[:, None]

    # Real TAs jitter, and now and then follow an echo, or come from a repeater.
    real = rng.random(each) < 0.3
    jitter_m = real * rng.exponential(20, each) * rng.standard_normal(places.shape)
    echo_m = _sometimes(rng, real * 0.01, _log_uniform(rng, 50, 1500, places.shape), 0)
    distance_m = np.clip(abs(places) + jitter_m + echo_m, 0, units.MAX_TA_INDEX * step_m)
    rsrp_dbm += real * rng.exponential(3, each) * rng.standard_normal(places.shape)
    past_m = units.to_metres(distance_m[:, :-1] // step_m, step_m)

    timed = rng.random(count) < np.where(scattered, 0.2, 0.45)
    short = rng.random(count) < np.where(scattered, 0.55, np.where(timed, 0.2, 0.01))
    known = np.where(short, rng.random(count) < 0.9, rng.integers(2, HISTORY + 1, count))
    known = np.where(~short & (rng.random(count) < 0.4), rng.choice([9, HISTORY], count), known)
    # A replayed log may carry the clock of the replay. Its TAs then move impossibly fast.
    replayed = (rng.random(count) < 0.03) & (known > 2)
    gaps_s = np.where(replayed[:, None], _log_uniform(rng, 1e-3, 1, each), gaps_s)
    age_s = np.where(timed[:, None], gaps_s[:, ::-1].cumsum(axis=1)[:, ::-1], NO_AGE)
    age_s[:, :-1] = np.where(rng.random(each) < 0.03, NO_AGE, age_s[:, :-1])

    stated_m = cells.radius_m * _sometimes(rng, 0.08, _log_uniform(rng, 0.4, 2, count), 1)
    stated_m *= rng.random(count) < 0.7
    queries = Queries.of(
        rsrp_dbm[:, -1], cells.step_m, stated_m, past_m, rsrp_dbm[:, :-1], age_s, known
    )
    exponents = np.array([environment.exponent for environment in ENVIRONMENTS.values()])
    exponent = exponents[cells.environment] + cells.extra_db_per_decade / 10
    queries.rows[:, EXPONENT] = _sometimes(rng, 0.15, rng.normal(exponent, 0.3), 0)
    learned = rng.random(each) < 0.45
    queries.rows[:, RELATION] = _relations(all_cells, rng)[owner] * learned
    if limited:
        any_cp = _log_uniform(rng, units.MIN_TOLERANCE_CP, units.MAX_TOLERANCE_CP, count)
        queries = queries.limited(_sometimes(rng, 0.3, any_cp, rng.choice([0.5, 1], count)))
        travel_m = abs(places[:, -1] - places[:, -2]) * _log_uniform(rng, 1, 4, count)
        told = timed & (known > 0) & (rng.random(count) < 0.25)
        queries.rows[told, TRAVEL] = travel_m[told]
    return queries, distance_m[:, -1]
