"""What a grant may ask for: TS 36.213 Tables 8-2b and 8-2c, which PDSCH shares."""

from functools import cache
from typing import Literal, NamedTuple

Mode = Literal["A", "B", "auto"]
Method = Literal["auto", "lut", "knn", "svm-linear", "svm-rbf"]

MAX_SUBCARRIERS = 288
MAX_ABS_SINR_DB = 100
MIN_TBS_BITS, MAX_TBS_BITS = 16, 2984
DEFAULT_TBS_BITS = 160  # the paper's smallest payload
MIN_TARGET_BLER, MAX_TARGET_BLER = 0.0001, 0.9
DEFAULT_TARGET_BLER = 0.1
MAX_REPORT_ERROR_DB = 6

# By mode, then by the cell's configured maximum.
ALLOWED: dict[str, dict[int | None, tuple[int, ...]]] = {
    "A": {
        None: (1, 2, 4, 8),
        8: (1, 2, 4, 8),
        16: (1, 4, 8, 16),
        32: (1, 4, 16, 32),
    },
    "B": {
        None: (4, 8, 16, 32, 64, 128, 256, 512),
        192: (1, 4, 8, 16, 32, 64, 128, 192),
        256: (4, 8, 16, 32, 64, 128, 192, 256),
        384: (4, 16, 32, 64, 128, 192, 256, 384),
        512: (4, 16, 64, 128, 192, 256, 384, 512),
        768: (8, 32, 128, 192, 256, 384, 512, 768),
        1024: (4, 8, 16, 64, 128, 256, 512, 1024),
        1536: (4, 16, 64, 256, 512, 768, 1024, 1536),
        2048: (4, 16, 64, 128, 256, 512, 1024, 2048),
    },
}


class Ladder(NamedTuple):
    """The counts to choose from, rising, and the mode that grants each."""

    repetitions: tuple[int, ...]
    modes: tuple[str, ...]


def maxima(mode: Mode) -> list[int]:
    return [most for name in "AB" if mode in (name, "auto") for most in ALLOWED[name] if most]


@cache
def ladder(mode: Mode = "auto", configured_max: int | None = None) -> Ladder:
    """`auto` joins both modes' counts, and gives mode A those that both have.

    The maximum picks the row of the mode that it belongs to. No count exceeds it, so a mode A
    maximum rules out mode B.
    """
    if configured_max is not None and configured_max not in maxima(mode):
        raise ValueError(f"should be one of {str(maxima(mode))[1:-1]} when the mode is {mode}")
    mode_of: dict[int, str] = {}
    if mode != "A" and configured_max in ALLOWED["B"]:
        mode_of |= dict.fromkeys(ALLOWED["B"][configured_max], "B")
    if mode != "B":
        mode_of |= dict.fromkeys(ALLOWED["A"].get(configured_max, ALLOWED["A"][None]), "A")
    counts = tuple(sorted(mode_of))
    return Ladder(counts, tuple(mode_of[count] for count in counts))
