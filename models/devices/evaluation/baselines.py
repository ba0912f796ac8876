"""Predictors that learn nothing from other devices, but how far off they usually are."""

from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.typing import NDArray

from models.devices.evaluation.examples import Examples
from models.devices.forecast import LEVELS, MEDIAN, Forecast
from models.devices.gaps import WINDOW, Gaps

_COEFFICIENTS = (-0.9, -0.45, 0, 0.45, 0.9)
_CALIBRATION_EXAMPLES = 20_000


def last_gap(gaps: Gaps) -> NDArray[np.float64]:
    return gaps.log_ratio[:, -1].astype(np.float64)


def recent_median(gaps: Gaps, count: int = 10) -> NDArray[np.float64]:
    recent = np.where(gaps.kind > 0, gaps.log_ratio, np.nan)[:, -count:]
    return np.asarray(np.log(np.nanmedian(np.exp(recent.astype(np.float64)), axis=1)))


def arima(gaps: Gaps) -> NDArray[np.float64]:
    """ARIMA(1, d, 1) of the log gaps, with d of 0 or 1, fitted to each window on its own by
    conditional least squares over a grid. With d = 0 it reverts to the median. It is kept
    within the gaps seen, since one runaway guess would decide its mean error.
    """
    d, ar, ma = np.array(list(product((0, 1), _COEFFICIENTS, _COEFFICIENTS)), np.float32).T[
        ..., None
    ]
    first, second = ar + d, -ar * d
    guesses = []
    for start in range(0, len(gaps), 1024):
        series = gaps.log_ratio[start : start + 1024].T.copy()
        guess = np.zeros((len(d), series.shape[1]), np.float32)
        squares = np.zeros_like(guess)
        for place in range(1, WINDOW):
            error = series[place] - guess
            squares += error * error
            guess = first * series[place] + second * series[place - 1] + ma * error
        guesses.append(np.take_along_axis(guess, squares.argmin(axis=0)[None], axis=0)[0])
    seen = gaps.log_ratio.min(axis=1), gaps.log_ratio.max(axis=1)
    return np.asarray(np.concatenate(guesses).clip(*seen), np.float64)


RULES: dict[str, Callable[[Gaps], NDArray[np.float64]]] = {
    "last gap": last_gap,
    "recent median": recent_median,
    "arima": arima,
}


class Baseline:
    """A rule, with the spread of its errors on the training examples as its quantiles."""

    size_bytes = 0

    def __init__(self, rule: Callable[[Gaps], NDArray[np.float64]], examples: Examples) -> None:
        rows = np.flatnonzero(examples.exact)
        sample = examples[rows[:: 1 + len(rows) // _CALIBRATION_EXAMPLES]]
        errors = np.quantile(sample.target - rule(sample.gaps), LEVELS)
        self._rule, self._errors = rule, errors - errors[MEDIAN]

    def __call__(self, gaps: Gaps) -> Forecast:
        guess = self._rule(gaps)
        return Forecast(guess, guess[:, None] + self._errors)
