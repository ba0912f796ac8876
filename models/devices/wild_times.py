"""Tells uplinks with a wrong time from those on a simulated clock.

An uplink dated too early sorts before the others and does no harm. One dated too late would
stay the device's last, and hide both the later uplinks and the device's death.
"""

import numpy as np
from numpy.typing import NDArray

SLACK_S = 120  # between two machines' clocks
WILD_GAP_S = 366 * 86400
MOST_LOST = 16384  # LoRaWAN 1.0's MAX_FCNT_GAP
_FIRST_GAP_S = 31 * 86400  # the longest that is believed with no other to judge it by
_WIDEST_HOLE = 3  # between two counters
_PROOF_UPLINKS = 40  # nearly a history, after which the hole would be forgotten
_RESTART_COUNTER = 3  # up to this, a counter that falls is more likely a restart
_MOST_BEHIND = 256


def split(uplinks: NDArray[np.void], now: float) -> tuple[NDArray[np.void], NDArray[np.void]]:
    """Uplinks in order of time, as those to believe and those to doubt for now.

    One that the counter has long shown to be wrong is in neither.
    """
    later = sent_after_the_last(uplinks)
    if later >= _PROOF_UPLINKS:
        return split(uplinks[:-1], now)
    believed = len(uplinks) - bool(later)
    if believed > 1 and uplinks["time"][believed - 1] > now + SLACK_S:
        believed = _believed(uplinks["time"][:believed], uplinks["fcnt"][:believed], now)
    return uplinks[:believed], uplinks[believed:]


def sent_after_the_last(uplinks: NDArray[np.void]) -> int:
    """If the last one's counter is missing further back, how many follow that place; else 0."""
    fcnt = uplinks["fcnt"]
    if len(fcnt) < 3 or not _RESTART_COUNTER < fcnt[-1] < fcnt[-2]:
        return 0
    last, before, after = fcnt[-1], fcnt[:-2], fcnt[1:-1]
    holes = np.flatnonzero((before < last) & (last < after) & (after - before <= _WIDEST_HOLE))
    return len(after) - int(holes[-1]) if len(holes) else 0


def _believed(time: NDArray[np.float64], fcnt: NDArray[np.float64], now: float) -> int:
    """How many to believe. A simulated clock passes `now` at the device's own pace."""
    ahead = max(int(time.searchsorted(now + SLACK_S, "right")), 1)
    gaps_s, frames = np.diff(time), np.diff(fcnt)
    leaps = np.flatnonzero(gaps_s[ahead - 1 :] > WILD_GAP_S)
    end = ahead + int(leaps[0]) if len(leaps) else len(time)
    if end == ahead or time[0] > now + SLACK_S:
        return end
    if 0 < fcnt[ahead - 1] - fcnt[end - 1] <= _MOST_BEHIND:  # a frame sent after them is in
        return ahead
    gaps_s = gaps_s / np.where((frames > 0) & (frames <= MOST_LOST), frames, 1)
    others_s = np.delete(gaps_s[: end - 1], ahead - 1)
    longest_s = 2 * others_s.max() if len(others_s) else _FIRST_GAP_S
    return end if gaps_s[ahead - 1] <= longest_s else ahead
