"""The network's knots, read out as counts, intervals and congestion at any horizon."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.arrays import Numbers
from models.rach import intervals
from models.rach.inputs import SLOTTED, Steps
from models.rach.knots import to_probabilities, to_values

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

    def take(self, rows: Any) -> Forecast:
        return Forecast(self.steps, *(getattr(self, field.name)[rows] for field in _BY_CELL))

    @staticmethod
    def join(parts: Sequence[Forecast]) -> Forecast:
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
        """From [series, cells, leading knots] to [series, cells, values]."""
        shape = horizon_slots, resolution_slots
        lengths = set(self.step_slots.tolist())
        if len(lengths) == 1:
            return _read(knots, to_values(self.steps.knots, *lengths, *shape))
        values = np.empty((*knots.shape[:2], -(-horizon_slots // resolution_slots)), np.float32)
        for step_slots in lengths:
            rows = self.step_slots == step_slots
            values[:, rows] = _read(knots[:, rows], to_values(self.steps.knots, step_slots, *shape))
        return values

    def thousandths(
        self, horizon_slots: int, resolution_slots: int, series: int, coverage: float = np.nan
    ) -> NDArray[np.float32]:
        """Expected counts of the first `series`, in whole thousandths: [series, cells, values].

        With a `coverage`, the raw counts' lower and then upper bounds follow as more series.
        A slot's count is beta-binomial: preambles are used independently, at an uncertain rate.
        For a mean over several slots the bounds close in as its standard deviation does.
        """
        shape, preambles = (horizon_slots, resolution_slots), self.preambles[:, None]
        knots = len(to_values(self.steps.knots, min(self.step_slots.tolist(), default=1), *shape))
        shares = self.shares[:, :series, :knots].transpose(1, 0, 2).copy()
        # Two short, so that the rounded series still sum to at most the preambles.
        means = shares * (preambles * 1000 - 2).astype(np.float32)
        if not coverage > 0:
            values = self._values(means, *shape)
            return np.rint(values, out=values)

        correlation = self.correlation[:, :series, :knots].transpose(1, 0, 2).copy()
        # Released folders keep the very bounds that they gave; the table is sometimes a count off.
        find = intervals.exact_bounds if self.steps is SLOTTED else intervals.bounds
        bounds = find(coverage, preambles, shares, correlation)
        # A bound halfway between two counts goes up, or the batch would decide which way.
        up = 1e-3 * (resolution_slots == 1 and self.steps is not SLOTTED)
        values = self._values(np.concatenate([means, *(bound + up for bound in bounds)]), *shape)
        mean, ends = values[:series], values[series:]
        whole = values if resolution_slots == 1 else mean
        np.rint(whole, out=whole)
        ends *= 1000
        lower, upper = ends[:series], ends[series:]
        if resolution_slots > 1:
            starts = np.arange(0, horizon_slots, resolution_slots, dtype=np.float32)
            slots = np.minimum(horizon_slots - starts, resolution_slots)
            correlation = self._values(correlation, *shape)
            of_rate = correlation * preambles.astype(np.float32)
            shrink = np.sqrt((of_rate + (1 - correlation) / slots) / (of_rate + 1 - correlation))
            for bound in (lower, upper):
                np.rint(mean + (bound - mean) * shrink, out=bound)
        np.minimum(lower, mean, out=lower)
        np.maximum(upper, mean, out=upper)
        return values

    def counts(
        self, horizon_slots: int, resolution_slots: int = 1, series: int = len(SERIES)
    ) -> NDArray[np.float32]:
        """[cells, series, values]."""
        return _in_counts(self.thousandths(horizon_slots, resolution_slots, series))

    def interval(
        self, coverage: float, horizon_slots: int, resolution_slots: int = 1
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Lower and upper bounds of the raw counts, each shaped like `counts`."""
        values = self.thousandths(horizon_slots, resolution_slots, len(SERIES), coverage)
        _, lower, upper = np.split(_in_counts(values), 3, axis=1)
        return lower, upper

    def probability(self, horizon_slots: Numbers) -> NDArray[np.float64]:
        """Of a congested slot within `layout.warning_slots` of one horizon, or of each cell's."""
        return self.probability_by(self.steps.warning_weights(horizon_slots, self.slot_ms))

    def probability_by(self, warning_weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """[..., cells], to six decimals."""
        return np.asarray(np.rint(np.vecdot(self.congested_by, warning_weights) * 1e6) / 1e6)

    def starts_in_slots(self, flagged: list[int]) -> list[int]:
        """For each of these cells, the slot by which congestion is more likely than not."""
        likely, congested_by = FLAG_PROBABILITY - 1e-6, self.congested_by.take(flagged, axis=0)
        slots = np.zeros(len(flagged), np.int64)
        step_slots = self.step_slots.take(flagged) * (congested_by[:, 0] < likely)
        for length in set(step_slots.tolist()) - {0}:  # the others are congested already
            rows = step_slots == length
            by_slot = congested_by[rows] @ to_probabilities(self.steps.knots, length)
            slots[rows] = (by_slot >= likely).argmax(axis=1)
        return list(slots.tolist())


_BY_CELL = fields(Forecast)[1:]


def _read(knots: NDArray[np.float32], matrix: NDArray[np.float32]) -> NDArray[np.float32]:
    flat = knots[..., : len(matrix)].reshape(-1, len(matrix))
    values: NDArray[np.float32] = flat.dot(matrix).reshape(*knots.shape[:2], -1)
    return values


def _in_counts(thousandths: NDArray[np.float32]) -> NDArray[np.float32]:
    thousandths /= 1000
    return thousandths.transpose(1, 0, 2)
