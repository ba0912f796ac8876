"""One update of many cells, from what they keep and their fresh slots to all that they are told.

The service, the backtests and the closed-loop studies all come through here.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.rach import advice, layout
from models.rach import tracking as watch
from models.rach.advice import Levers
from models.rach.expectation import Expectation
from models.rach.forecast import Forecast
from models.rach.predictor import FreshSlots, Predictor
from models.rach.timetable import RECURRING
from models.rach.tracking import TRACKING

__all__ = ["Kept", "Levers", "Outlook", "advance", "blank", "read"]

_LONGEST_PIECE_S = 1.0  # a longer update is cut up, so that the timetable sees its bursts
_MOST_PIECES = 300


class Kept(NamedTuple):
    """Under new weights a cell keeps all but its memory and `seen_slots`."""

    memory: NDArray[np.float32]  # [cells, Predictor.state_floats]
    tracking: NDArray[np.void]  # [cells] of TRACKING
    timetables: Sequence[bytes]  # empty for a cell that has had no burst


class Outlook(NamedTuple):
    forecast: Forecast  # with the expected bursts in it
    recurring: NDArray[np.void]  # [cells] of RECURRING; `seen` is 0 where none is expected
    pass_probability: NDArray[np.float64]  # [cells]; these two are NaN where not asked for
    backoff_ms: NDArray[np.float64]


def blank(predictor: Predictor, cells: int) -> Kept:
    return Kept(predictor.blank(cells), np.zeros(cells, TRACKING), [b""] * cells)


def advance(
    predictor: Predictor,
    kept: Kept,
    fresh: FreshSlots,
    gap_slots: NDArray[np.int64] | None = None,
    reset: NDArray[np.bool_] | None = None,
    levers: Levers | None = None,
) -> tuple[Kept, Outlook]:
    """Take in at least one fresh slot for each cell. Nothing that is passed in is changed.

    `gap_slots` are missing before the fresh ones: past what the network can bridge, its memory
    starts afresh, while the timetable's clock moves on. `reset` forgets both.
    """
    memory, tracking, timetables = kept.memory, kept.tracking.copy(), kept.timetables
    conditions = fresh.conditions
    slot_s = conditions[:, layout.SLOT_MS] / 1000
    if gap_slots is not None and np.count_nonzero(gap_slots):
        lost = gap_slots > predictor.bridged_gap_slots(conditions[:, layout.SLOT_MS])
        memory = np.where(lost[:, None], np.float32(0), memory)
        tracking["seen_slots"][lost] = 0
        timetables = _with(timetables, watch.skip(tracking, timetables, gap_slots * slot_s))
    if reset is not None and np.count_nonzero(reset):
        memory = np.where(reset[:, None], np.float32(0), memory)
        advice.forget(tracking, reset, conditions)
        timetables = _with(timetables, dict.fromkeys(reset.nonzero()[0].tolist(), b""))

    elapsed_s = last_s = fresh.slots * slot_s
    if np.count_nonzero(elapsed_s > _LONGEST_PIECE_S):
        memory, timetables = memory.copy(), list(timetables)
        *earlier, (_, fresh) = _pieces(fresh)
        for rows, piece in earlier:
            part = Kept(memory[rows], tracking[rows], [timetables[row] for row in rows.tolist()])
            part, _, _ = _observe(predictor, part, piece, piece.slots * slot_s[rows])
            memory[rows], tracking[rows] = part.memory, part.tracking
            for row, timetable in zip(rows.tolist(), part.timetables, strict=True):
                timetables[row] = timetable
        last_s = fresh.slots * slot_s
    kept, forecast, expected = _observe(
        predictor, Kept(memory, tracking, timetables), fresh, last_s
    )
    if levers:
        advice.advise(tracking, forecast, expected, conditions, levers, elapsed_s)
        advised = advice.last(tracking)
    else:
        advised = advice.withdraw(tracking)
    return kept, Outlook(*_foresee(forecast, expected, conditions), *advised)


def read(predictor: Predictor, kept: Kept, conditions: NDArray[np.float64]) -> Outlook:
    """What the last `advance` gave."""
    forecast = predictor.forecast(kept.memory, conditions)
    expected = _expected(kept.tracking, kept.timetables)
    return Outlook(*_foresee(forecast, expected, conditions), *advice.last(kept.tracking))


def _observe(
    predictor: Predictor, kept: Kept, fresh: FreshSlots, elapsed_s: NDArray[np.float64]
) -> tuple[Kept, Forecast, Expectation | None]:
    """Changes `kept.tracking` in place."""
    tracking, timetables = kept.tracking, kept.timetables
    memory, forecast = predictor.update(kept.memory, fresh)
    tracking["seen_slots"] = np.minimum(tracking["seen_slots"] + fresh.slots, watch.MOST_SEEN_SLOTS)
    watch.follow_load(tracking, forecast.arrivals, elapsed_s)
    expected = _expected(tracking, timetables)
    watch_s = expected.watch_s(elapsed_s) if expected else None
    changed, reviewed = watch.record(
        tracking, timetables, forecast, fresh.conditions, elapsed_s, watch_s
    )
    timetables = _with(timetables, changed)
    if reviewed:
        expected = _expected(tracking, timetables)
    return Kept(memory, tracking, timetables), forecast, expected


def _expected(tracking: NDArray[np.void], timetables: Sequence[bytes]) -> Expectation | None:
    return Expectation(tracking, timetables) if np.count_nonzero(tracking["entries"]) else None


def _foresee(
    forecast: Forecast, expected: Expectation | None, conditions: NDArray[np.float64]
) -> tuple[Forecast, NDArray[np.void]]:
    if not expected:
        return forecast, np.zeros(len(conditions), RECURRING)
    present = watch.samples_of(forecast, conditions)
    blended = expected.blend(forecast, present, conditions[:, layout.SLOT_MS])
    return blended, expected.recurring(forecast.arrivals)


def _with(timetables: Sequence[bytes], changed: dict[int, bytes]) -> Sequence[bytes]:
    if not changed:
        return timetables
    timetables = list(timetables)
    for row, timetable in changed.items():
        timetables[row] = timetable
    return timetables


def _pieces(fresh: FreshSlots) -> Iterator[tuple[NDArray[np.intp], FreshSlots]]:
    """Rows and their slots, about a step of whole bins at a time. The last piece has every row."""
    bin_slots = fresh.conditions[:, layout.BIN_SLOTS].astype(np.int64)
    slot_ms = fresh.conditions[:, layout.SLOT_MS]
    values = -(-np.maximum(layout.step_slots(slot_ms), fresh.slots / _MOST_PIECES) // bin_slots)
    values = values.astype(np.int64)
    whole = fresh.slots * slot_ms / 1000 <= _LONGEST_PIECE_S
    size = np.where(whole, fresh.slots, values * bin_slots)
    for later in reversed(range(int((-(-fresh.slots // size)).max()))):
        [rows] = (fresh.slots > later * size).nonzero()
        slots = np.minimum(fresh.slots - later * size, size)[rows]
        lengths = -(-slots // bin_slots[rows])
        ends = lengths.cumsum()
        index = ((fresh.ends - later * values)[rows] - ends).repeat(lengths) + np.arange(ends[-1])
        yield rows, FreshSlots(fresh.counts.take(index, 1), ends, slots, fresh.conditions[rows])
