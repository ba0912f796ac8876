"""Which slots count as congested. It looks ahead, so it is a label and never an input."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.arrays import Numbers

THROUGH_SHARE = 0.25
WINDOW_MS = 500
RUN_MS = 1250
FEWEST_RUN_SLOTS = 3


def window_sums(values: Numbers, before: int, after: int) -> NDArray[Any]:
    """Sum of each value with its neighbours on the last axis, cut off at the ends."""
    array = np.asarray(values)
    padding = [(0, 0)] * (array.ndim - 1) + [(before + 1, after)]
    exact = np.float64 if array.dtype.kind == "f" else np.int32
    running: NDArray[Any] = np.pad(array, padding).cumsum(axis=-1, dtype=exact)
    width = before + after + 1
    ends, starts = running[..., width:], running[..., :-width]
    sums: NDArray[Any] = ends - starts
    return sums


def congested(
    attempts: NDArray[Any], granted: NDArray[Any], slot_ms: float, bin_slots: int = 1
) -> NDArray[np.bool_]:
    """Where fewer than a quarter of attempts get through, averaged over 0.5 s, for 1.25 s or more.

    Arrays are [..., values], each value a sum over `bin_slots` slots of `slot_ms` (one number).
    Each value with an attempt counts alike, so in an ideal cell this is the rule of `estimated`.
    """
    tried = attempts > 0
    shares = np.divide(granted, attempts, out=np.zeros(tried.shape), where=tried)
    tried, through = (around(each, slot_ms * bin_slots) for each in (tried, shares))
    return _lasting(through < THROUGH_SHARE * tried, slot_ms, bin_slots)


def busy_share(preambles: Numbers, grants: Numbers = np.nan) -> Any:
    """The occupied share above which an ideal receiver lets under a quarter through.

    With n attempts on R preambles, a share exp(-n / R) of preambles is idle, and the same share
    of attempts is alone. A cell with few grants (NaN for no limit) runs out of them before that.
    """
    idle = np.exp(-np.divide(grants, preambles) / THROUGH_SHARE)
    return 1 - np.fmax(idle, THROUGH_SHARE)


def estimated(
    occupied: NDArray[Any],
    preambles: Numbers,
    slot_ms: float,
    grants: Numbers = np.nan,
    bin_slots: int = 1,
) -> NDArray[np.bool_]:
    """`congested`, from the counts alone. It cannot see the storms that blind a receiver.

    `preambles` and `grants` broadcast against `occupied` [..., values].
    """
    seen, slots = (
        around(each, slot_ms * bin_slots)
        for each in (occupied, np.full(occupied.shape[-1], float(bin_slots)))
    )
    return _lasting(seen > busy_share(preambles, grants) * preambles * slots, slot_ms, bin_slots)


def around(values: NDArray[Any], value_ms: float) -> NDArray[Any]:
    """Sums over the half second around each value."""
    half = int(WINDOW_MS / 2 / value_ms)
    return window_sums(values, half, half)


def _lasting(busy: NDArray[np.bool_], slot_ms: float, bin_slots: int) -> NDArray[np.bool_]:
    """Only the runs that are long enough, to the nearest bin."""
    run = max(round(max(math.ceil(RUN_MS / slot_ms), FEWEST_RUN_SLOTS) / bin_slots), 1)
    return window_sums(window_sums(busy, 0, run - 1) == run, run - 1, 0) > 0
