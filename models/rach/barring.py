"""What access barring to broadcast, given the forecast of demand."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from models.rach.layout import DEMAND_WINDOW_S, DEMAND_WINDOWS

# ac-BarringFactor of TS 36.331, and 1 for leaving the barring element out.
FACTORS = np.array([0, 5, 10, 15, 20, 25, 30, 40, 50, 60, 70, 75, 80, 85, 90, 95, 100]) / 100
BARRING_TIME_S = 4  # the shortest allowed: devices are back as soon as there may be room

# Chosen in closed loop on simulated reference cells, storms and heavily loaded steady cells.
TARGET_LOAD = 1.0  # of capacity
_CAUTION = 2  # times the step from the median demand to its 85th percentile
_EASING_MARGIN = 0.88


def allowed(wanted: ArrayLike) -> NDArray[np.float64]:
    """The largest allowed factor that is at most `wanted`; never 0, which would hide the demand."""
    return np.take(FACTORS, np.maximum(np.searchsorted(FACTORS, wanted, side="right") - 1, 1))


def advise(
    log_demand: NDArray[np.float32],
    held: ArrayLike,
    delay_s: float,
    target_load: float = TARGET_LOAD,
) -> NDArray[np.float64]:
    """The pass probability [cells] that keeps the load under capacity once it acts.

    Demand counts the devices that want to start, barred ones coming back included, so a cell
    that only looks calm stays barred. Easing from `held`, the last advice, needs a margin.
    """
    position = min(delay_s / DEMAND_WINDOW_S, DEMAND_WINDOWS - 1)
    weights = np.maximum(1 - np.abs(np.arange(DEMAND_WINDOWS) - position), 0)
    median, high = (np.exp(log_demand @ weights) - 0.5).T[..., None]
    # The harder a cell is barred, the longer a barred device waits, and the more caution costs.
    load = FACTORS * (median + _CAUTION * FACTORS**2 * np.maximum(high - median, 0))

    def most_within(limit: float) -> NDArray[np.float64]:
        return np.asarray(FACTORS[np.maximum((load <= limit).sum(axis=1) - 1, 1)])

    least, most = most_within(target_load * _EASING_MARGIN), most_within(target_load)
    return np.asarray(np.clip(allowed(held), least, most))
