"""Are the intervals honest, is the probability calibrated, and how early does the flag come?"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.rach.layout import MAX_HORIZON_SLOTS
from models.rach.methods import FLAG_HORIZONS, Feed, Flsp, Persistence
from models.rach.predictor import Predictor
from models.rach.scoring import Score, Truth, score
from models.rach.traces import Traces
from models.report import Table

COVERAGE = 0.9
_SAMPLED_SLOTS = np.arange(5, MAX_HORIZON_SLOTS, 10)


def study(predictor: Predictor, traces: Traces) -> list[Table]:
    feed = Feed(traces)
    truth = Truth(feed)
    scores = {
        "flsp": score(Flsp(feed, predictor), truth),
        "persistence": score(Persistence(feed), truth),
    }
    warnings = [
        {"method": name, "horizon_slots": horizon, **warning_columns(each, index, traces.slot_ms)}
        for name, each in scores.items()
        for index, horizon in enumerate(FLAG_HORIZONS)
    ]
    return [
        Table("intervals", "90% intervals against raw counts", _intervals(predictor, feed, truth)),
        Table(
            "reliability",
            "Congestion probability against how often it came",
            _reliability(scores["flsp"]),
        ),
        Table("warnings", "Congestion episodes, and how early each was flagged", warnings),
    ]


def _intervals(predictor: Predictor, feed: Feed, truth: Truth) -> list[dict[str, Any]]:
    """Persistence's interval is fitted to its own errors on these very traces, which favours it."""
    model, persistence = Flsp(feed, predictor), Persistence(feed)
    samples = []
    for now in truth.forecast_slots.tolist():
        forecast = model.predict(now).forecast
        assert forecast
        arrays = (
            *forecast.interval(COVERAGE, MAX_HORIZON_SLOTS),
            persistence.predict(now).counts,
            truth.counts[..., now : now + MAX_HORIZON_SLOTS],
        )
        samples.append([array[:, :2, _SAMPLED_SLOTS].astype(np.float32) for array in arrays])
    lower, upper, level, actual = np.stack(samples, axis=2)  # [cells, forecasts, series, slots]

    tail = (1 - COVERAGE) / 2
    noise = np.sqrt(level + 0.1)
    low, high = np.quantile((actual - level) / noise, [tail, 1 - tail], axis=(0, 1))
    bounds = {
        "flsp": (lower, upper),
        "persistence": ((level + low * noise).round().clip(0), (level + high * noise).round()),
    }
    onset = truth.calm & truth.congestion_ahead[..., -1]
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
            scored.probability[..., index],
            scored.truth.congestion_ahead[..., index],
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


def runs(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The start and end of each run of True in a row: [runs, 2]."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def warning_columns(scored: Score, index: int, slot_ms: NDArray[np.float64]) -> dict[str, Any]:
    """An episode is warned of if the flag was on at the last forecast before it; the lead counts
    from when that flag came on. A false alarm is a run of flags, none followed by congestion."""
    truth = scored.truth
    made_at = truth.forecast_slots
    leads_s, episodes, missed, false_alarms = [], 0, 0, 0
    for cell, flagged in enumerate(scored.flagged[..., index]):
        flag_runs = runs(flagged)
        false_alarms += sum(
            not truth.congestion_ahead[cell, a:b, index].any() for a, b in flag_runs
        )
        for onset, end in runs(truth.congested[cell]):
            if not made_at[0] <= onset < made_at[-1]:
                continue
            episodes += 1
            before, last = np.searchsorted(made_at, [onset, end - 1], side="right") - 1
            missed += not flagged[before : last + 1].any()
            if flagged[before]:
                first = flag_runs[flag_runs[:, 0] <= before][-1, 0]
                leads_s.append((onset - made_at[first]) * slot_ms[cell] / 1000)
    cell_hours = (made_at[-1] - made_at[0] + 1) * slot_ms.sum() / 3.6e6
    return {
        "episodes": episodes,
        "warned_before": len(leads_s),
        "never_flagged": missed,
        "median_lead_s": float(np.median(leads_s)) if leads_s else math.nan,
        "false_alarms_per_cell_hour": false_alarms / cell_hours,
    }
