"""The network's knots, read out as counts, intervals and congestion at any horizon."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from models.rach import intervals
from models.rach.inputs import SLOTTED, Steps
from models.rach.knots import to_values
from models.rach.layout import MAX_HORIZON_SLOTS, warning_slots

SERIES = ("succeeded", "collided", "occupied")
FLAG_PROBABILITY = 0.5


@dataclass(frozen=True, slots=True)
class Forecast:
    steps: Steps
    preambles: NDArray[np.int64]  # [cells]
    slot_ms: NDArray[np.float64]  # [cells]
    step_slots: NDArray[np.int64]  # [cells]
    shares: NDArray[np.float32]  # [cells, SERIES, KNOTS]
    congested_by: NDArray[np.float32]  # [cells, KNOTS]: probability of congestion up to the knot
    correlation: NDArray[np.float32]  # [cells, SERIES, KNOTS]: beta-binomial overdispersion
    # [cells, DEMAND_QUANTILES, DEMAND_WINDOWS] of log(demand / capacity + 0.5). Demand counts the
    # devices that meet the barring check, those back from being barred included.
    log_demand: NDArray[np.float32]
    arrivals: NDArray[np.float32]  # [cells]: new devices over the last step, of capacity

    def of(self, rows: Any) -> "Forecast":
        return Forecast(self.steps, *(getattr(self, field.name)[rows] for field in _BY_CELL))

    @staticmethod
    def join(parts: Sequence["Forecast"]) -> "Forecast":
        columns = ([getattr(part, field.name) for part in parts] for field in _BY_CELL)
        return Forecast(parts[0].steps, *(np.concatenate(column) for column in columns))

    @property
    def step_s(self) -> NDArray[np.float64]:
        """The length of each cell's windows of demand."""
        return self.steps.window_s(self.slot_ms)

    def knot_slots(self) -> NDArray[np.float64]:
        """How far ahead each knot lies: [cells, KNOTS]."""
        return np.asarray(self.step_slots[:, None] * self.steps.knots.steps)

    def _values(
        self, knots: NDArray[np.float32], horizon_slots: int, resolution_slots: int
    ) -> NDArray[np.float32]:
        """From [cells, series, leading knots] to [cells, series, values]."""
        shape = horizon_slots, resolution_slots
        lengths = set(self.step_slots.tolist())
        if len(lengths) == 1:
            return _read(knots, to_values(self.steps.knots, *lengths, *shape))
        values = np.empty((*knots.shape[:2], -(-horizon_slots // resolution_slots)), np.float32)
        for step_slots in lengths:
            rows = self.step_slots == step_slots
            values[rows] = _read(knots[rows], to_values(self.steps.knots, step_slots, *shape))
        return values

    def thousandths(
        self, horizon_slots: int, resolution_slots: int = 1, series: int = len(SERIES)
    ) -> NDArray[np.float32]:
        """Expected counts of the first `series`, in whole thousandths: [cells, series, values]."""
        # Two short, so that the rounded series still sum to at most the preambles.
        full = self.preambles.astype(np.float32) * 1000 - 2
        knots = self.shares[:, :series] * full[:, None, None]
        counts = self._values(knots, horizon_slots, resolution_slots)
        return np.rint(counts, out=counts)

    def counts(
        self, horizon_slots: int, resolution_slots: int = 1, series: int = len(SERIES)
    ) -> NDArray[np.float32]:
        return self.thousandths(horizon_slots, resolution_slots, series) / np.float32(1000)

    def warning_slots(self, horizon_slots: ArrayLike) -> NDArray[np.int64]:
        """The part of one horizon, or of each cell's, that a probability covers: [cells]."""
        return np.asarray(warning_slots(horizon_slots, self.slot_ms))

    def probability(self, horizon_slots: ArrayLike) -> NDArray[np.float64]:
        """Of a congested slot within `warning_slots`, to six decimals: [cells]."""
        weights = self.steps.knots.up_to(self.warning_slots(horizon_slots), self.step_slots)
        return np.asarray(np.rint(np.vecdot(self.congested_by, weights) * 1e6) / 1e6)

    def starts_in_slots(self, flagged: Any) -> list[int]:
        """For each of these cells, the slot by which congestion is more likely than not."""
        step_slots, congested_by = self.step_slots[flagged], self.congested_by[flagged]
        slots = np.zeros(len(step_slots), np.int64)
        for length in set(step_slots.tolist()):
            rows = step_slots == length
            weights = self.steps.knots.up_to(np.arange(1, MAX_HORIZON_SLOTS + 1), length)
            slots[rows] = (congested_by[rows] @ weights.T >= FLAG_PROBABILITY - 1e-6).argmax(axis=1)
        return list(slots.tolist())

    def interval(
        self,
        coverage: float,
        horizon_slots: int,
        resolution_slots: int = 1,
        series: int = len(SERIES),
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Lower and upper bounds of the raw counts, each shaped like `counts`.

        A slot's count is beta-binomial: preambles are used independently, at an uncertain rate.
        For a mean over several slots the bounds close in as its standard deviation does.
        """
        shape = horizon_slots, resolution_slots
        knots = len(to_values(self.steps.knots, int(self.step_slots.min()), *shape))
        correlation = self.correlation[:, :series, :knots]
        preambles = self.preambles[:, None, None]
        # Released folders keep the very bounds that they gave; the table is sometimes a count off.
        find = intervals.exact_bounds if self.steps is SLOTTED else intervals.bounds
        bounds = find(coverage, preambles, self.shares[:, :series, :knots], correlation)
        lower, upper = (self._values(bound, *shape) for bound in bounds)
        mean = self.counts(*shape, series)
        if resolution_slots == 1:
            lower, upper = lower.round(), upper.round()
        else:
            starts = np.arange(0, horizon_slots, resolution_slots, dtype=np.float32)
            slots = np.minimum(horizon_slots - starts, resolution_slots)
            correlation = self._values(correlation, *shape)
            of_rate = correlation * preambles.astype(np.float32)
            shrink = np.sqrt((of_rate + (1 - correlation) / slots) / (of_rate + 1 - correlation))
            lower, upper = ((mean + (bound - mean) * shrink).round(3) for bound in (lower, upper))
        return np.minimum(lower, mean), np.maximum(upper, mean)


_BY_CELL = fields(Forecast)[1:]


def _read(knots: NDArray[np.float32], matrix: NDArray[np.float32]) -> NDArray[np.float32]:
    flat = knots.reshape(-1, knots.shape[2])[:, : len(matrix)]
    return (flat @ matrix).reshape(*knots.shape[:2], -1)
