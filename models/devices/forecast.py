"""What every predictor gives: the next gap, as one best guess and as quantiles."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from models.devices.gaps import Gaps

TOLERANCE = 0.035  # a guess this close to the true gap is right
LEVELS = np.array(
    [0.002, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.998]
)
EARLIEST, MEDIAN, LATEST, VERY_LATE, ALL_BUT_SURE = map(
    LEVELS.tolist().index, (0.1, 0.5, 0.9, 0.95, 0.99)
)

# A logistic kernel as three nested boxes, so that a mixture's distribution is piecewise linear.
_HALF_WIDTHS, _SHARES = np.array([1.3, 2.85, 5.6]), np.array([0.31, 0.49, 0.2])
_EDGES = np.concatenate([-_HALF_WIDTHS, _HALF_WIDTHS])[:, None]
_JUMPS = np.tile(_SHARES, 2)[:, None] / (-2 * _EDGES)
_ROW_SPAN = 1024  # wider than any row of log ratios, to lay the rows end to end
_REACH = math.log1p(TOLERANCE)
# Weight of the device's plain median against the mixture's 1. On simulated habits that training
# had not seen, the mixture alone trusted patterns too much; 0.15 to 0.5 did equally well.
_DOUBT = 0.3
_PRICE_OF_ERROR = 5  # 1% more absolute error must buy 5 points of probability of being right


class Forecast(NamedTuple):
    """Logs of the next gap over the device's median gap."""

    guess: NDArray[np.float64]  # [devices]
    quantiles: NDArray[np.float64]  # [devices, LEVELS]


class Method(Protocol):
    size_bytes: int

    def __call__(self, gaps: Gaps) -> Forecast: ...


def of_mixture(
    centres: NDArray[np.float32], widths: NDArray[np.float32], weights: NDArray[np.float32]
) -> Forecast:
    """From logistic kernels, each array [devices, kernels].

    The guess is the median, which has the least absolute error, unless another value is much
    more likely to be right: between two habits of a device, the median may be neither.
    """
    rows = np.arange(len(centres))[:, None]
    scales = widths.astype(np.float64)[:, None]
    edges = (centres[:, None] + scales * _EDGES).reshape(len(rows), -1)
    order = edges.argsort(axis=1) + rows * edges.shape[1]
    edges = edges.take(order)
    density = (weights[:, None] / scales * _JUMPS).take(order).cumsum(axis=1)
    below = np.zeros(edges.shape)
    np.cumsum(np.abs(density[:, :-1]) * (edges[:, 1:] - edges[:, :-1]), axis=1, out=below[:, 1:])
    below /= below[:, -1:]

    below += 2 * rows
    quantiles = np.interp(LEVELS + 2 * rows, below.ravel(), edges.ravel())
    options = quantiles[:, EARLIEST : LATEST + 1]
    ends = np.stack([options - _REACH, options + _REACH], axis=1)
    lowest, highest = edges[:, :1, None], edges[:, -1:, None]
    ends = np.minimum(np.maximum(ends, lowest), highest)
    shift = _ROW_SPAN * rows
    at_ends = np.interp(ends + shift[..., None], (edges + shift).ravel(), below.ravel())
    right = at_ends[:, 1] - at_ends[:, 0]
    ratios = np.exp(options)
    errors = np.abs(ratios[:, None] - ratios[..., None]).mean(axis=2) + 1e-12
    errors += _DOUBT * np.abs(ratios - 1)
    worth = right - _PRICE_OF_ERROR * errors / errors.min(axis=1, keepdims=True)
    return Forecast(options[rows[:, 0], worth.argmax(axis=1)], quantiles)


def at_levels(quantiles: NDArray[np.float64], levels: NDArray[np.float64]) -> NDArray[np.float64]:
    """Other quantiles [devices, levels], by interpolation."""
    blend = np.stack([np.interp(levels, LEVELS, row) for row in np.eye(len(LEVELS))])
    return np.asarray(quantiles @ blend)
