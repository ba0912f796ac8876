"""The long silences that a device has come back from. A few outlive the uplinks around them,
because a night or a weekend recurs less often than a history fills.

This is a stored format.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SILENCE = np.dtype([("start", "<f8"), ("length_s", "<f8")])
CAPACITY = 24
LONG_GAPS = 3.5  # a silence is longer than this many median gaps
_PADDING = np.full(CAPACITY, np.nan, SILENCE).tobytes()


def remember(held: bytes, times: NDArray[np.float64], kept: int, cut_at: float) -> bytes:
    """With those that begin before the last `kept` of these times, unless they end at `cut_at`."""
    gaps_s = times[1:] - times[:-1]
    ordered_s = gaps_s.copy()
    ordered_s.sort()
    leaving = len(times) - kept
    [places] = (gaps_s[:leaving] > LONG_GAPS * ordered_s[len(gaps_s) // 2]).nonzero()
    if not len(places):
        return held
    places = places[times[places + 1] != cut_at]
    return union(held, np.column_stack([times[places], gaps_s[places]]).tobytes())


def union(one: bytes, other: bytes) -> bytes:
    """The longer a silence was, the longer it is kept."""
    silences = np.unique(np.frombuffer(one + other, SILENCE))
    if len(silences) > CAPACITY:
        ages = (silences["start"][-1] - silences["start"]) / silences["length_s"]
        silences = silences[np.sort(ages.argsort()[:CAPACITY])]
    return silences.tobytes()


def unbroken(held: bytes, times: Sequence[float]) -> bytes:
    """Without those in which an uplink, delivered late, turns out to lie."""
    silences = np.frombuffer(held, SILENCE)
    if min(times) >= sum(silences[-1].item()):
        return held
    ordered = np.sort(times)
    first = ordered.searchsorted(silences["start"] + 1)
    last = ordered.searchsorted(silences["start"] + silences["length_s"] - 1)
    return bytes(silences[first >= last].tobytes())


class Silences(NamedTuple):
    """[devices, silences], with NaN for none."""

    ages_s: NDArray[np.float64]  # from its start to the device's last uplink
    lengths_s: NDArray[np.float64]

    @classmethod
    def of(
        cls, times: NDArray[np.float64], remembered: Sequence[bytes], since: NDArray[np.float64]
    ) -> Silences:
        """The gaps between `times` [devices, uplinks] from `since` on, and those remembered."""
        starts = times[:, :-1]
        lengths_s = np.where(starts >= since[:, None], times[:, 1:] - starts, np.nan)
        if any(remembered):
            padded = b"".join([_PADDING[len(each) :] + each for each in remembered])
            earlier = np.frombuffer(padded, SILENCE).reshape(-1, CAPACITY)
            # One unbroken run of them is the period that the device used to have.
            between_s = np.diff(earlier["start"]) - earlier["length_s"][:, :-1]
            former = (between_s[:, -1:] < 1) & ~(between_s >= 1).any(axis=1, keepdims=True)
            starts = np.hstack([earlier["start"], starts])
            lengths_s = np.hstack([np.where(former, np.nan, earlier["length_s"]), lengths_s])
        return cls(times[:, -1:] - starts, lengths_s)
