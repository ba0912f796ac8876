"""From what was heard to what was sent: gaps between frames, with repeats, losses and resets
taken out. Every predictor sees a device through `Gaps`, scaled by its own median gap.
"""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from models.devices.history import Uplinks

WINDOW = 32
MIN_GAPS = 2
SHORTEST_GAP_S = 0.001
# What is known of a gap; 0 is padding.
EXACT, SHARED, UNCOUNTED = 1, 2, 3

_REPEAT_S = 3600  # retransmissions under a duty cycle can be this late
_MOST_PLACES = 4  # of the window, for one run of lost frames
_MOST_LOST = 16384  # LoRaWAN 1.0's MAX_FCNT_GAP


class Steps(NamedTuple):
    """For each uplink, the way from the frame heard before it. All [devices, uplinks]."""

    fresh: NDArray[np.bool_]  # neither padding nor a repeat
    seconds: NDArray[np.float64]
    frames: NDArray[np.float64]  # sent in that time; 0 if unknown, as across a reset
    counted: NDArray[np.bool_]  # the counter gave `frames`


def steps_of(uplinks: Uplinks, joined_at: NDArray[np.float64] | None = None) -> Steps:
    """`uplinks` is [devices, uplinks]; `joined_at` [devices] is each one's latest join."""
    time, fcnt = uplinks["time"].copy(), uplinks["fcnt"].copy()
    fresh = time == time
    for back in (1, 2, 3):
        # A device that restarts for every frame sends its lowest counters again and again.
        repeat = (fcnt[:, back:] == fcnt[:, :-back]) & (fcnt[:, back:] > back)
        if repeat.any():
            fresh[:, back:] &= ~(repeat & (time[:, back:] - time[:, :-back] < _REPEAT_S))
    places = np.arange(time.size).reshape(time.shape)
    before = np.empty_like(places)
    before[:, 0] = places[:, 0]
    before[:, 1:] = np.maximum.accumulate(np.where(fresh, places, places[:, :1]), axis=1)[:, :-1]
    time_before = time.take(before)
    seconds, frames = time - time_before, fcnt - fcnt.take(before)
    counted = frames > 0
    usable = fresh & (seconds == seconds) & ~((frames < 0) | (frames > _MOST_LOST))
    usable[:, 0] = False
    if joined_at is not None:
        usable &= (time_before >= joined_at[:, None]) | (time < joined_at[:, None])
    # A counter that leaps faster than the device ever sends was restored, and nothing was lost.
    if (leaps := frames > _MOST_PLACES).any():
        shortest_s = np.fmin.reduce(np.where(frames == 1, seconds, np.nan), axis=1, keepdims=True)
        usable &= ~(leaps & (seconds < 0.5 * shortest_s * frames))
    return Steps(fresh, seconds, np.where(counted, frames, 1) * usable, counted & usable)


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

    def __getitem__(self, rows: Any) -> "Gaps":
        return Gaps(
            self.log_ratio[rows], self.kind[rows], self.quartiles[rows], self.median_s[rows]
        )


def enough(steps: Steps) -> NDArray[np.bool_]:
    """Whether each device has shown enough to be predicted."""
    result: NDArray[np.bool_] = (steps.frames > 0).sum(axis=1) >= MIN_GAPS
    return result
