"""TA steps and metres (TS 38.213 4.2), and the values that a device can really report."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]

SPACINGS_KHZ = (15, 30, 60, 120)
MAX_TA_INDEX = 3846
CP_STEPS = 9  # one normal cyclic prefix, at every spacing
# The error that still counts as right, either way. A receiver's window is one prefix wide.
DEFAULT_TOLERANCE_CP, PAPERS_TOLERANCE_CP = 0.5, 1.0
MIN_TOLERANCE_CP, MAX_TOLERANCE_CP = 0.1, 2.0

MIN_RSRP_DBM, MAX_RSRP_DBM = -200, -20  # phones at the foot of a mast report up to about -24
UNAVAILABLE = (2147483647, 65535, -1)  # Android's, Nordic's, and many others'

LIGHT_M_PER_US = 299.792458
_STEP_AT_1_KHZ_M = LIGHT_M_PER_US * 1e6 * 16 / 30.72e6 / 2 * 15


def step_m(scs_khz: Any) -> Any:
    """The distance that one TA step stands for: 78.07 m at 15 kHz."""
    return _STEP_AT_1_KHZ_M / scs_khz


def to_index(distance_m: Floats, step: Floats | float) -> Ints:
    return np.asarray(np.clip(distance_m // step, 0, MAX_TA_INDEX), np.int64)


def to_metres(ta_index: Any, step: Any) -> Any:
    """The middle of the step. Its near edge would put TA 0 on the mast."""
    return (ta_index + 0.5) * step


def probable_meaning(rsrp: float) -> str:
    """What a value that cannot be a downlink RSRP in dBm probably is."""
    if rsrp in (*UNAVAILABLE, 255):
        return 'the device\'s mark for "unavailable", so leave the reading out'
    if MAX_RSRP_DBM < rsrp < 0:
        return "an RSRQ, or an uplink level in dBFS such as srsRAN's pusch_rsrp_db"
    if 0 <= rsrp <= 127:
        return "a modem's index, so subtract 140 for LTE and 156 for NR, or it lacks its minus sign"
    if 10 * MIN_RSRP_DBM <= rsrp < MIN_RSRP_DBM:
        return "in tenths of a dB"
    return "in another unit"
