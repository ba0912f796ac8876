"""What access barring to broadcast, given the forecast of demand."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from models.rach.layout import DEMAND_WINDOW_S, DEMAND_WINDOWS

# ac-BarringFactor of TS 36.331, and 1 for leaving the barring element out.
FACTORS = np.array([0, 5, 10, 15, 20, 25, 30, 40, 50, 60, 70, 75, 80, 85, 90, 95, 100]) / 100
BARRING_TIME_S = 4  # the shortest allowed: devices are back as soon as there may be room

# Chosen in closed loop on simulated reference cells, storms and heavily loaded steady cells.
TARGET_LOAD = 1.0  # of capacity
# Barring that outlasts a burst is serving a backlog, which drains only near capacity. So these
# two go from their first value to their second as the time spent barred goes through its range.
_BARRED_RANGE_S = (5, 13)
_CAUTION = (2, 0.5)  # times the step from the median demand to its 85th percentile
_EASING_MARGIN = (0.88, 0.95)
_UNBARRED_WEIGHT = 0.3  # of a second, taken off that time for each second unbarred


def allowed(wanted: ArrayLike) -> NDArray[np.float64]:
    """The largest allowed factor that is at most `wanted`; never 0, which would hide the demand."""
    return np.take(FACTORS, np.maximum(np.searchsorted(FACTORS, wanted, side="right") - 1, 1))


def time_barred(
    before_s: ArrayLike, in_force: ArrayLike, elapsed_s: ArrayLike
) -> NDArray[np.float64]:
    """A leaky count of the seconds that each cell has spent barred, after one more update."""
    change_s = np.multiply(np.where(np.less(in_force, 1), 1, -_UNBARRED_WEIGHT), elapsed_s)
    return np.asarray(np.clip(np.add(change_s, before_s), 0, _BARRED_RANGE_S[1]))


def advise(
    log_demand: NDArray[np.float32],
    held: ArrayLike,
    barred_s: NDArray[np.float64],
    delay_s: ArrayLike,
    target_load: float = TARGET_LOAD,
) -> NDArray[np.float64]:
    """The pass probability [cells] that keeps the load under capacity once it acts.

    Demand counts the devices that want to start, barred ones coming back included, so a cell
    that only looks calm stays barred. Easing from `held`, the last advice, needs a margin.
    """
    position = np.minimum(np.divide(delay_s, DEMAND_WINDOW_S), DEMAND_WINDOWS - 1)
    weights = np.maximum(1 - np.abs(np.arange(DEMAND_WINDOWS) - position[..., None, None]), 0)
    median, high = (np.exp(np.vecdot(log_demand, weights)) - 0.5).T[..., None]
    caution, margin = (
        np.interp(barred_s[:, None], _BARRED_RANGE_S, ends) for ends in (_CAUTION, _EASING_MARGIN)
    )
    # The harder a cell is barred, the longer a barred device waits, and the more caution costs.
    load = FACTORS * (median + caution * FACTORS**2 * np.maximum(high - median, 0))
    least, most = (
        FACTORS[np.maximum((load <= target_load * share).sum(axis=1) - 1, 1)]
        for share in (margin, 1)
    )
    return np.asarray(np.clip(allowed(held), least, most))
