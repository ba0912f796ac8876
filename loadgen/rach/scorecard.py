"""Scores the service's answers against the slots that came after them."""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadgen.rach.sources import Source, Tick
from models.rach.data.congestion import estimated, window_sums
from models.rach.evaluation.forecasters import persistence_flag
from models.rach.evaluation.scoring import f1
from models.rach.layout import warning_slots
from models.reports.results import ResultTable

SCORED_CELLS = 100  # the first of the run; reading every forecast would slow the generator
_REPORTED_EVERY_SLOTS = 100


class Scorecard:
    """An MSE is over the part of the horizon that one update covers."""

    def __init__(self, source: Source, horizon_slots: int) -> None:
        self._settings, self._series = source.settings[:SCORED_CELLS], source.series
        self.cells = len(self._settings)
        self._preambles = np.array([cell.preambles for cell in self._settings])
        self._horizon, self._slots = horizon_slots, source.update_slots
        # By how many ticks ago a forecast was made: the slots of it that this tick covers.
        ends = range(_REPORTED_EVERY_SLOTS, horizon_slots + 1, _REPORTED_EVERY_SLOTS)
        self._spans = {
            age: (age * self._slots, min((age + 1) * self._slots, horizon_slots))
            for age in ((end - 1) // self._slots for end in ends)
        }
        # Newest first: each tick's next slots, forecast (NaN if it never came) and mean counts.
        self._made: deque[tuple[NDArray[Any], ...]] = deque(maxlen=max(self._spans) + 1)
        self._sums = np.zeros((2, len(self._spans)))
        self._scored = np.zeros(len(self._spans))
        self._occupied: list[NDArray[Any]] = []
        self._flags: list[NDArray[np.float16]] = []  # the service's, then persistence's

    def begin_tick(self, tick: Tick) -> None:
        starts, counts = tick.start_slots[: self.cells], tick.counts[: self.cells]
        if (bin_slots := self._settings[0].bin_slots) > 1:
            counts = (counts / bin_slots).repeat(bin_slots, axis=2)
        for column, (age, (first, end)) in enumerate(self._spans.items()):
            if age >= len(self._made):
                break
            next_slots, forecast, level = self._made[age]
            rows = ~np.isnan(forecast[:, 0, 0]) & (starts == next_slots + first)
            came = counts[rows, :, : end - first]
            for method, predicted in enumerate([forecast[rows, :, first:end], level[rows]]):
                errors = np.square(predicted - came)
                self._sums[method, column] += errors.mean(axis=(1, 2)).sum()
            self._scored[column] += rows.sum()
        blank = np.full((self.cells, len(self._series), self._horizon), np.nan, np.float32)
        self._made.appendleft((starts + self._slots, blank, counts.mean(axis=2, keepdims=True)))
        self._occupied.append(counts.sum(axis=1, dtype=counts.dtype))
        naive = persistence_flag(self._occupied[-1], self._preambles)
        self._flags.append(np.array([np.full(self.cells, np.nan), naive], np.float16))

    def note(self, cell: int, forecast: dict[str, Any], flag: bool) -> None:
        for index, name in enumerate(self._series):
            values = forecast[name]
            packed = isinstance(values, bytes)
            self._made[0][1][cell, index] = np.frombuffer(values, "<f4") if packed else values
        self._flags[-1][0, cell] = flag

    def note_columns(self, cells: range, forecast: dict[str, bytes], flags: list[Any]) -> None:
        rows, scored = slice(cells.start, cells.stop), self.cells - cells.start
        for index, name in enumerate(self._series):
            values = np.frombuffer(forecast[name], "<f4").reshape(len(cells), -1)
            self._made[0][1][rows, index] = values[:scored]
        self._flags[-1][0, rows] = flags[:scored]

    def _congestion_ahead(self, now: NDArray[np.int64]) -> NDArray[np.bool_]:
        """[cells, now], as far as the counts show it."""
        ahead = []
        for cell, occupied in zip(self._settings, np.hstack(self._occupied), strict=True):
            congested = estimated(occupied, cell.preambles, cell.slot_ms, cell.grants)
            ahead.append(window_sums(congested, 0, warning_slots(self._horizon, cell.slot_ms) - 1))
        return np.array(ahead)[:, now] > 0

    def table(self) -> ResultTable:
        rows: list[dict[str, Any]] = [{"method": "service"}, {"method": "persistence"}]
        for row, sums in zip(rows, self._sums, strict=True):
            for (_, end), total, count in zip(
                self._spans.values(), sums, self._scored, strict=True
            ):
                row[f"mse_{end}"] = total / count if count else np.nan
        if self._occupied:
            slots = len(self._occupied) * self._slots
            ahead = self._congestion_ahead(
                np.arange(self._slots, slots - self._horizon + 1, self._slots)
            )
            flags = np.stack(self._flags, axis=2)[..., : ahead.shape[1]]
            answered = ~np.isnan(flags[0])
            for row, flagged in zip(rows, flags, strict=True):
                row[f"f1_{self._horizon}"] = f1(flagged[answered] == 1, ahead[answered])
        title = f"Forecasts of {self.cells} cells against what then happened, by horizon in slots"
        return ResultTable("accuracy", title, rows)
