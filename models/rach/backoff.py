"""What backoff indicator to send. It acts at once, and holds back devices that have collided."""

import numpy as np
from numpy.typing import NDArray

# TS 36.321 tables 7.2-1 and 7.2-2, and TS 38.321 table 7.2-1. LTE's ends at 960.
LTE_AND_NR_MS = np.array([10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 960, 1920.0])
NB_IOT_MS = 256 * 2.0 ** np.arange(12)
_FASTEST_NB_IOT_SLOT_MS = 40


def allowed(
    wanted_ms: NDArray[np.float64], max_ms: NDArray[np.float64], slot_ms: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The largest value of each cell's table that is at most `wanted_ms` and `max_ms`, or 0.

    A `max_ms` that only one table holds names that table. Otherwise a cell is NB-IoT if its
    occasions are slow enough for that and its `max_ms` is beyond NR's.
    """
    named = (max_ms >= NB_IOT_MS[0]) & (np.frexp(max_ms)[0] == 0.5)
    narrowband = named | ((slot_ms >= _FASTEST_NB_IOT_SLOT_MS) & (max_ms > LTE_AND_NR_MS[-1]))
    limit_ms = np.minimum(wanted_ms, max_ms)
    broad, narrow = (
        np.append(0, table)[np.searchsorted(table, limit_ms, side="right")]
        for table in (LTE_AND_NR_MS, NB_IOT_MS)
    )
    return np.where(narrowband, narrow, broad)
