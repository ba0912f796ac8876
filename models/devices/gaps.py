"""From what was heard to what was sent: gaps between frames, with repeats, losses and resets
taken out. Every predictor sees a device through `Gaps`, scaled by its own median gap.
"""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from models.devices.history import Uplinks
from models.devices.wild_times import MOST_LOST, WILD_GAP_S

WINDOW = 32
MIN_GAPS = 2
SHORTEST_GAP_S = 0.001
# What is known of a gap; 0 is padding.
EXACT, SHARED, UNCOUNTED = 1, 2, 3

_REPEAT_S = 3600  # retransmissions under a duty cycle can be this late
_MOST_PLACES = 4  # of the window, for one run of lost frames
_STUCK_SHARE = 0.75  # of the period
_LONE_GAPS = 20  # times the longest of the others
_SAME_PERIOD = 0.1
_GAPS_TO_FOLLOW = 3


class Steps(NamedTuple):
    """For each uplink, the way from the frame heard before it. All [devices, uplinks]."""

    fresh: NDArray[np.bool_]  # neither padding nor a repeat
    seconds: NDArray[np.float64]
    frames: NDArray[np.float64]  # sent in that time; 0 if unknown, as across a reset
    counted: NDArray[np.bool_]  # the counter gave `frames`


def median_of_known(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of each row, as a column; the upper of two middles, and NaN where none is known."""
    middle = (values == values).sum(axis=1, keepdims=True) // 2
    return np.take_along_axis(np.sort(values, axis=1), middle, axis=1)


def _at_the_frame_before(
    fresh: NDArray[np.bool_], *columns: NDArray[np.float64]
) -> list[NDArray[np.float64]]:
    """Each column's values at the fresh uplink before each one; its own at the first place."""
    places = np.arange(fresh.size).reshape(fresh.shape)
    before = np.empty_like(places)
    before[:, 0] = places[:, 0]
    before[:, 1:] = np.maximum.accumulate(np.where(fresh, places, places[:, :1]), axis=1)[:, :-1]
    return [column.take(before) for column in columns]


def _fresh(time: NDArray[np.float64], fcnt: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Neither padding nor a retransmission."""
    fresh = time == time
    repeats = np.zeros_like(fresh)
    for back in (1, 2, 3):
        # A device that restarts for every frame sends its lowest counters again and again.
        repeat = (fcnt[:, back:] == fcnt[:, :-back]) & (fcnt[:, back:] > back)
        if repeat.any():
            repeats[:, back:] |= repeat & (time[:, back:] - time[:, :-back] < _REPEAT_S)
    if repeats.any():
        # The same counter a whole period later is a new frame from a counter that is stuck.
        time_before, fcnt_before = _at_the_frame_before(fresh & ~repeats, time, fcnt)
        advanced = ~repeats & (fcnt == fcnt_before + 1)
        period_s = median_of_known(np.where(advanced, time - time_before, np.nan))
        never_advanced = np.isnan(period_s) & (repeats.sum(axis=1, keepdims=True) >= MIN_GAPS)
        on_time = np.diff(time, axis=1) >= _STUCK_SHARE * period_s
        repeats[:, 1:] &= ~((np.diff(fcnt, axis=1) == 0) & (on_time | never_advanced))
    return np.asarray(fresh & ~repeats)


def steps_of(uplinks: Uplinks, joined_at: NDArray[np.float64] | None = None) -> Steps:
    """`uplinks` is [devices, uplinks]; `joined_at` [devices] is each one's latest join."""
    time, fcnt = uplinks["time"].copy(), uplinks["fcnt"].copy()
    fresh = _fresh(time, fcnt)
    time_before, fcnt_before = _at_the_frame_before(fresh, time, fcnt)
    seconds, frames = time - time_before, fcnt - fcnt_before
    counted = frames > 0
    usable = fresh & (seconds < WILD_GAP_S) & ~((frames < 0) | (frames > MOST_LOST))
    usable[:, 0] = False
    if np.isnan(time[:, 0]).any():
        # A device's very first uplink, alone and long before the rest, has a wrong time.
        first = np.isnan(time_before[:, :-1]) & fresh[:, :-1]
        first[:, 0] = False
        rest_s = np.fmax.reduce(np.where(first, np.nan, seconds[:, 1:]), axis=1, keepdims=True)
        alone = first & (seconds[:, 1:] > _LONE_GAPS * rest_s)
        usable[:, 1:] &= ~(alone & (usable.sum(axis=1, keepdims=True) > 2 * MIN_GAPS))
    if joined_at is not None:
        usable &= (time_before >= joined_at[:, None]) | (time < joined_at[:, None])
    # A counter that leaps faster than the device ever sends was restored, and nothing was lost.
    if (leaps := frames > _MOST_PLACES).any():
        shortest_s = np.fmin.reduce(np.where(frames == 1, seconds, np.nan), axis=1, keepdims=True)
        usable &= ~(leaps & (seconds < 0.5 * shortest_s * frames))
    return Steps(fresh, seconds, np.where(counted, frames, 1) * usable, counted & usable)


def period_since_change(steps: Steps) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """A period that each device has newly been set to, or NaN; and its steps since then, or all.

    The last few gaps agree, and no gap before them was like them: a burst or a pause that the
    device has shown before is a habit, not a new setting.
    """
    known = steps.frames > 0
    gaps_s = steps.seconds / np.where(known, steps.frames, np.nan)
    last_s = gaps_s[:, -1:]
    like = np.abs(gaps_s - last_s) <= _SAME_PERIOD * last_s
    since = np.logical_and.accumulate((like | ~known)[:, ::-1], axis=1)[:, ::-1]
    run = (like & since).sum(axis=1)
    before = (known & ~since).sum(axis=1)
    changed = (run >= _GAPS_TO_FOLLOW) & (run == like.sum(axis=1)) & (before >= MIN_GAPS)
    return np.where(changed, last_s[:, 0], np.nan), since | ~changed[:, None]


@dataclass(frozen=True, slots=True)
class Gaps:
    """The last WINDOW gaps between frames sent, oldest first.

    A gap across lost frames is shared among them, so a repeating pattern keeps its places.
    """

    log_ratio: NDArray[np.float32]  # [devices, WINDOW]: log of each gap over the median
    kind: NDArray[np.uint8]  # [devices, WINDOW]
    quartiles: NDArray[np.float32]  # [devices, 2]: the lower and upper of `log_ratio`
    median_s: NDArray[np.float64]  # [devices]

    @classmethod
    def of(cls, steps: Steps) -> Self:
        counts = np.minimum(steps.frames, _MOST_PLACES).astype(np.intp)
        sources = np.append(np.arange(counts.size).repeat(counts.ravel()), 0)
        totals = counts.sum(axis=1)
        from_end = np.arange(-WINDOW, 0)
        known = from_end >= -totals[:, None]
        chosen = sources.take((totals.cumsum()[:, None] + from_end) * known)
        frames = np.maximum(steps.frames.take(chosen), 1)
        gaps_s = np.maximum(steps.seconds.take(chosen) / frames, SHORTEST_GAP_S)
        logs = np.log(np.where(known, gaps_s, np.inf))
        ranks = np.minimum(totals, WINDOW)[:, None] * np.array([2, 1, 3]) // 4
        ordered = np.sort(logs, axis=1).take(ranks + WINDOW * np.arange(len(logs))[:, None])
        ordered[totals == 0] = 0
        median = ordered[:, :1]
        kind = np.where(steps.counted.take(chosen), EXACT + (frames > 1), UNCOUNTED) * known
        return cls(
            np.where(known, logs - median, 0).astype(np.float32),
            kind.astype(np.uint8),
            (ordered[:, 1:] - median).astype(np.float32),
            np.exp(median[:, 0]),
        )

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.median_s)

    def __getitem__(self, rows: Any) -> Gaps:
        return Gaps(
            self.log_ratio[rows], self.kind[rows], self.quartiles[rows], self.median_s[rows]
        )


def enough(steps: Steps) -> NDArray[np.bool_]:
    """Whether each device has shown enough to be predicted."""
    result: NDArray[np.bool_] = (steps.frames > 0).sum(axis=1) >= MIN_GAPS
    return result
