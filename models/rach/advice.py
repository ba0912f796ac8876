"""Advice on barring and backoff, for the cells that ask. A cell that is coping is left alone."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.rach import backoff, barring, layout
from models.rach.expectation import Expectation
from models.rach.forecast import Forecast
from models.rach.inputs import Floats

_STIRRING = math.log(0.7 + 0.5)  # as in `log_demand`: below this load nothing is worked out
# Near capacity, chance alone makes a cell look overloaded for a moment, and acting on that costs
# more than it saves. So as its usual load goes through this range, a cell needs ever more backlog.
_BUSY_RANGE = (0.68, 0.8)
_PROOF_S, _PROOF_SLOTS = 1.0, 40
_BACKOFF_FROM = 0.9  # of capacity, in the next step
_BACKOFF_UNTIL = 1.0  # attempts over capacity
_ABSORBED = 1.0  # the backlog that backoff can hold, as a share of its length
_SETTLES_S = 10  # for this long after a raised backoff, the one in force is not taken as usual
_MOST_BACKLOG_S = 600


class Levers(NamedTuple):
    """What each cell can do, [cells]; NaN where it cannot. What is in force is a condition."""

    delay_s: Floats  # until a change of barring acts
    max_backoff_ms: Floats


def last(tracking: NDArray[np.void]) -> tuple[Floats, Floats]:
    """The pass probability and the backoff last advised; NaN where none was asked for."""
    percent = np.rint(tracking["advised_probability"].astype(float) * 100)
    backoff_ms = tracking["advised_backoff_ms"].astype(float) - 1
    percent[percent == 0] = backoff_ms[backoff_ms < 0] = np.nan
    return percent / 100, backoff_ms


def forget(tracking: NDArray[np.void], rows: NDArray[np.bool_], conditions: Floats) -> None:
    """Blank these cells. One whose backoff in force was our advice keeps its usual one."""
    ours = rows & (last(tracking)[1] == conditions[:, layout.BACKOFF_MS])
    before = tracking[ours]
    tracking[rows] = 0
    for name in ("usual_backoff_ms", "settling_s"):
        tracking[name][ours] = before[name]


def advise(
    tracking: NDArray[np.void],
    forecast: Forecast,
    expected: Expectation | None,
    conditions: Floats,
    levers: Levers | None,
    elapsed_s: Floats,
) -> None:
    """Write each cell's advice into `tracking`."""
    if levers is None:
        tracking["advised_probability"] = tracking["advised_backoff_ms"] = 0
        return
    bars, backs_off = levers.delay_s >= 0, levers.max_backoff_ms >= 0
    in_force_ms = conditions[:, layout.BACKOFF_MS]
    usual_ms = tracking["usual_backoff_ms"]
    np.copyto(usual_ms, in_force_ms, "same_kind", backs_off & (tracking["settling_s"] == 0))
    planned = np.zeros((2, len(tracking)))  # demand when barring would act, and now
    if expected:
        planned[0] = expected.demand(np.fmax(levers.delay_s, 0), elapsed_s)
        planned[1] = expected.demand(planned[1], elapsed_s)

    stirring = forecast.log_demand[:, 1].max(axis=1) > _STIRRING
    stirring |= (conditions[:, layout.PASS_PROBABILITY] < 1) | (usual_ms > levers.max_backoff_ms)
    stirring |= (
        tracking["barred_s"]
        + tracking["settling_s"]
        + tracking["backlog_s"]
        + planned[0]
        + planned[1]
        > 0
    )
    [rows] = (stirring & (bars | backs_off)).nonzero()
    advised = np.ones(len(tracking)), usual_ms.astype(float)
    if len(rows):
        cells, told = tracking[rows], Levers(*(np.fmax(lever[rows], 0) for lever in levers))
        advised[0][rows], advised[1][rows] = _decide(
            cells, forecast.of(rows), planned[:, rows], conditions[rows], told, elapsed_s[rows]
        )
        tracking[rows] = cells
    tracking["advised_probability"] = advised[0] * bars
    tracking["advised_backoff_ms"] = (advised[1] + 1) * backs_off


