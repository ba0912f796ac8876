"""TA steps and metres (TS 38.213 4.2), and the values that a device can really report."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]

SPACINGS_KHZ = (15, 30, 60, 120)
MAX_TA_INDEX = 3846
TOLERANCE_STEPS = 9  # one normal cyclic prefix, at every spacing

# Wider than any reporting range, yet short of -1, 0, 255 and the like, which mean "unavailable".
MIN_RSRP_DBM, MAX_RSRP_DBM = -200, -2

_STEP_AT_1_KHZ_M = 299_792_458 * 16 / 30.72e6 / 2 * 15


def step_m(scs_khz: Any) -> Any:
    """The distance that one TA step stands for: 78.07 m at 15 kHz."""
    return _STEP_AT_1_KHZ_M / scs_khz


def to_index(distance_m: Floats, step: Floats | float) -> Ints:
    return np.asarray(np.clip(distance_m // step, 0, MAX_TA_INDEX), np.int64)


def to_metres(ta_index: Any, step: Any) -> Any:
    """The middle of the step. Its near edge would put TA 0 on the mast."""
    return (ta_index + 0.5) * step
