"""Advice on barring and backoff, for the cells that ask. A cell that is coping is left alone."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.rach import backoff, barring, layout
from models.rach.expectation import Expectation
from models.rach.forecast import FLAG_PROBABILITY, Forecast
from models.rach.inputs import Floats
from models.rach.layout import DEMAND_WINDOWS

_STIRRING = math.log(0.7 + 0.5)  # as in `log_demand`: below this load nothing is worked out
_WATCHED_WINDOWS = [0, 4]  # now, and 2 s ahead
# Near capacity, chance alone makes a cell look overloaded for a moment, and acting on that costs
# more than it saves. As its usual load and its noise go through this range, a cell must prove the
# overload by a backlog.
_BUSY_RANGE = (0.68, 0.8)
_PROOF_S = 1.0
_PROOF_DEVICES = (0.3, 0.55, 0.8), (10, 25, 350)  # by usual load, where that takes longer
_BACKOFF_FROM = 0.9  # of capacity, in the next step
_BACKOFF_UNTIL = 1.0  # attempts over capacity
# A backoff holds a backlog of about its own length, which forgives a plan that bars too little.
_PLAN_CAUTION = (0, 1), (1.12, 1)  # by that length in seconds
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


def withdraw(tracking: NDArray[np.void]) -> tuple[Floats, Floats]:
    """As `last`, after an update in which no cell asked for advice."""
    tracking["advised_probability"] = tracking["advised_backoff_ms"] = 0
    nothing = np.full(len(tracking), np.nan)
    return nothing, nothing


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
    levers: Levers,
    elapsed_s: Floats,
) -> None:
    """Write each cell's advice into `tracking`. Only the cells that stir are worked out."""
    bars, backs_off = levers.delay_s >= 0, levers.max_backoff_ms >= 0
    usual_ms, settling_s = tracking["usual_backoff_ms"], tracking["settling_s"]
    np.copyto(usual_ms, conditions[:, layout.BACKOFF_MS], where=backs_off & (settling_s == 0))
    planned = np.zeros((2, len(tracking)))  # demand when barring would act, and now
    stirring = np.maximum(*forecast.log_demand[:, 1, _WATCHED_WINDOWS].T) > _STIRRING
    stirring |= (conditions[:, layout.PASS_PROBABILITY] < 1) | (usual_ms > levers.max_backoff_ms)
    stirring |= tracking["barred_s"] + settling_s + tracking["backlog_s"] > 0
    if expected:
        planned[0] = expected.demand(np.fmax(levers.delay_s, 0), elapsed_s)
        planned[1] = expected.demand(planned[1], elapsed_s)
        stirring |= planned.any(axis=0)

    factors, backoff_ms = np.ones(len(tracking)), usual_ms.astype(float)
    [rows] = (stirring & (bars | backs_off)).nonzero()
    if len(rows):
        cells = _Stirring(tracking[rows], forecast.take(rows), conditions[rows], elapsed_s[rows])
        max_ms = np.fmax(levers.max_backoff_ms[rows], 0)
        if np.count_nonzero(backs_off):
            backoff_ms[rows] = cells.backoff_ms(planned[1, rows], max_ms)
        if np.count_nonzero(bars):
            factors[rows] = cells.factor(planned[0, rows], np.fmax(levers.delay_s[rows], 0), max_ms)
        tracking[rows] = cells.tracking
    tracking["advised_probability"] = factors * bars
    tracking["advised_backoff_ms"] = (backoff_ms + 1) * backs_off