def _decide(
    cells: NDArray[np.void],
    forecast: Forecast,
    planned: Floats,
    conditions: Floats,
    levers: Levers,
    elapsed_s: Floats,
) -> tuple[Floats, Floats]:
    """The pass probability and the backoff. It brings the rest of `cells` up to date."""
    slot_ms, usual_load = conditions[:, layout.SLOT_MS], cells["usual_load"]
    in_force = np.fmin(conditions[:, layout.PASS_PROBABILITY], 1)
    in_force_ms, usual_ms = (
        conditions[:, layout.BACKOFF_MS],
        cells["usual_backoff_ms"].astype(float),
    )
    held, held_ms = last(cells)
    held, held_ms = np.where(np.isnan(held), in_force, held), np.fmax(held_ms, 0)
    planned = planned + (planned > 0) * usual_load

    backlog_s = cells["backlog_s"] + (forecast.arrivals - 1) * elapsed_s
    backlog_s = np.minimum(np.maximum(backlog_s, 0), _MOST_BACKLOG_S)
    proof_s = np.maximum(_PROOF_S, _PROOF_SLOTS * slot_ms / 1000)
    capacity = layout.capacity(
        *conditions[:, [layout.PREAMBLES, layout.GRANTS, layout.DETECTABLE]].T
    )
    chance = 3 * np.sqrt(np.abs(usual_load) / capacity / np.minimum(forecast.step_slots, 25))
    proven = backlog_s >= proof_s * np.interp(usual_load + chance, _BUSY_RANGE, (0, 1))

    # Backoff comes first: it acts at once, and delays only the devices that collide.
    attempts = -np.log(1.001 - forecast.shares[:, 2, 0]) * forecast.preambles / capacity
    draining = (attempts > np.maximum(_BACKOFF_UNTIL, 2.2 * usual_load**2 + 0.1)) | (
        forecast.congested_by[:, 0] > 0.5
    )
    high = np.exp(forecast.log_demand[:, 1, 0]) - 0.5
    raised = held_ms > usual_ms
    needed = (proven | raised) & (high * in_force > np.maximum(_BACKOFF_FROM, usual_load + 0.1))
    needed |= (raised & draining) | (planned[1] > 1) | (proven & (backlog_s > proof_s))
    wanted_ms = backoff.wanted(needed, held_ms, usual_ms, backlog_s, slot_ms)
    wanted_ms = backoff.allowed(np.maximum(wanted_ms, usual_ms), levers.max_backoff_ms, slot_ms)
    usable_ms = np.where(usual_ms > levers.max_backoff_ms, 0, usual_ms)
    backoff_ms = np.maximum(wanted_ms, usable_ms)

    # Barring takes over what backoff cannot hold.
    barred_s = barring.time_barred(cells["barred_s"], in_force, elapsed_s)
    median, high = barring.demand_at(forecast.log_demand, levers.delay_s / forecast.step_s)
    coming_s = backlog_s + np.maximum(median - 1, 0) * (levers.delay_s + 1)
    absorbed_s = (
        _ABSORBED * np.where(levers.max_backoff_ms > usual_ms, levers.max_backoff_ms, 0) / 1000
    )
    heeded = (proven & (coming_s >= absorbed_s)) | (np.minimum(held, in_force) < 1)
    factor = barring.factor(median * heeded, high * heeded, planned[0], held, barred_s)

    ours = (backoff_ms > usual_ms) | (
        (cells["settling_s"] > 0)
        & (in_force_ms > np.maximum(usual_ms, np.minimum(levers.max_backoff_ms / 2, 479)))
    )
    cells["settling_s"] = np.where(ours, _SETTLES_S, np.maximum(cells["settling_s"] - elapsed_s, 0))
    cells["backlog_s"], cells["barred_s"] = backlog_s, np.maximum(barred_s, 0.01 * (factor < 1))
    return factor, backoff_ms
