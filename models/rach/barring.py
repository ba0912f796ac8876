"""What access barring to broadcast, given the forecast of demand."""

from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.arrays import Numbers
from models.rach import layout
from models.rach.layout import DEMAND_WINDOWS

# ac-BarringFactor of TS 36.331, and 1 for leaving the barring element out.
FACTORS = np.array([0, 5, 10, 15, 20, 25, 30, 40, 50, 60, 70, 75, 80, 85, 90, 95, 100]) / 100
BARRING_TIME_S = 4  # the shortest allowed: devices are back as soon as there may be room

# Chosen in closed loop on simulated reference cells, storms and heavily loaded steady cells.
TARGET_LOAD = 1.0  # of capacity
# Barring that outlasts a burst is serving a backlog, which drains only near capacity. So these
# two go from their first value to their second as the time spent barred goes through its range.
_BARRED_RANGE_S = (5, 13)
_CAUTION = (2.1, 1)  # times the step from the median demand to its 85th percentile
_EASING_MARGIN = (0.93, 0.96)
_UNBARRED_WEIGHT = 0.3  # of a second, taken off that time for each second unbarred

_SAFE_IF_BLIND = 0.78  # a receiver that goes blind collapses by chance nearer to its peak

_PLAN_STEP_S = 0.5
_BACK_AFTER = range(6, 11)  # steps: a barred device waits 0.7 to 1.3 times the barring time
_PLANNED_SIZE = 1.1
_PLANNED_LOAD = 0.95
_LONGEST_DRAIN_STEPS = 1200


def capacity_and_safe_share(conditions: NDArray[np.float64]) -> tuple[Any, Any]:
    """A cell's capacity, and the share of it that the cell can hold for long."""
    preambles, grants = conditions[..., layout.PREAMBLES], conditions[..., layout.GRANTS]
    heard = layout.capacity(preambles, np.nan, conditions[..., layout.DETECTABLE])
    capacity = np.fmin(heard, grants)
    blind = np.minimum(_SAFE_IF_BLIND * heard / capacity, 1)
    return capacity, np.where(conditions[..., layout.DETECTABLE] > 0, blind, 1)


def allowed(wanted: Numbers) -> NDArray[np.float64]:
    """The largest allowed factor that is at most `wanted`; never 0, which would hide the demand."""
    return np.take(FACTORS, np.maximum(np.searchsorted(FACTORS, wanted, side="right") - 1, 1))


def time_barred(before_s: Numbers, in_force: Numbers, elapsed_s: Numbers) -> NDArray[np.float64]:
    """A leaky count of the seconds that each cell has spent barred, after one more update."""
    change_s = np.multiply(np.where(np.less(in_force, 1), 1, -_UNBARRED_WEIGHT), elapsed_s)
    return np.asarray(np.clip(np.add(change_s, before_s), 0, _BARRED_RANGE_S[1]))


def demand_at(log_demand: NDArray[np.float32], windows: NDArray[np.float64]) -> NDArray[np.float64]:
    """The median and the high demand, [2, cells], so many windows ahead, or in the last window."""
    position = np.minimum(windows, DEMAND_WINDOWS - 1)[:, None, None]
    weights = np.maximum(1 - np.abs(np.arange(DEMAND_WINDOWS) - position), 0)
    return np.asarray(np.exp(np.vecdot(log_demand, weights)).T - 0.5)


def factor(
    median: NDArray[np.float64],
    high: NDArray[np.float64],
    planned: NDArray[np.float64],
    held: NDArray[np.float64],
    barred_s: NDArray[np.float64],
) -> NDArray[np.float64]:
    """The pass probability [cells] that keeps the load under capacity once it acts.

    Demand counts the devices that want to start, barred ones coming back included, so a cell
    that only looks calm stays barred. It is the network's, or `planned` if that is more. Easing
    from `held`, the last advice, needs a margin.
    """
    caution, margin = (
        np.interp(barred_s[:, None], _BARRED_RANGE_S, ends) for ends in (_CAUTION, _EASING_MARGIN)
    )
    # The harder a cell is barred, the longer a barred device waits, and the more caution costs.
    demand = median[:, None] + caution * FACTORS**2 * np.maximum(high - median, 0)[:, None]
    load = FACTORS * np.maximum(demand, planned[:, None])
    least, most = (
        FACTORS[np.maximum((load <= TARGET_LOAD * share).sum(axis=1) - 1, 1)]
        for share in (margin, 1)
    )
    return np.asarray(np.minimum(np.maximum(allowed(held), least), most))


def planned_demand(
    load: NDArray[np.float64], step_s: float, usual_load: float, jitter_s: float, points: int
) -> tuple[NDArray[np.float64], float]:
    """The demand over `usual_load` that a burst will bring while it is barred, and its step.

    `load` is the burst's new devices, a value each `step_s`. It is taken a little larger, earlier
    and later than that, and the devices that are barred come back until all are through.
    """
    grid_s = np.arange(len(load)) * step_s
    times_s = np.arange(0, grid_s[-1], _PLAN_STEP_S)
    shifted = [np.interp(times_s + shift * jitter_s, grid_s, load) for shift in (-2, 0, 2)]
    surplus = np.maximum(np.max(shifted, axis=0) - usual_load, 0) * _PLANNED_SIZE
    barred, planned = [0.0] * _BACK_AFTER.stop, []
    for new in chain(surplus.tolist(), repeat(0.0, _LONGEST_DRAIN_STEPS)):
        back = barred[-_BACK_AFTER.stop + 1 : -_BACK_AFTER.start + 1]
        planned.append(new + sum(back) / len(back))
        barred.append(max(usual_load + planned[-1] - _PLANNED_LOAD, 0))
        if len(planned) > len(surplus) and not any(barred[-_BACK_AFTER.stop :]):
            break
    every = -(-len(planned) // (points - 1))  # the last point stays 0
    padded = np.zeros(points * every)
    padded[: len(planned)] = planned
    return np.minimum(padded.reshape(points, every).max(axis=1), 100), every * _PLAN_STEP_S
