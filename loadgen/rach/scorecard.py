"""Scores the service's answers against the slots that came after them."""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.rach.congestion import congested, window_sums
from models.rach.scoring import f1, segment_mse
from models.rach.streams import UPDATE_SLOTS
from models.report import Table

SCORED_CELLS = 100  # the first of the run; reading every forecast would slow the generator


class Scorecard:
    def __init__(self, preambles: NDArray[np.int64], horizon_slots: int) -> None:
        self._preambles = preambles[:SCORED_CELLS]
        self.cells = len(self._preambles)
        self._horizon = horizon_slots
        segments = horizon_slots // UPDATE_SLOTS
        # Newest first: each tick's forecast (NaN if it never came) and mean counts.
        self._made: deque[tuple[NDArray[np.float32], NDArray[np.float32]]] = deque(maxlen=segments)
        self._sums = np.zeros((2, segments))
        self._scored = np.zeros(segments)
        self._occupied: list[NDArray[np.uint8]] = []
        self._flags: list[NDArray[np.float16]] = []

    def begin_tick(self, counts: NDArray[np.uint8]) -> None:
        """`counts` [cells, 2, UPDATE_SLOTS] are about to be sent."""
        counts = counts[: self.cells]
        for age, (forecast, level) in enumerate(self._made):
            rows = ~np.isnan(forecast[:, 0, 0])
            if rows.any():
                segment = forecast[rows, :, age * UPDATE_SLOTS : (age + 1) * UPDATE_SLOTS]
                for method, predicted in enumerate([segment, level[rows]]):
                    self._sums[method, age] += (
                        segment_mse(predicted, counts[rows]).mean() * rows.sum()
                    )
                self._scored[age] += rows.sum()
        blank = np.full((self.cells, 2, self._horizon), np.nan, np.float32)
        self._made.appendleft((blank, counts.mean(axis=2, keepdims=True, dtype=np.float32)))
        self._occupied.append(counts.sum(axis=1, dtype=np.uint8))
        self._flags.append(np.full(self.cells, np.nan, np.float16))

    def note(self, cell: int, answer: dict[str, Any]) -> None:
        for index, name in enumerate(("succeeded", "collided")):
            values = answer["forecast"][name]
            packed = isinstance(values, bytes)
            self._made[0][0][cell, index] = np.frombuffer(values, "<f4") if packed else values
        self._flags[-1][cell] = answer["congestion"]["flag"]

    def table(self) -> Table:
        rows: list[dict[str, Any]] = [{"method": "service"}, {"method": "persistence"}]
        for row, sums in zip(rows, self._sums, strict=True):
            for age, (total, count) in enumerate(zip(sums, self._scored, strict=True)):
                row[f"mse_{(age + 1) * UPDATE_SLOTS}"] = total / count if count else np.nan
        if self._occupied:
            occupied = np.concatenate(self._occupied, axis=1)
            now = np.arange(UPDATE_SLOTS, occupied.shape[1] - self._horizon + 1, UPDATE_SLOTS)
            ahead = window_sums(congested(occupied, self._preambles), 0, self._horizon - 1)[:, now]
            flags = np.stack(self._flags, axis=1)[:, : len(now)]
            naive = window_sums(occupied, 49, 0)[:, now - 1] > 0.55 * 50 * self._preambles[:, None]
            answered = ~np.isnan(flags)
            for row, flagged in zip(rows, (flags == 1, naive), strict=True):
                row[f"f1_{self._horizon}"] = f1(flagged[answered], ahead[answered] > 0)
        title = f"Forecasts of {self.cells} cells against what then happened, by horizon in slots"
        return Table("accuracy", title, rows)
