"""Many cells' updates as one run of rows, cell after cell, for work on many at once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.rach import layout
from models.rach.data.traces import Trace
from models.rach.predictor import FreshSlots

Rows = NDArray[np.int64]


def starts_of(lengths: Sequence[int] | NDArray[np.int64]) -> NDArray[np.int64]:
    """Where each piece starts when they lie end to end, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)])


class Timeline:
    """A row is one update of one cell. Arrays are [cells] unless they say otherwise."""

    def __init__(self, traces: Sequence[Trace]) -> None:
        self.traces, self.split_known = traces, traces[0].split_known
        self.first_row = starts_of([len(trace) for trace in traces])  # [cells + 1]
        self.rows = int(self.first_row[-1])
        self.update_slots = np.array([trace.settings.update_slots for trace in traces])
        self.bin_slots = np.array([trace.settings.bin_slots for trace in traces])
        self._first_value = starts_of([len(trace.occupied) for trace in traces])
        kind = np.result_type(*{trace.occupied.dtype for trace in traces})
        self._counts: NDArray[Any] = np.zeros((2, self._first_value[-1]), kind)
        for trace, first in zip(traces, self._first_value, strict=False):
            for series, values in zip(self._counts, (trace.occupied, trace.collided), strict=True):
                if values is not None:
                    series[first : first + len(values)] = values
        self.conditions = np.array([np.atleast_2d(trace[:1].conditions())[0] for trace in traces])
        self._levers: NDArray[np.float32] | None = None  # [rows, 3]
        if any(trace.levers is not None for trace in traces):
            shaped = (np.broadcast_to(t.conditions(), (len(t), layout.CONDITIONS)) for t in traces)
            levers = [each[:, layout.PASS_PROBABILITY :] for each in shaped]
            self._levers = np.concatenate(levers, dtype=np.float32)

    def span(self, cell: int) -> slice:
        """A cell's rows."""
        return slice(self.first_row[cell], self.first_row[cell + 1])

    def cells(self, rows: Rows) -> NDArray[np.int64]:
        return self.first_row.searchsorted(rows, "right") - 1

    def slots_so_far(self, rows: Rows, cells: NDArray[np.int64]) -> NDArray[np.int64]:
        """Of each row's cell, to the row's end, with gaps left out."""
        return np.asarray((rows - self.first_row[cells] + 1) * self.update_slots[cells])

    def ticks(self) -> Iterator[Rows]:
        """Every cell's first row, then its second, and so on. The longest cells come first, so
        those that have ended are always the last."""
        updates = np.diff(self.first_row)
        order = np.argsort(-updates, kind="stable")
        first, running = self.first_row[order], len(order)
        for tick in range(updates.max()):
            while updates[order[running - 1]] <= tick:
                running -= 1
            yield first[:running] + tick

    def fresh(self, rows: Rows, slots: NDArray[np.int64] | None = None) -> FreshSlots:
        """The rows as the predictor takes them, or the last `slots` [cells] up to their ends."""
        cells = self.cells(rows)
        so_far, bins = self.slots_so_far(rows, cells), self.bin_slots[cells]
        wanted = np.minimum((self.update_slots if slots is None else slots)[cells], so_far)
        lengths = -(-wanted // bins)
        ends = lengths.cumsum()
        values = (self._first_value[cells] + so_far // bins - ends).repeat(lengths)
        conditions = self.conditions[cells]
        if self._levers is not None:
            conditions[:, layout.PASS_PROBABILITY :] = self._levers[rows]
        counts = self._counts.take(values + np.arange(ends[-1]), axis=1)
        return FreshSlots(counts, ends, wanted, conditions)
