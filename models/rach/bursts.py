"""Bursts: finding them in a recording of a cell, and finding a period among them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_PERIOD_S, MAX_PERIOD_S = 18, 25 * 3600

# What is recorded of a cell around a burst. LOAD is new devices, as a share of capacity.
LOAD, SUCCEEDED, COLLIDED, CONGESTED, PASSED, BACKED_OFF = range(6)
CHANNELS = 6
SAMPLE = np.dtype([("at_s", "<f8"), ("values", "<f2", CHANNELS)])
BURST = np.dtype([("start_s", "<f8"), ("size", "<f2")])

HYSTERESIS = 0.15  # a burst ends this far below the load at which it began
_DIP_SAMPLES = 3.5  # a shorter dip is chance, which is large in a slow cell
_SIZE_RATIO = 2.5  # bursts within this factor may be the same devices'
_KEPT_NEWEST, _KEPT, _SEARCHED = 48, 96, 48

# A period is tried as a half to a sixth of the time since an earlier burst, at three jitters.
_TURNS = np.arange(2, 7)
_INNER_OF, _INNER = np.array([(turns, inner) for turns in _TURNS for inner in range(1, turns)]).T
_BY_TURNS = (_INNER_OF[:, None] == _TURNS).astype(float)
_JITTERS_S = np.array([0.6, 2.5, 10])[:, None, None]
_JITTER_ODDS = np.array([1, 0.1, 0.1])[:, None, None]  # most meters keep good time
_MISSED_SHARE = 0.1
_LEAST_ODDS = 150  # against chance; keeps false announcements under 1% of the time


class Burst(NamedTuple):
    start_s: float
    end_s: float
    size: float  # its devices, in seconds of capacity


class Period(NamedTuple):
    period_s: float
    last_start_s: float  # on the fitted line
    jitter_s: float
    seen: int
    turns: int


def threshold(usual_load: Any) -> Any:
    """The load at which a burst begins: near capacity, and well above what the cell carries."""
    return np.minimum(np.maximum(usual_load, 0.6), 0.9) + 0.25


def backed_off(backoff_ms: NDArray[np.float64]) -> NDArray[np.float64]:
    """A backoff as it is recorded: 0 for 20 ms, less or none told, and about 1 for a second."""
    return np.asarray(np.log(np.fmax(backoff_ms, 20) / 20) / 4)


def backoff_s(recorded: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(0.02 * np.exp(4 * recorded))


def found_in(times: list[float], loads: list[float], level: float) -> list[Burst]:
    """Each run of loads that rises above `level` and comes down again."""
    found: list[Burst] = []
    start_s, size = None, 0.0
    # The sample before a surprise was not recorded, so the crossing is put halfway to it.
    before_s, before = 2 * times[0] - times[min(1, len(times) - 1)], 2 * level - loads[0]
    for at_s, load in zip(times, loads, strict=True):
        if start_s is None and load > level:
            start_s, size = at_s - (at_s - before_s) * (load - level) / (load - before), 0.0
            if found and at_s - found[-1].end_s < _DIP_SAMPLES * (at_s - before_s):
                start_s, _, size = found.pop()
        if start_s is not None:
            size += load * (at_s - before_s)
            if load < level - HYSTERESIS or at_s == times[-1]:
                found.append(Burst(start_s, at_s, min(size, 60_000)))
                start_s = None
        before_s, before = at_s, load
    return found


def alike(sizes: NDArray[np.floating], size: float) -> NDArray[np.bool_]:
    """A second of capacity is added, because a burst that barely counts has next to no size."""
    ratio = (sizes.astype(float) + 1) / (size + 1)
    return np.asarray((ratio < _SIZE_RATIO) & (ratio > 1 / _SIZE_RATIO))


def remember(
    history: NDArray[np.void], explained: NDArray[np.bool_], burst: Burst
) -> NDArray[np.void]:
    """The newest bursts and the largest older ones, so that small ones hide no daily one.

    Of the older ones, those go first that a timetable has `explained`.
    """
    kept = history["start_s"] > burst.start_s - _TURNS[-1] * MAX_PERIOD_S
    if len(history) >= _KEPT:
        kept[(history["size"] * ~explained)[:-_KEPT_NEWEST].argmin()] = False
    newest = np.array((burst.start_s, burst.size), BURST)
    return np.frombuffer(history[kept].tobytes() + newest.tobytes(), BURST)


def period_of(
    history: NDArray[np.void], explained: NDArray[np.bool_], burst: Burst
) -> Period | None:
    """The period that puts earlier bursts in step with this one, if chance would hardly do so."""
    similar = alike(history["size"], burst.size).nonzero()[0][: -_SEARCHED - 1 : -1]
    ago_s, own = burst.start_s - history["start_s"][similar], ~explained[similar]
    if np.count_nonzero(own) < 2:
        return None
    spans_s = ago_s[1:, None]
    between = np.arange(1, len(ago_s))[:, None]  # bursts inside each span
    expected_s = spans_s * (_INNER / _INNER_OF)
    nearest = np.searchsorted((ago_s[1:] + ago_s[:-1]) / 2, expected_s)
    errors = (ago_s[nearest] - expected_s) / _JITTERS_S  # [jitters, spans, inner turns]

    # Each inner turn's likelihood if the bursts recur, over that if they fall anywhere in the span.
    chance_per_s = np.maximum(between - (_INNER_OF - 2) / 2, 1) / spans_s
    density = np.exp(-np.minimum(errors**2, 100) / 2) / (_JITTERS_S * math.sqrt(2 * math.pi))
    odds = (1 - _MISSED_SHARE) * density / chance_per_s + _MISSED_SHARE
    # A burst that is in step for a known reason may fill a turn, but is little evidence.
    log_odds = np.log(np.where(own[nearest], odds, np.minimum(odds, 3))) @ _BY_TURNS
    # Every span is one more try, and a false period misleads for longer the more bursts it spans.
    tries = (between + 1) * math.log(MAX_PERIOD_S / MIN_PERIOD_S)
    log_odds -= np.log(tries * np.maximum(2 * between / _TURNS, 1) * _LEAST_ODDS / _JITTER_ODDS)
    periods_s = spans_s / _TURNS
    log_odds *= (periods_s >= np.maximum(MIN_PERIOD_S, 30 * _JITTERS_S)) & (
        periods_s <= MAX_PERIOD_S
    )
    log_odds *= ((np.abs(errors) < 3) & own[nearest]) @ _BY_TURNS + own[1:, None] >= 2
    if log_odds.max() <= 0:
        return None

    jitter, span, choice = np.unravel_index(log_odds.argmax(), log_odds.shape)
    turns = int(_TURNS[choice])
    came = (turns == _INNER_OF) & (np.abs(errors[jitter, span]) < 3)
    numbers = np.array([0, *_INNER[came], turns])
    times_s = np.array([0, *ago_s[nearest[span, came]], spans_s[span, 0]])
    period_s, offset_s = np.polyfit(numbers, times_s, 1)
    jitter_s = float(_JITTERS_S[jitter, 0, 0]) * 0.75
    return Period(period_s, burst.start_s - offset_s, jitter_s, len(numbers), turns + 1)
