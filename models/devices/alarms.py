"""How long a device may be silent before it is overdue.

The constants trade false alarms against the wait, on the simulated `field` fleet.
"""

import numpy as np
from numpy.typing import NDArray

from models.devices.forecast import ALL_BUT_SURE, LATEST, VERY_LATE
from models.devices.gaps import Gaps, Steps
from models.devices.history import CAPACITY, JOINS, History
from models.devices.profiles import outages
from models.devices.silences import LONG_GAPS, Silences

MISSED_FRAMES = 2
_GRACE = 1.1
_IRREGULAR = 2.2  # the forecast's ninth decile, in median gaps
_BEYOND_SHOWN = 3
_UNKNOWN_PERIOD_S = 86400

_FALSE_ALARMS = 0.02  # the chance of a run of losses that is not excused
_BURSTINESS = 0.3  # the chance that whatever lost a frame takes the next one too
_RECENT_UPLINKS = 8  # a link fades, so its loss over about this many counts as well
_WEIGHTS = np.exp(np.arange(1 - CAPACITY, 1)[:, None] / [_RECENT_UPLINKS, np.inf])
_MOST_EXCUSED_FRAMES = 20

_SEVERAL = 3
_SHORT_PERIODS = 10  # up to this long, a silence needs no pattern to be a habit
_MEMORY_PERIODS, _MEMORY_LENGTHS = 200, 30  # a silence is recent within either
_ALIKE = 1.25  # the ratio of two silences' lengths
_CLOCKS_S = (86400, 7 * 86400)
_ON_THE_CLOCK = 0.75  # the share of a habit's silences that begin at one time
_PUNCTUALITY = 0.15  # of a silence's length


def overdue_while_new(history: History, times: NDArray[np.float64], missed_frames: int) -> float:
    """Of a device with too few uplinks, at these times, to show its period. NaN if it has none
    and has not joined."""
    if len(times):
        period_s = np.diff(times).max(initial=_UNKNOWN_PERIOD_S)
        return float(times[-1] + (missed_frames - 1 + _GRACE) * period_s)
    if len(history.joins) == JOINS:
        return history.joins[-1]
    return min(history.joins, default=np.nan) + (missed_frames - 1 + _GRACE) * _UNKNOWN_PERIOD_S


def latest_frame_s(quantiles_s: NDArray[np.float64], gaps: Gaps) -> NDArray[np.float64]:
    """The latest that each device's next frame is expected, from its forecast.

    A timer's far tail is a pause that it has seldom or never made, which is what to report. An
    irregular device's is its ordinary behaviour. Both are held to gaps that the device has shown.
    """
    irregular = quantiles_s[:, LATEST] > _IRREGULAR * gaps.median_s
    tail_s = np.where(irregular, quantiles_s[:, ALL_BUT_SURE], quantiles_s[:, VERY_LATE])
    shown_s = gaps.median_s * np.exp(np.sort(gaps.log_ratio)[:, -_SEVERAL])
    longest_s = shown_s * np.where(irregular, _BEYOND_SHOWN, 2)
    return np.asarray(np.minimum(tail_s, longest_s))


def patience_s(
    late_s: NDArray[np.float64],
    period_s: NDArray[np.float64],
    steps: Steps,
    past: Silences,
    missed_frames: int,
) -> NDArray[np.float64]:
    """The silence that neither a late next frame, at `late_s`, with the link's losses after it,
    nor the device's habits would explain. The arrays are [devices]."""
    short_s = _SHORT_PERIODS * period_s
    short = _is_recent(past, period_s) & (past.lengths_s <= short_s[:, None])
    habit_s = _GRACE * np.partition(np.where(short, past.lengths_s, 0), -_SEVERAL)[:, -_SEVERAL]
    pauses_s = np.where(past.lengths_s > LONG_GAPS * period_s[:, None], past.lengths_s, 0)
    counts = np.count_nonzero(pauses_s, axis=1)
    if len(rows := np.flatnonzero(counts > 1)):
        longest = rows[:, None], pauses_s[rows].argsort(axis=1)[:, -counts.max() :]
        pause_s, clocked = _pause_s(
            Silences(past.ages_s[longest], pauses_s[longest]), period_s[rows]
        )
        habit_s[rows] = np.maximum(habit_s[rows], pause_s)
        # The forecast knows no time of day, so it expects the night at any hour.
        late_s = late_s.copy()
        late_s[rows] *= ~(clocked & (late_s[rows] > short_s[rows]))
    excused = np.maximum(_lost_frames(steps), missed_frames - 1)
    timing_s = _GRACE * np.maximum(late_s, period_s) + excused * period_s
    return np.asarray(np.maximum(timing_s, habit_s))


