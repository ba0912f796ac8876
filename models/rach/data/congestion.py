"""Which slots count as congested. It looks ahead, so it is a label and never an input."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

WINDOW_SLOTS = 101
RUN_SLOTS = 250
OCCUPIED_SHARE = 0.75


def window_sums(values: ArrayLike, before: int, after: int) -> NDArray[Any]:
    """Sum of each value with its neighbours on the last axis, cut off at the ends."""
    array = np.asarray(values)
    padding = [(0, 0)] * (array.ndim - 1) + [(before + 1, after)]
    exact = np.float64 if array.dtype.kind == "f" else np.int32
    running: NDArray[Any] = np.pad(array, padding).cumsum(axis=-1, dtype=exact)
    width = before + after + 1
    return np.asarray(running[..., width:] - running[..., :-width])


def congested(occupied: NDArray[Any], preambles: ArrayLike) -> NDArray[np.bool_]:
    """Slots in a run of 250 or more whose 101-slot mean occupancy is over 75%.

    `occupied` is [cells, slots] and `preambles` [cells]; the result is [cells, slots].
    """
    half = WINDOW_SLOTS // 2
    window_slots = window_sums(np.ones(occupied.shape[-1], np.uint8), half, half)
    limit = OCCUPIED_SHARE * np.asarray(preambles)[:, None] * window_slots
    busy = window_sums(occupied, half, half) > limit
    run_starts = window_sums(busy, 0, RUN_SLOTS - 1) == RUN_SLOTS
    return window_sums(run_starts, RUN_SLOTS - 1, 0) > 0
