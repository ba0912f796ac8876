"""The paper's measures (equations 12 to 22), and calibration."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.timing_advance.units import TOLERANCE_STEPS, Floats

Flags = NDArray[np.bool_]


def within_tolerance(used_m: Floats, true_m: Floats, step_m: Floats | float) -> Flags:
    """A log's distances are whole steps apart, so allow for rounding at exactly nine."""
    return np.asarray(abs(used_m - true_m) <= (TOLERANCE_STEPS + 1e-3) * step_m)


def percent(flags: Flags) -> float:
    return 100 * float(flags.mean()) if flags.size else math.nan


def calibration(confidence: Floats, right: Flags) -> tuple[Floats, Floats, Floats]:
    """For ten equal bins: how many answers, their summed confidence, and how many were right."""
    bins = np.minimum((confidence * 10).astype(int), 9)
    count, claimed, found = (
        np.bincount(bins, w, 10) for w in (np.ones(len(bins)), confidence, right)
    )
    return count, claimed, found  # type: ignore[return-value]


def calibration_error(confidence: Floats, right: Flags) -> float:
    count, claimed, found = calibration(confidence, right)
    return float(abs(claimed - found).sum() / count.sum())


def prediction_scores(
    used_m: Floats, true_m: Floats, step_m: Floats | float, confidence: Floats | None = None
) -> dict[str, Any]:
    """A predictor always transmits, so all its fallback is reactive."""
    right = within_tolerance(used_m, true_m, step_m)
    return {
        "fallback_percent": percent(~right),
        "mean_error_steps": float(np.mean(abs(used_m - true_m) / step_m)),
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
    wrong = np.append(np.sort(abs(change_db[~valid])), np.inf)
    return np.asarray(abs(change_db) < wrong[np.count_nonzero(accepted & ~valid)])