def _lost_frames(steps: Steps) -> NDArray[np.float64]:
    """The longest run of losses that each link explains."""
    usual = steps.counted & ~outages(steps)
    lost, heard = ((steps.frames - 1) * usual) @ _WEIGHTS, usual @ _WEIGHTS
    loss = np.minimum((lost / (lost + heard + 1e-9)).max(axis=1) + 1e-9, 0.99)
    run = 1 + np.log(_FALSE_ALARMS / loss) // np.log(_BURSTINESS + (1 - _BURSTINESS) * loss)
    return np.asarray(np.minimum(run, _MOST_EXCUSED_FRAMES))


def _is_recent(past: Silences, period_s: NDArray[np.float64]) -> NDArray[np.bool_]:
    memory_s = np.maximum(_MEMORY_PERIODS * period_s[:, None], _MEMORY_LENGTHS * past.lengths_s)
    return np.asarray(past.ages_s < memory_s)


def _pause_s(
    pauses: Silences, period_s: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """A pause is a habit if most long ones were about as long, or several began at the same time
    of the day or week. Outages do neither. A habit of the clock is excused only at its time.

    Gives the longest that may begin now, and whether the device has any that keeps to the clock.
    """
    ages_s, recent = pauses.ages_s, _is_recent(pauses, period_s)
    kept = (pauses.lengths_s > 0) & (recent | (ages_s < _CLOCKS_S[-1]))
    lengths_s = np.where(kept, pauses.lengths_s, np.nan)
    alike = np.abs(np.log(lengths_s[:, :, None] / lengths_s[:, None])) <= np.log(_ALIKE)
    long = recent & (lengths_s > _SHORT_PERIODS * period_s[:, None])
    count, long_count = alike.sum(axis=2), (alike & long[:, None]).sum(axis=2)
    most = long & (2 * long_count >= long.sum(axis=1, keepdims=True))
    slack_s = _PUNCTUALITY * lengths_s + 2 * period_s[:, None]
    timed, due = np.zeros(count.shape, bool), np.ones(count.shape, bool)
    early_s = np.zeros_like(lengths_s)
    for clock_s in _CLOCKS_S:
        ahead_s = _wrapped(-ages_s, clock_s)  # from now to the time at which it began
        apart_s = np.abs(_wrapped(ahead_s[:, :, None] - ahead_s[:, None], clock_s))
        together = (alike & (apart_s <= slack_s[..., None])).sum(axis=2)
        enough = together >= np.maximum(_ON_THE_CLOCK * count, _SEVERAL - most)
        clocked = enough & (4 * slack_s < clock_s)
        timed |= clocked
        due &= ~clocked | (np.abs(ahead_s) <= slack_s)
        early_s = np.where(clocked, ahead_s, early_s)
    pauses_s = _GRACE * lengths_s + np.maximum(early_s, 0) + period_s[:, None]
    habit = timed | (most & (long_count >= _SEVERAL))
    return np.where(habit & due, pauses_s, 0).max(axis=1), np.asarray(timed.any(axis=1))


def _wrapped(seconds: NDArray[np.float64], clock_s: float) -> NDArray[np.float64]:
    return seconds - clock_s * np.round(seconds / clock_s)
