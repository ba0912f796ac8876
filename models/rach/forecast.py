"""The network's knots, read out as counts, intervals and congestion at any horizon."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from models.rach.layout import KNOTS, MAX_HORIZON_SLOTS, STEP_SLOTS, interpolation

SERIES = ("succeeded", "collided", "occupied")
FLAG_PROBABILITY = 0.5

_KNOT_SLOTS = np.arange(KNOTS) * STEP_SLOTS
_TO_SLOTS = interpolation(_KNOT_SLOTS, np.arange(MAX_HORIZON_SLOTS) + 0.5)
_TO_MEANS = (
    _TO_SLOTS.cumsum(axis=1) / np.arange(1, MAX_HORIZON_SLOTS + 1, dtype=np.float32)
).T.copy()
# [horizon, KNOTS]. Congestion knot k covers the first 25 k slots; knot 0, the very first.
_TO_HORIZONS = interpolation(np.maximum(_KNOT_SLOTS, 1), np.arange(MAX_HORIZON_SLOTS + 1)).T.astype(
    float, order="C"
)


@lru_cache(maxsize=256)
def _to_values(horizon_slots: int, resolution_slots: int) -> tuple[NDArray[np.float32], ...]:
    """The [KNOTS, values] matrix of each value's mean, and the slots in each value."""
    starts = np.arange(0, horizon_slots, resolution_slots)
    slots = np.diff(starts, append=horizon_slots).astype(np.float32)
    sums = np.add.reduceat(_TO_SLOTS[:, :horizon_slots], starts, axis=1)
    return np.asarray(sums / slots, np.float32), slots


def mean_share(knots: NDArray[np.float32], slots: NDArray[np.int64]) -> NDArray[np.float32]:
    """Mean of each row of `knots` [cells, KNOTS] over its first `slots` [cells] slots."""
    means: NDArray[np.float32] = np.vecdot(knots, _TO_MEANS.take(slots - 1, axis=0, mode="clip"))
    return means


@dataclass(frozen=True, slots=True)
class Forecast:
    preambles: NDArray[np.int64]  # [cells]
    shares: NDArray[np.float32]  # [cells, SERIES, KNOTS]
    congested_by: NDArray[np.float32]  # [cells, KNOTS]: probability of congestion up to the knot
    correlation: NDArray[np.float32]  # [cells, SERIES, KNOTS]: beta-binomial overdispersion
    log_demand: NDArray[np.float32]  # [cells, 2, DEMAND_WINDOWS], for `barring.advise`

    def of(self, rows: list[int]) -> "Forecast":
        arrays = self.shares, self.congested_by, self.correlation, self.log_demand
        return Forecast(self.preambles[rows], *(array[rows] for array in arrays))

    def thousandths(
        self, horizon_slots: int, resolution_slots: int = 1, series: int = len(SERIES)
    ) -> NDArray[np.float32]:
        """Expected counts of the first `series`, in whole thousandths: [cells, series, values]."""
        matrix, _ = _to_values(horizon_slots, resolution_slots)
        # Two short, so that the rounded series still sum to at most the preambles.
        full = self.preambles.astype(np.float32) * 1000 - 2
        counts = (self.shares[:, :series] * full[:, None, None]).reshape(-1, KNOTS) @ matrix
        return np.rint(counts, out=counts).reshape(len(full), series, -1)

    def counts(
        self, horizon_slots: int, resolution_slots: int = 1, series: int = len(SERIES)
    ) -> NDArray[np.float32]:
        return self.thousandths(horizon_slots, resolution_slots, series) / np.float32(1000)

    def probability(self, horizon_slots: int | NDArray[np.int64]) -> NDArray[np.float64]:
        """Of a congested slot within one horizon, or each cell's, to six decimals: [cells]."""
        weights = _TO_HORIZONS.take(horizon_slots, axis=0)
        return np.asarray(np.rint(np.vecdot(self.congested_by, weights) * 1e6) / 1e6)

    def starts_in_slots(self, flagged: list[int]) -> list[int]:
        """For each of these cells, the slot by which congestion is more likely than not."""
        by_slot = self.congested_by[flagged] @ _TO_HORIZONS[1:].T
        slots: list[int] = (by_slot >= FLAG_PROBABILITY - 1e-6).argmax(axis=1).tolist()
        return slots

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
        matrix, slots = _to_values(horizon_slots, resolution_slots)
        knots = -(-horizon_slots // STEP_SLOTS) + 1  # later ones have no weight
        matrix, correlation = matrix[:knots], self.correlation[:, :series, :knots]
        preambles = self.preambles[:, None, None]
        below = _beta_binomial_sums(preambles, self.shares[:, :series, :knots], correlation)
        tail = (1 - coverage) / 2
        lower, upper = (
            np.minimum((below < level * below[-1]).sum(0, np.uint8), preambles, dtype=np.float32)
            @ matrix
            for level in (tail, 1 - tail)
        )
        mean = self.counts(horizon_slots, resolution_slots, series)
        if resolution_slots == 1:
            lower, upper = lower.round(), upper.round()
        else:
            correlation = correlation @ matrix
            of_rate = correlation * preambles.astype(np.float32)
            shrink = np.sqrt((of_rate + (1 - correlation) / slots) / (of_rate + 1 - correlation))
            lower, upper = ((mean + (bound - mean) * shrink).round(3) for bound in (lower, upper))
        return np.minimum(lower, mean), np.maximum(upper, mean)


def _beta_binomial_sums(
    trials: NDArray[np.int64], share: NDArray[np.float32], correlation: NDArray[np.float32]
) -> NDArray[np.float64]:
    """Probability of each count or fewer, times a constant: [most trials + 1, *share.shape]."""
    total = 1 / correlation - 1
    alpha = share.astype(np.float64).clip(1e-6, 1 - 1e-6) * total
    count = np.arange(float(trials.max())).reshape(-1, 1, 1, 1)
    left = np.maximum(trials - count, 0)
    # Each probability over the one before; float64 holds the product for 64 trials.
    weights = np.ones((len(count) + 1, *share.shape))
    ratios = np.add(count, alpha, out=weights[1:])
    ratios /= np.maximum(left - 1, 0) + (total - alpha)
    ratios *= left / (count + 1)
    return weights.cumprod(axis=0, out=weights).cumsum(axis=0, out=weights)
