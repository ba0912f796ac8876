"""What really happened in the traces, and which forecasts can be scored against it."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError
from models.rach import layout
from models.rach.data import congestion
from models.rach.data.congestion import window_sums
from models.rach.data.traces import Trace
from models.rach.evaluation.timeline import Rows, Timeline, starts_of
from models.rach.layout import MAX_HORIZON_SLOTS

FLAG_HORIZONS = (200, 400)  # the first is the service's default
SEGMENT_SLOTS = 100
_HISTORY_STEPS = 60
_SHORT_HISTORY_SLOTS = 6000
_NEAR_STEPS = 4
# With ten tries each, a quarter of attempts getting through drops one device for 17 served.
_ATTEMPTS_A_DROP = 50

Source = Literal["counts", "dropped", "attempts"]
_SOURCES: tuple[Source, ...] = ("counts", "dropped", "attempts")  # the weakest first


def _step_slots(trace: Trace) -> int:
    return int(layout.step_slots(trace.settings.slot_ms))


def history_updates(trace: Trace) -> int:
    """Seen before a forecast is scored: 60 steps, which is 30 s unless slots are longer than one.

    Where that would take over half of the trace, 6,000 slots will do.
    """
    slots, each = _HISTORY_STEPS * _step_slots(trace), trace.settings.update_slots
    if 2 * slots > len(trace) * each:
        slots = min(slots, _SHORT_HISTORY_SLOTS)
    return -(-slots // each)


def source_of(trace: Trace) -> Source:
    return _SOURCES[2 if trace.attempts is not None else trace.dropped is not None]


def congestion_of(trace: Trace) -> NDArray[np.bool_]:
    """Which of its values are congested, by the best that the trace knows."""
    cell = trace.settings
    if trace.attempts is not None:
        return congestion.congested(trace.attempts, _granted(trace), cell.slot_ms, cell.bin_slots)
    busy = congestion.estimated(
        trace.occupied, cell.preambles, cell.slot_ms, cell.grants, cell.bin_slots
    )
    if trace.dropped is None:
        return busy
    # A drop stands for attempts made in many slots, so both are spread out first.
    granted, dropped = (
        congestion.around(each.astype(float), cell.slot_ms * cell.bin_slots)
        for each in (_granted(trace), trace.dropped)
    )
    attempts = granted + _ATTEMPTS_A_DROP * dropped
    return busy | congestion.congested(attempts, granted, cell.slot_ms, cell.bin_slots)


def _granted(trace: Trace) -> NDArray[Any]:
    """As recorded; or else at most those that were seen, were alone, and had a grant."""
    if trace.granted is not None:
        return trace.granted
    cell, through = trace.settings, trace.occupied.astype(float)
    if trace.collided is not None:
        through -= trace.collided
    elif trace.attempts is not None:
        others = np.maximum(trace.attempts / cell.bin_slots - 1, 0)
        through = np.minimum(through, trace.attempts * (1 - 1 / cell.preambles) ** others)
    return np.asarray(np.fmin(through, cell.grants * cell.bin_slots))


def runs(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The start and end of each run of True in a row: [runs, 2]."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def savitzky_golay(values: NDArray[np.float32], window: int = 97) -> NDArray[np.float32]:
    """The paper's centred order-2 filter, along the last axis. It sees 48 slots ahead."""
    offsets = np.arange(window) - window // 2
    kernel = np.linalg.pinv(np.vander(offsets, 3))[-1]

    def smooth(row: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.convolve(np.pad(row, window // 2, "reflect"), kernel, "valid").astype(np.float32)

    return np.apply_along_axis(smooth, -1, values)


class Truth:
    """Arrays are [rows] of the timeline, and are about the forecast made as each row ends.

    `finer` are the same cells slot by slot, to be scored against where `traces` are coarsened.
    """

    def __init__(self, traces: Sequence[Trace], finer: Sequence[Trace] | None = None) -> None:
        if not (traces and all(map(len, traces))):
            raise InputError("nothing to score: a cell is shorter than one update")
        self.traces, self.timeline = traces, Timeline(traces)
        self.source = min(map(source_of, traces), key=_SOURCES.index)
        self.episodes: list[NDArray[np.intp]] = []  # each cell's [episodes, 2], in slots
        rows = self.timeline.rows
        self.watched = np.zeros(rows, bool)  # it follows enough history, so its flag counts
        self.scored = np.zeros(rows, bool)  # and a whole horizon follows it, with no gap
        self.calm = np.zeros(rows, bool)  # its last slot is not congested
        self.far = np.zeros(rows, bool)  # over four steps from any congestion
        self.congestion_ahead = np.zeros((rows, len(FLAG_HORIZONS)), bool)
        for cell, trace in enumerate(traces):
            self._label(trace, self.timeline.span(cell))
        if not self.scored.any():
            longest = max(traces, key=len)
            slots = history_updates(longest) * longest.settings.update_slots
            raise InputError(
                f"nothing to score: a forecast needs {slots:,} slots "
                f"({slots * longest.settings.slot_ms / 1000:,.0f} s) before it with no long gap, "
                f"and {MAX_HORIZON_SLOTS} after it with none"
            )

        self._targets = finer or traces
        self._bins = np.array([trace.settings.bin_slots for trace in self._targets])
        self._first_value = starts_of([len(trace.occupied) for trace in self._targets])
        self.series = np.s_[:2] if self._targets[0].split_known else np.s_[2:]  # those reported
        # Against bins, a finer forecast would only cost more.
        self.resolution_slots = int(np.gcd.reduce([SEGMENT_SLOTS, *self._bins]))

    def _label(self, trace: Trace, rows: slice) -> None:
        cell, step = trace.settings, _step_slots(trace)
        gaps, history = trace.gaps(), history_updates(trace)
        restarts = gaps > layout.warning_slots(MAX_HORIZON_SLOTS, cell.slot_ms)
        restarts[0] = True
        self.watched[rows] = window_sums(restarts, history - 2, 0) == 0 if history > 1 else True
        ahead = -(-MAX_HORIZON_SLOTS // cell.update_slots)
        broken = np.append(gaps[1:] > 0, True)
        self.scored[rows] = self.watched[rows] & (window_sums(broken, 0, ahead - 1) == 0)

        episodes = runs(congestion_of(trace)) * cell.bin_slots
        self.episodes.append(episodes)
        now = np.arange(1, len(trace) + 1) * cell.update_slots

        def congested_in(first: NDArray[np.int64], end: NDArray[np.int64]) -> NDArray[np.bool_]:
            return episodes[:, 0].searchsorted(end) > episodes[:, 1].searchsorted(first, "right")

        self.calm[rows] = ~congested_in(now - 1, now)
        self.far[rows] = ~congested_in(now - _NEAR_STEPS * step, now + _NEAR_STEPS * step)
        for index, horizon in enumerate(layout.warning_slots(FLAG_HORIZONS, cell.slot_ms)):
            self.congestion_ahead[rows, index] = congested_in(now, now + horizon)

    def forecasts(self) -> NDArray[np.int64]:
        """How many of each cell's are scored."""
        spans = map(self.timeline.span, range(len(self.traces)))
        return np.array([np.count_nonzero(self.scored[rows]) for rows in spans])

    def scored_s(self) -> NDArray[np.float64]:
        return np.asarray(self.forecasts() * [trace.settings.update_s for trace in self.traces])

    @cached_property
    def _means(self) -> NDArray[np.float32]:
        """The series reported, as counts a slot: [series, values]."""
        return np.concatenate([_reported(trace) for trace in self._targets], axis=1)

    @cached_property
    def _filtered(self) -> NDArray[np.float32]:
        if (self._bins > 1).all():
            return self._means
        pieces = zip(
            np.split(self._means, self._first_value[1:-1], axis=1), self._bins, strict=True
        )
        return np.concatenate([each if n > 1 else savitzky_golay(each) for each, n in pieces], 1)

    def counts(self, rows: Rows, offsets: NDArray[np.int64], filtered: bool = False) -> Any:
        """The series reported, in the slots at these offsets from the rows' ends:
        [rows, series, offsets]. A slot of a bin has the bin's mean."""
        cells = self.timeline.cells(rows)
        slots = self.timeline.slots_so_far(rows, cells)[:, None] + offsets
        if self._bins.max() > 1:
            slots //= self._bins[cells, None]
        values = self._filtered if filtered else self._means
        return values.take(self._first_value[cells, None] + slots, 1, mode="clip").swapaxes(0, 1)

    def noise_floor(self) -> float:
        """The MSE that slot noise alone would cause, from slots too close for the rate to move.

        They are ten apart, because a collision and its retries tie nearer ones together.
        """
        if self._bins.max() > 1:
            return math.nan
        [rows] = self.scored.nonzero()
        counts = self.counts(rows[:: len(rows) // 20_000 + 1], np.arange(SEGMENT_SLOTS + 10))
        return float(np.square(counts[..., 10:] - counts[..., :-10]).mean() / 2)


def _reported(trace: Trace) -> NDArray[np.float32]:
    seen, collided = trace.occupied, trace.collided
    series = np.array([seen] if collided is None else [seen - collided, collided], np.float32)
    return series / np.float32(trace.settings.bin_slots)
