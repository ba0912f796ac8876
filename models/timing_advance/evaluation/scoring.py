"""The paper's measures (equations 12 to 22), and calibration."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.timing_advance.queries import TOLERANCE, Queries
from models.timing_advance.units import Floats

Flags = NDArray[np.bool_]


class Truth(NamedTuple):
    """Where UEs really were, and how far off a TA may be."""

    distance_m: Floats
    step_m: Floats | float
    tolerance_steps: Floats | float

    @staticmethod
    def of(queries: Queries, distance_m: Floats) -> Truth:
        return Truth(distance_m, queries.step_m, queries.rows[:, TOLERANCE])

    def error_steps(self, used_m: Floats) -> Floats:
        return np.asarray(abs(used_m - self.distance_m) / self.step_m)

    def accepts(self, used_m: Floats) -> Flags:
        """A log's distances are whole steps apart, so allow for rounding at the very limit."""
        return self.error_steps(used_m) <= self.tolerance_steps + 1e-3


def percent(flags: Flags) -> float:
    return 100 * float(flags.mean()) if flags.size else math.nan


def calibration(confidence: Floats, right: Flags) -> tuple[Floats, Floats, Floats]:
    """For ten equal bins: how many answers, their summed confidence, and how many were right."""
    bins = np.minimum((confidence * 10).astype(int), 9)
    count, claimed, found = (
        np.bincount(bins, w, 10) for w in (np.ones(len(bins)), confidence, right)
    )
    return count, claimed, found


def calibration_error(confidence: Floats, right: Flags) -> float:
    count, claimed, found = calibration(confidence, right)
    return float(abs(claimed - found).sum() / count.sum())


def prediction_scores(
    used_m: Floats, truth: Truth, confidence: Floats | None = None
) -> dict[str, Any]:
    """A predictor always transmits, so all its fallback is reactive."""
    right = truth.accepts(used_m)
    return {
        "fallback_percent": percent(~right),
        "mean_error_steps": float(truth.error_steps(used_m).mean()),
        "calibration_error": math.nan
        if confidence is None
        else calibration_error(confidence, right),
    }


def validation_scores(accepted: Flags, valid: Flags) -> dict[str, Any]:
    """Proactive: the UE gave up its TA. Reactive: it used an invalid one, and harmed others."""
    return {
        "fallback_percent": percent(~(accepted & valid)),
        "proactive_percent": percent(~accepted),
        "reactive_percent": percent(accepted & ~valid),
        "sensitivity_percent": percent(accepted[valid]),
        "specificity_percent": percent(~accepted[~valid]),
    }


def legacy_matching(change_db: Floats, accepted: Flags, valid: Flags) -> Flags:
    """The legacy rule with hindsight: the widest threshold that lets through no more invalid
    TAs than `accepted` does."""
    wrong = np.append(np.sort(abs(change_db[~valid])), [np.inf])
    return np.asarray(abs(change_db) < wrong[np.count_nonzero(accepted & ~valid)])
