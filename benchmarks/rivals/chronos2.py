"""Chronos-2, zero-shot, beside the served model. It is slow, so both are scored on a sample."""

import time
from functools import partial

import numpy as np
from chronos import Chronos2Pipeline

from benchmarks.rivals.base import to_slots
from models.folders.folder import ModelFolder
from models.rach.evaluation.forecasters import Persistence, Served
from models.rach.evaluation.scoring import SEGMENT_SLOTS, mse_columns
from models.rach.evaluation.truth import Truth
from models.rach.layout import MAX_HORIZON_SLOTS
from models.rach.predictor import Predictor
from models.reports.results import ResultTable


def _chronos(pipeline, truth: Truth, row: int, mean_slots: int, context: int):
    """[series, slots], from the series reported as means, read together. The mean of its
    quantiles stands for its mean, which is what squared error asks for."""
    rows = np.array([row])
    seen = int(truth.timeline.slots_so_far(rows, truth.timeline.cells(rows))[0])
    slots = min(context, seen // mean_slots) * mean_slots
    [past] = truth.counts(rows, np.arange(-slots, 0))
    means, ahead = past.reshape(len(past), -1, mean_slots).mean(-1), MAX_HORIZON_SLOTS // mean_slots
    [quantiles] = pipeline.predict([means], prediction_length=ahead)
    levels = np.array(pipeline.quantiles)
    weights = np.diff(np.concatenate([[0], (levels[1:] + levels[:-1]) / 2, [1]]))
    return (weights @ quantiles.numpy()).clip(min=0) @ to_slots(ahead)


def _served(truth: Truth, rows, folder: ModelFolder):
    method, made = Served(truth.timeline, Predictor(folder)), {}
    for tick in truth.timeline.ticks():
        forecast = method.forecast(tick)
        if (wanted := np.isin(tick, rows)).any():
            counts = forecast.take(wanted).counts(MAX_HORIZON_SLOTS)[:, truth.series]
            made |= zip(tick[wanted].tolist(), counts, strict=True)
    return np.array([made[row] for row in rows])


def compare(
    truth: Truth, after_s: float, samples: int, mean_slots: int, context: int
) -> ResultTable:
    """Every method forecasts the same moments, drawn at random from those after `after_s`."""
    timeline, [rows] = truth.timeline, truth.scored.nonzero()
    seen_s = (
        timeline.slots_so_far(rows, timeline.cells(rows)) * truth.traces[0].settings.slot_ms / 1000
    )
    rows = np.random.default_rng(0).choice(rows[seen_s >= after_s], samples, replace=False)
    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
    one, started = partial(_chronos, pipeline, truth), time.process_time()
    forecasts = {"chronos-2": np.array([one(row, mean_slots, context) for row in rows])}
    each_ms = (time.process_time() - started) / samples * 1000
    forecasts["slotcast"] = _served(truth, rows, ModelFolder.find("rach"))
    forecasts["persistence"] = Persistence(timeline).predict(rows, 1).counts[:, truth.series]

    actual = truth.counts(rows, np.arange(MAX_HORIZON_SLOTS))
    errors = {
        name: np.square(counts - actual).mean(axis=1).reshape(samples, -1, SEGMENT_SLOTS).mean(-1)
        for name, counts in forecasts.items()
    }
    table = [
        {
            "method": name,
            **mse_columns(each.mean(axis=0)),
            "standard_error_of_gap_400": (each - errors["slotcast"])[:, -1].std() / samples**0.5,
        }
        for name, each in errors.items()
    ]
    return ResultTable(
        "chronos", f"{samples} forecasts; Chronos-2 took {each_ms:.0f} ms each", table
    )
