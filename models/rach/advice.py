"""Advice on barring and backoff, for the cells that ask. A cell that is coping is left alone."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.rach import backoff, barring, layout
from models.rach.expectation import Expectation
from models.rach.forecast import Forecast

_BACKOFF_FROM = 0.85
_BACKOFF_UNTIL = 0.35
_SETTLES_S = 10


class Levers(NamedTuple):
    """What each cell can do, [cells]; NaN where it cannot. What is in force is a condition."""

    delay_s: NDArray[np.float64]  # until a change of barring acts
    max_backoff_ms: NDArray[np.float64]


def last(tracking: NDArray[np.void]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The pass probability and the backoff last advised; NaN where none was asked for."""
    percent = np.rint(tracking["advised_probability"].astype(float) * 100)
    backoff_ms = tracking["advised_backoff_ms"].astype(float) - 1
    percent[percent == 0] = backoff_ms[backoff_ms < 0] = np.nan
    return percent / 100, backoff_ms


def forget(tracking: NDArray[np.void], rows: NDArray[np.bool_]) -> None:
    """Blank these cells, but for the usual backoff while ours may still be in force."""
    before = tracking[rows]
    tracking[rows] = 0
    for name in ("usual_backoff_ms", "backed_off_s"):
        tracking[name][rows] = before[name]


def advise(
    tracking: NDArray[np.void],
    forecast: Forecast,
    expected: Expectation | None,
    conditions: NDArray[np.float64],
    levers: Levers | None,
    elapsed_s: NDArray[np.float64],
) -> None:
    """Write each cell's advice into `tracking`."""
    if levers is None:
        tracking["advised_probability"] = tracking["advised_backoff_ms"] = 0
        return
    in_force = np.fmin(conditions[:, layout.PASS_PROBABILITY], 1)
    delay_s = np.fmax(levers.delay_s, 0)
    held = np.fmin(last(tracking)[0], np.where(tracking["advised_probability"] > 0, 1, in_force))
    barred_s = barring.time_barred(tracking["barred_s"], in_force, elapsed_s)
    planned = np.zeros(len(held))
    if expected:
        planned = expected.demand(delay_s, elapsed_s)
        planned += (planned > 0) * tracking["usual_load"]
    factors = barring.factor(
        forecast.log_demand, held, barred_s, delay_s / forecast.step_s, planned
    )
    tracking["barred_s"] = barred_s
    tracking["advised_probability"] = factors * ~np.isnan(levers.delay_s)

    in_force_ms = np.fmax(conditions[:, layout.BACKOFF_MS], 0)
    max_ms = np.fmax(levers.max_backoff_ms, 0)
    was_raised = tracking["backed_off_s"] >= _SETTLES_S
    usual_ms = np.where(tracking["backed_off_s"] > 0, tracking["usual_backoff_ms"], in_force_ms)
    high = np.exp(forecast.log_demand[:, 1, 0]) - 0.5
    raised = (high > _BACKOFF_FROM) | (was_raised & (forecast.shares[:, 2, 0] > _BACKOFF_UNTIL))
    raised_ms = backoff.allowed(np.full(len(held), 2048.0), max_ms, conditions[:, layout.SLOT_MS])
    tracking["usual_backoff_ms"] = usual_ms
    tracking["backed_off_s"] = np.where(
        raised, _SETTLES_S, np.maximum(tracking["backed_off_s"] - elapsed_s, 0)
    )
    advised_ms = np.minimum(np.maximum(usual_ms, raised * raised_ms), max_ms)
    tracking["advised_backoff_ms"] = (advised_ms + 1) * ~np.isnan(levers.max_backoff_ms)
