"""Scores the service's answers against the slots that came after them."""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadgen.rach.sources import Source, Tick
from models.rach.data.congestion import congested, window_sums
from models.rach.evaluation.forecasters import persistence_flag
from models.rach.evaluation.scoring import f1
from models.reports.results import ResultTable

SCORED_CELLS = 100  # the first of the run; reading every forecast would slow the generator


class Scorecard:
    """An MSE is over the part of the horizon that one update covers."""

    def __init__(self, source: Source, horizon_slots: int) -> None:
        self._preambles = source.preambles[:SCORED_CELLS]
        self.cells = len(self._preambles)
        self._series = ("succeeded", "collided") if source.split_known else ("occupied",)
        self._horizon, self._slots = horizon_slots, source.update_slots
        self._spans = [
            (s, min(s + self._slots, horizon_slots)) for s in range(0, horizon_slots, self._slots)
        ]
        # Newest first: each tick's next slots, forecast (NaN if it never came) and mean counts.
        self._made: deque[tuple[NDArray[Any], ...]] = deque(maxlen=len(self._spans))
        self._sums = np.zeros((2, len(self._spans)))
        self._scored = np.zeros(len(self._spans))
        self._occupied: list[NDArray[Any]] = []
        self._flags: list[NDArray[np.float16]] = []  # the service's, then persistence's

    def begin_tick(self, tick: Tick) -> None:
        starts, counts = (
            tick.start_slots[: self.cells],
            tick.counts[: self.cells, : len(self._series)],
        )
        for age, (next_slots, forecast, level) in enumerate(self._made):
            first, end = self._spans[age]
            rows = ~np.isnan(forecast[:, 0, 0]) & (starts == next_slots + first)
            for method, predicted in enumerate([forecast[rows, :, first:end], level[rows]]):
                errors = np.square(predicted - counts[rows, :, : end - first])
                self._sums[method, age] += errors.mean(axis=(1, 2)).sum()
            self._scored[age] += rows.sum()
        blank = np.full((self.cells, len(self._series), self._horizon), np.nan, np.float32)
        self._made.appendleft((starts + self._slots, blank, counts.mean(axis=2, keepdims=True)))
        self._occupied.append(counts.sum(axis=1, dtype=counts.dtype))
        naive = persistence_flag(self._occupied[-1], self._preambles)
        self._flags.append(np.array([np.full(self.cells, np.nan), naive], np.float16))

    def note(self, cell: int, answer: dict[str, Any]) -> None:
        for index, name in enumerate(self._series):
            values = answer["forecast"][name]
            packed = isinstance(values, bytes)
            self._made[0][1][cell, index] = np.frombuffer(values, "<f4") if packed else values
        self._flags[-1][0, cell] = answer["congestion"]["flag"]

    def table(self) -> ResultTable:
        rows: list[dict[str, Any]] = [{"method": "service"}, {"method": "persistence"}]
        for row, sums in zip(rows, self._sums, strict=True):
            for (_, end), total, count in zip(self._spans, sums, self._scored, strict=True):
                row[f"mse_{end}"] = total / count if count else np.nan
        if self._occupied:
            occupied = np.concatenate(self._occupied, axis=1)
            now = np.arange(self._slots, occupied.shape[1] - self._horizon + 1, self._slots)
            ahead = window_sums(congested(occupied, self._preambles), 0, self._horizon - 1)[:, now]
            flags = np.stack(self._flags, axis=2)[..., : len(now)]
            answered = ~np.isnan(flags[0])
            for row, flagged in zip(rows, flags, strict=True):
                row[f"f1_{self._horizon}"] = f1(flagged[answered] == 1, ahead[answered] > 0)
        title = f"Forecasts of {self.cells} cells against what then happened, by horizon in slots"
        return ResultTable("accuracy", title, rows)
