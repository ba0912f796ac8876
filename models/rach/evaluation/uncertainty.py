"""Are the intervals honest, is the probability calibrated, and how early does the flag come?"""

import math
from typing import Any

import numpy as np

from models.rach.data.traces import Traces
from models.rach.evaluation.episodes import warnings_table
from models.rach.evaluation.forecasters import FLAG_HORIZONS, Flsp, Persistence
from models.rach.evaluation.scoring import Score, Truth, score
from models.rach.layout import MAX_HORIZON_SLOTS
from models.rach.predictor import Predictor
from models.reports.results import ResultTable

COVERAGE = 0.9
_SAMPLED_SLOTS = np.arange(5, MAX_HORIZON_SLOTS, 10)


def study(predictor: Predictor, traces: Traces) -> list[ResultTable]:
    truth = Truth(traces)
    scores = {
        "flsp": score(Flsp(traces, predictor), truth),
        "persistence": score(Persistence(traces), truth),
    }
    return [
        ResultTable(
            "intervals", "90% intervals against raw counts", _intervals(predictor, traces, truth)
        ),
        ResultTable(
            "reliability",
            "Congestion probability against how often it came",
            _reliability(scores["flsp"]),
        ),
        warnings_table(scores),
    ]


def _intervals(predictor: Predictor, traces: Traces, truth: Truth) -> list[dict[str, Any]]:
    """Persistence's interval is fitted to its own errors on these very traces, which favours it."""
    model, persistence = Flsp(traces, predictor), Persistence(traces)
    samples = []
    for now in truth.forecast_slots.tolist():
        forecast = model.predict(now).forecast
        assert forecast
        arrays = (
            *forecast.interval(COVERAGE, MAX_HORIZON_SLOTS),
            persistence.predict(now).counts,
            truth.counts[..., now : now + MAX_HORIZON_SLOTS],
        )
        samples.append(
            [array[:, truth.series, _SAMPLED_SLOTS].astype(np.float32) for array in arrays]
        )
    # Each [forecasts, series, slots].
    lower, upper, level, actual = np.stack(samples, axis=2)[:, truth.scored]

    tail = (1 - COVERAGE) / 2
    noise = np.sqrt(level + 0.1)
    low, high = np.quantile((actual - level) / noise, [tail, 1 - tail], axis=0)
    bounds = {
        "flsp": (lower, upper),
        "persistence": ((level + low * noise).round().clip(0), (level + high * noise).round()),
    }
    onset = (truth.calm & truth.congestion_ahead[..., -1])[truth.scored]
    rows = []
    for name, (below, above) in bounds.items():
        outside = np.maximum(below - actual, 0) + np.maximum(actual - above, 0)
        rows.append(
            {
                "method": name,
                "covered": np.mean(outside == 0),
                "covered_at_onsets": np.mean(outside[onset] == 0) if onset.any() else math.nan,
                "mean_width": np.mean(above - below),
                "interval_score": np.mean(above - below + outside / tail),
            }
        )
    return rows


def _reliability(scored: Score) -> list[dict[str, Any]]:
    rows = []
    for index, horizon in enumerate(FLAG_HORIZONS):
        probability, happened = (
            scored.probability[scored.truth.scored, index],
            scored.truth.congestion_ahead[scored.truth.scored, index],
        )
        tenth = np.minimum(probability * 10, 9).astype(int)
        rows += [
            {
                "horizon_slots": horizon,
                "forecasts": int((tenth == value).sum()),
                "mean_probability": probability[tenth == value].mean(),
                "came": happened[tenth == value].mean(),
            }
            for value in np.unique(tenth)
        ]
    return rows
