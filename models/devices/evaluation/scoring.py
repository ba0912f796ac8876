"""The two papers' measures of a forecast."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.devices.evaluation.examples import Examples
from models.devices.forecast import EARLIEST, LATEST, LEVELS, TOLERANCE, Forecast

# Activity is asked in slots of 0.3 median gaps, so that no edge falls on a whole period.
_SLOT_EDGES = 0.3 * np.arange(10)


def right(forecast: Forecast, examples: Examples) -> NDArray[np.bool_]:
    return np.abs(np.expm1(forecast.guess - examples.target)) <= TOLERANCE


def device_means(values: NDArray[np.generic], examples: Examples) -> NDArray[np.float64]:
    counts = np.bincount(examples.device)
    sums = np.bincount(examples.device, values.astype(float))
    return np.asarray(sums[counts > 0] / counts[counts > 0])


def timing(forecast: Forecast, examples: Examples) -> dict[str, float]:
    """R is the MTC paper's: the root of one less the mean squared relative error, or 0.

    One very short gap takes it to 0, so the median device's is given.
    """
    target = examples.target
    errors_s = np.exp(forecast.guess) * examples.gaps.median_s - examples.next_s
    relative = device_means(np.square(errors_s / examples.next_s), examples)
    lower, upper = forecast.quantiles[:, [EARLIEST, LATEST]].T
    above = target[:, None] - forecast.quantiles
    return {
        "within_3.5%": right(forecast, examples).mean(),
        "mae_s": np.abs(errors_s).mean(),
        "rmse_s": math.sqrt(np.square(errors_s).mean()),
        "r": math.sqrt(max(0, 1 - float(np.median(relative)))),
        "coverage_80%": ((lower <= target) & (target <= upper)).mean(),
        "quantile_loss": np.maximum(LEVELS * above, (LEVELS - 1) * above).mean(),
    }


class Activity(NamedTuple):
    """For each slot up to a device's next frame: will it send in this one?"""

    probability: NDArray[np.float64]
    sent: NDArray[np.bool_]

    @classmethod
    def of(cls, forecast: Forecast, examples: Examples) -> Activity:
        ratios = np.exp(forecast.quantiles)
        spans = np.maximum(np.diff(ratios, axis=1), 1e-12)
        passed = [
            ((edge - ratios[:, :-1]) / spans).clip(0, 1) @ np.diff(LEVELS) for edge in _SLOT_EDGES
        ]
        sent_by = np.stack(passed, axis=1)
        hazard = np.diff(sent_by, axis=1) / (1 - sent_by[:, :-1])
        gap = np.exp(examples.target)[:, None]
        waiting = gap > _SLOT_EDGES[:-1]
        return cls(hazard[waiting], (gap <= _SLOT_EDGES[1:])[waiting])

    def roc(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """False and true positive rates, as the threshold falls; NaN if a class is absent."""
        _, ranks = np.unique(-self.probability, return_inverse=True)
        false, true = (
            np.append(0, np.bincount(ranks, w).cumsum()) for w in (~self.sent, self.sent)
        )
        return false / (false[-1] or math.nan), true / (true[-1] or math.nan)

    def scores(self) -> dict[str, float]:
        correct = (self.probability >= 0.5) == self.sent
        false, true = self.roc()
        return {
            "tpr": correct[self.sent].sum() / (self.sent.sum() or math.nan),
            "tnr": correct[~self.sent].sum() / ((~self.sent).sum() or math.nan),
            "accuracy": correct.mean(),
            "roc_auc": float(np.trapezoid(true, false)),
        }
