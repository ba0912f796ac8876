"""Are the intervals honest, is the probability calibrated, and how early does the flag come?"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from models.rach.data.traces import Trace
from models.rach.evaluation.backtest import compare
from models.rach.evaluation.episodes import warnings_table
from models.rach.evaluation.forecasters import Persistence, Served
from models.rach.evaluation.scoring import Score
from models.rach.evaluation.truth import FLAG_HORIZONS, Truth
from models.rach.layout import MAX_HORIZON_SLOTS
from models.rach.predictor import Predictor
from models.reports.results import ResultTable

COVERAGE = 0.9
_MOST_FORECASTS = 100_000
_SAMPLED_SLOTS = np.arange(5, MAX_HORIZON_SLOTS, 10)


def study(predictor: Predictor, traces: Sequence[Trace]) -> list[ResultTable]:
    scores = compare(predictor, traces)
    intervals = _intervals(predictor, scores["flsp"].truth)
    return [
        ResultTable("intervals", "90% intervals against raw counts", intervals),
        ResultTable(
            "reliability",
            "Congestion probability against how often it came",
            _reliability(scores["flsp"]),
        ),
        warnings_table(scores),
    ]


def _intervals(predictor: Predictor, truth: Truth) -> list[dict[str, Any]]:
    """Persistence's interval is fitted to its own errors on these very traces, which favours it."""
    model, persistence = Served(truth.timeline, predictor), Persistence(truth.timeline)
    samples, onsets, every = [], [], int(truth.scored.sum()) // _MOST_FORECASTS + 1
    for tick, rows in enumerate(truth.timeline.ticks()):
        forecast = model.forecast(rows)
        [chosen] = truth.scored[rows].nonzero()
        if tick % every or not len(chosen):
            continue
        rows, interval = rows[chosen], forecast.take(chosen).interval(COVERAGE, MAX_HORIZON_SLOTS)
        arrays = *interval, persistence.predict(rows, 1).counts
        sampled = [array[:, truth.series, _SAMPLED_SLOTS] for array in arrays]
        samples.append(np.array([*sampled, truth.counts(rows, _SAMPLED_SLOTS)], np.float32))
        onsets.append(truth.calm[rows] & truth.congestion_ahead[rows, -1])
    # Each [forecasts, series, slots].
    lower, upper, level, actual = np.concatenate(samples, axis=1)

    tail = (1 - COVERAGE) / 2
    noise = np.sqrt(level + 0.1)
    low, high = np.quantile((actual - level) / noise, [tail, 1 - tail], axis=0)
    bounds = {
        "flsp": (lower, upper),
        "persistence": ((level + low * noise).round().clip(0), (level + high * noise).round()),
    }
    onset, table = np.concatenate(onsets), []
    for name, (below, above) in bounds.items():
        outside = np.maximum(below - actual, 0) + np.maximum(actual - above, 0)
        table.append(
            {
                "method": name,
                "covered": np.mean(outside == 0),
                "covered_at_onsets": np.mean(outside[onset] == 0) if onset.any() else math.nan,
                "mean_width": np.mean(above - below),
                "interval_score": np.mean(above - below + outside / tail),
            }
        )
    return table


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