class _Stirring:
    """Cells that may need help. Loads here are shares of what a cell can hold for long."""

    def __init__(
        self, tracking: NDArray[np.void], forecast: Forecast, conditions: Floats, elapsed_s: Floats
    ) -> None:
        self.tracking, self._forecast, self._conditions = tracking, forecast, conditions
        self._elapsed_s, self._slot_ms = elapsed_s, conditions[:, layout.SLOT_MS]
        self._in_force = np.fmin(conditions[:, layout.PASS_PROBABILITY], 1)
        self._held, self._held_ms = last(tracking)
        self._capacity, self._safe = barring.capacity_and_safe_share(conditions)
        self._usual = usual = np.maximum(tracking["usual_load"], 0) / self._safe

        backlog_s = tracking["backlog_s"] + (forecast.arrivals / self._safe - 1) * elapsed_s
        self._backlog_s = np.minimum(np.maximum(backlog_s, 0), _MOST_BACKLOG_S)
        tracking["backlog_s"] = self._backlog_s
        chance = 3 * np.sqrt(usual / self._capacity / np.minimum(forecast.step_slots, 25))
        proof_slots = np.interp(usual, *_PROOF_DEVICES) / self._capacity
        proof_s = np.maximum(_PROOF_S, proof_slots * self._slot_ms / 1000)
        self._overloaded = self._backlog_s > proof_s
        self._proven = self._backlog_s >= proof_s * np.interp(usual + chance, _BUSY_RANGE, (0, 1))

    def backoff_ms(self, planned: Floats, max_ms: Floats) -> Floats:
        """Backoff comes first: it acts at once, and delays only the devices that collide."""
        forecast, usual, tracking = self._forecast, self._usual, self.tracking
        usual_ms, held_ms = tracking["usual_backoff_ms"].astype(float), np.fmax(self._held_ms, 0)
        raised = held_ms > usual_ms
        high = (np.exp(forecast.log_demand[:, 1, 0]) - 0.5) * self._in_force / self._safe
        needed = (self._proven | raised) & (high > np.maximum(_BACKOFF_FROM, usual + 0.1))
        needed |= self._overloaded | ((planned > 0) & (usual + planned > 1))
        # It stays while more devices try than a short backoff could serve, or than usually try.
        attempts = -np.log(1.001 - forecast.shares[:, 2, 0]) * forecast.preambles / self._capacity
        crowded = attempts > np.maximum(_BACKOFF_UNTIL, 2.2 * usual**2 + 0.1)
        needed |= raised & (crowded | (forecast.congested_by[:, 0] > FLAG_PROBABILITY))

        wanted_ms = backoff.wanted(needed, held_ms, usual_ms, self._backlog_s, self._slot_ms)
        wanted_ms = backoff.allowed(np.maximum(wanted_ms, usual_ms), max_ms, self._slot_ms)
        least_ms = usual_ms * (usual_ms <= max_ms)
        advised_ms = np.maximum(wanted_ms, least_ms)
        # A controller may be slow to take a long backoff away, and that must not become usual.
        long_ms = np.maximum(usual_ms, np.minimum(max_ms, backoff.LEAST_RAISED_MS) / 2)
        lingers = (tracking["settling_s"] > 0) & (self._conditions[:, layout.BACKOFF_MS] > long_ms)
        settling_s = np.maximum(tracking["settling_s"] - self._elapsed_s, 0)
        tracking["settling_s"] = np.where(
            (advised_ms != usual_ms) | lingers, _SETTLES_S, settling_s
        )
        return np.asarray(advised_ms)

    def factor(self, planned: Floats, delay_s: Floats, max_backoff_ms: Floats) -> Floats:
        """Barring takes over what backoff cannot hold."""
        forecast, in_force = self._forecast, self._in_force
        held = np.where(np.isnan(self._held), in_force, self._held)
        barred_s = barring.time_barred(self.tracking["barred_s"], in_force, self._elapsed_s)
        median, high = (
            barring.demand_at(forecast.log_demand, delay_s / forecast.step_s) / self._safe
        )
        coming_s = self._backlog_s + np.maximum(median - 1, 0) * (delay_s + 1)
        absorbed_s = max_backoff_ms / 1000 * (max_backoff_ms > self.tracking["usual_backoff_ms"])
        heeded = (self._proven & (coming_s >= absorbed_s)) | (np.minimum(held, in_force) < 1)
        # Far beyond the forecast, only an overload that has lasted will still be there.
        heeded &= delay_s < np.maximum(2 * DEMAND_WINDOWS * forecast.step_s, 4 * self._backlog_s)
        planned = (planned + (planned > 0) * self._usual) * np.interp(absorbed_s, *_PLAN_CAUTION)
        factors = barring.factor(median * heeded, high * heeded, planned, held, barred_s)
        self.tracking["barred_s"] = np.maximum(barred_s, 0.01 * (factors < 1))  # keeps it stirring
        return factors
