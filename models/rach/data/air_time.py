"""Time on the air: unwraps the radio's frame count, and measures how far apart occasions are."""

import math
from collections.abc import Sequence

import numpy as np

from models.rach.data.log_formats import DAY_S, Entry

WRAP_MS = 10_240  # 1,024 frames
_DISORDER_MS = 200  # by which threads may write their entries out of order
_SURE_DRIFT_MS = 200  # less may be the log's own delays


def clock_step_ms(earlier_s: float, later_s: float) -> float:
    """NaN without a clock. A clock with no date goes on past midnight."""
    step_s = later_s - earlier_s
    return 1000 * (step_s + DAY_S if later_s < DAY_S and step_s < -DAY_S / 2 else step_s)


class AirClock:
    """Counts time by the radio, and takes from the log's clock only the number of wraps.

    A simulated radio runs slower or faster than the clock, so the ratio is learned on the way.
    """

    def __init__(self, first: Entry) -> None:
        self._last = first
        self._air_ms = self._clock_ms = 1.0  # summed over the steps that could hide no wrap

    def step_ms(self, entry: Entry, silent_ms: float) -> tuple[float, bool]:
        """The time since the entry before, and whether the base station restarted in it.

        `silent_ms` stands in for a clock: it is how long a live log is known to have been silent.
        """
        last, self._last = self._last, entry
        clock_ms = clock_step_ms(last.clock_s, entry.clock_s)
        if math.isnan(entry.air_ms):
            return clock_ms, False
        timed = not math.isnan(clock_ms)
        drifts = abs(self._air_ms - self._clock_ms) > _SURE_DRIFT_MS
        pace = self._air_ms / self._clock_ms if drifts else 1
        expected = max(clock_ms * pace if timed else silent_ms, 0)
        step = (entry.air_ms - last.air_ms + _DISORDER_MS) % WRAP_MS - _DISORDER_MS
        # A count that fell back sooner than it could have wrapped has begun again.
        if entry.restarted or (timed and entry.air_ms < last.air_ms and step > 4 * expected + 2000):
            return max(clock_ms if timed else silent_ms, 0), True
        if clock_ms >= 0 and expected < WRAP_MS / 2 and step < WRAP_MS / 2:
            self._air_ms += step
            self._clock_ms += clock_ms
        return step + WRAP_MS * max(round((expected - step) / WRAP_MS), 0), False


def spacing_ms(air_ms: Sequence[float], jitter_ms: float, longest_ms: float) -> float | None:
    """The mean time between occasions, from the times of those with a detection, if they show it.

    Every PRACH configuration repeats after 10 ms times a power of two, at most `longest_ms`. The
    longest period that the sample fills is taken, and the places used within it are counted.
    """
    times, found, period = np.round(np.array(air_ms) * 8) / 8, None, 10
    while period <= longest_ms:
        phases, by_phase = np.unique(times % period, return_counts=True)
        after = np.diff(phases, append=phases[0] + period)
        [ends] = (after > min(jitter_ms, 1)).nonzero()  # neighbouring milliseconds are one place
        place = ends.searchsorted(np.arange(len(phases))) % max(len(ends), 1)
        widths = np.bincount(place, after * (after <= min(jitter_ms, 1)))
        uses = np.bincount(place, by_phase)
        places = np.count_nonzero(uses > uses.max() / 10)
        if widths.max() > jitter_ms or len(times) < 5 * len(uses):
            break
        found, period = period / int(places), period * 2
    return found
