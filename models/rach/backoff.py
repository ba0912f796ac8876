"""What backoff indicator to send. It acts at once, and holds back devices that have collided."""

import numpy as np
from numpy.typing import NDArray

from models.rach.inputs import Floats

# TS 36.321 tables 7.2-1 and 7.2-2, and TS 38.321 table 7.2-1. LTE's ends at 960.
LTE_AND_NR_MS = np.array([0, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 960, 1920.0])
NB_IOT_MS = np.array([0, *(256 * 2.0 ** np.arange(12))])
_FASTEST_NB_IOT_SLOT_MS = 40

LEAST_RAISED_MS = 2048
_EASING = 4  # a raised backoff falls by this factor an update, so that its backlog leaves gently


def allowed(wanted_ms: Floats, max_ms: Floats, slot_ms: Floats) -> Floats:
    """The largest value of each cell's table that is at most `wanted_ms` and `max_ms`.

    A cell is NB-IoT if two of these hold: its occasions are slow enough for that, its `max_ms` is
    in that table, and its `max_ms` is beyond NR's.
    """
    in_table = (max_ms >= NB_IOT_MS[1]) & (np.frexp(max_ms)[0] == 0.5)
    slow, beyond = slot_ms >= _FASTEST_NB_IOT_SLOT_MS, max_ms > LTE_AND_NR_MS[-1]
    limit_ms = np.minimum(wanted_ms, max_ms)
    broad, narrow = (
        table[table.searchsorted(limit_ms, side="right") - 1]
        for table in (LTE_AND_NR_MS, NB_IOT_MS)
    )
    return np.where((in_table & (slow | beyond)) | (slow & beyond), narrow, broad)


def wanted(
    needed: NDArray[np.bool_], held_ms: Floats, usual_ms: Floats, backlog_s: Floats, slot_ms: Floats
) -> Floats:
    """Where `needed`, long enough to spread the backlog; elsewhere a step down from `held_ms`."""
    least_ms = np.maximum(np.maximum(LEAST_RAISED_MS, 32 * slot_ms), 4 * usual_ms)
    raised_ms = np.maximum(np.maximum(least_ms, 3000 * backlog_s), held_ms)
    return np.where(needed, raised_ms, held_ms / _EASING)
