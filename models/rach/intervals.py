"""Quantiles of a slot's count, which is beta-binomial.

Summing the distribution for every cell would cost several times the network. So its quantiles are
tabled once for each number of preambles, by level, share and correlation.
"""

from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.rach.layout import MAX_PREAMBLES

_NORMAL = NormalDist()
_SCORES = np.linspace(-5, 5, 51)  # the levels, as normal scores
_ANGLES = np.linspace(0, np.pi / 2, 128)  # share = sin², which crowds them near idle and full
_LOG_ODDS = np.linspace(-7, 3, 41)  # of the correlation

_tabled: set[int] = set()


@cache
def _offsets() -> NDArray[np.float32]:
    """Each quantile less its mean. Memory is taken only for the preambles that are filled in."""
    return np.zeros((MAX_PREAMBLES + 1, len(_SCORES), len(_ANGLES), len(_LOG_ODDS)), np.float32)


def bounds(
    coverage: float,
    preambles: NDArray[np.int64],
    share: NDArray[np.float32],
    correlation: NDArray[np.float32],
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The whole counts that leave (1 - coverage) / 2 below and above. The arrays broadcast."""
    offsets = _offsets()
    for trials in set(preambles.ravel().tolist()) - _tabled:
        offsets[trials] = _table(trials)
        _tabled.add(trials)
    correlation = correlation.clip(1e-6, 1 - 1e-6)
    angle = _nearest(np.arcsin(np.sqrt(share.clip(0, 1))), _ANGLES)
    odds = _nearest(np.log(correlation / (1 - correlation)), _LOG_ODDS)
    per_level = offsets[0, 0].size
    index = preambles * offsets[0].size + angle * len(_LOG_ODDS) + odds
    most = preambles.astype(np.float32)
    mean = most * share

    def quantile(score: float) -> NDArray[np.float32]:
        level, part = divmod(float(np.interp(score, _SCORES[:-1], range(len(_SCORES) - 1))), 1)
        below, above = (offsets.take(index + (int(level) + up) * per_level) for up in (0, 1))
        count = np.rint(mean + below + (above - below) * part)
        return np.asarray(np.minimum(np.maximum(count, 0), most) + 0)  # + 0 leaves no -0.0

    score = _NORMAL.inv_cdf(max((1 - coverage) / 2, 1e-9))
    return quantile(score), quantile(-score)


def exact_bounds(
    coverage: float,
    preambles: NDArray[np.int64],
    share: NDArray[np.float32],
    correlation: NDArray[np.float32],
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """As `bounds`, which is a count off in up to a tenth of cases, at many times the cost."""
    below, tail = _cumulative(preambles, share, 1 / correlation - 1), (1 - coverage) / 2
    lower, upper = (
        np.minimum((below < level).sum(axis=0), preambles).astype(np.float32)
        for level in (tail, 1 - tail)
    )
    return lower, upper


def _cumulative(trials: Any, share: NDArray[Any], total: NDArray[Any]) -> NDArray[np.float64]:
    """The probability of each count or fewer, along a new first axis. `total` is alpha + beta."""
    alpha = share.astype(float).clip(1e-6, 1 - 1e-6) * total
    count = np.arange(float(np.max(trials, initial=0))).reshape(-1, *[1] * alpha.ndim)
    left = np.maximum(trials - count, 0)
    # Each probability over the one before; float64 holds the product for 64 trials.
    ratios = left / (count + 1) * (count + alpha) / (np.maximum(left - 1, 0) + total - alpha)
    sums = np.concatenate([np.ones((1, *alpha.shape)), ratios]).cumprod(axis=0).cumsum(axis=0)
    return np.asarray(sums / sums[-1])


def _nearest(values: NDArray[np.float32], grid: NDArray[np.float64]) -> NDArray[np.intp]:
    position = (values - float(grid[0])) / float(grid[1] - grid[0])
    return np.asarray(np.rint(position).clip(0, len(grid) - 1), np.intp)


def _table(trials: int) -> NDArray[np.float64]:
    """With each count spread over the unit around it, so that rounding gives the count back."""
    share = np.sin(_ANGLES)[:, None] ** 2
    below = _cumulative(trials, share, np.exp(-_LOG_ODDS)).reshape(trials + 1, -1)
    below = np.pad(below, [(1, 0), (0, 0)])
    # One interpolation serves all the distributions, each moved up by its number.
    moved = np.arange(below.shape[1])[:, None]
    edges = np.tile(np.arange(trials + 2) - 0.5, len(moved))
    levels = [_NORMAL.cdf(score) for score in _SCORES]
    quantiles = np.interp(moved + levels, (moved + below.T).ravel(), edges)
    return np.asarray(quantiles.T.reshape(-1, len(_ANGLES), len(_LOG_ODDS)) - trials * share)
