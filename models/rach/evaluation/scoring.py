"""Scores a forecaster against what then happened."""

import heapq
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.progress import track
from models.rach.evaluation.forecasters import Method, Prediction
from models.rach.evaluation.timeline import Rows
from models.rach.evaluation.truth import FLAG_HORIZONS, SEGMENT_SLOTS, Truth, congestion_of
from models.rach.forecast import FLAG_PROBABILITY
from models.rach.layout import MAX_HORIZON_SLOTS

MSE_HORIZONS = (100, 200, 300, 400)
_KEPT_MISSES = 100
_VALUES_AT_ONCE = 60_000  # of one series' forecasts: few enough to stay in the cache
_MOST_ROWS_AT_ONCE = 2000
_TIMED_CALLS = 200


def f1(flagged: NDArray[np.bool_], happened: NDArray[np.bool_]) -> float:
    """NaN where nothing happened and nothing was flagged."""
    return share(2 * (flagged & happened).sum(), flagged.sum() + happened.sum())


def share(part: float | np.integer, whole: float | np.integer) -> float:
    return float(part / whole) if whole else math.nan


class Miss(NamedTuple):
    mse: float
    row: int
    counts: NDArray[np.float32]  # the forecast, [series, values]


@dataclass(frozen=True)
class Score:
    """An MSE is over the last 100 slots of its horizon; arrays are [MSE_HORIZONS]."""

    mse: NDArray[np.float64]  # mean over the series reported
    filtered_mse: NDArray[np.float64]
    occupied_mse: NDArray[np.float64]
    cell_mse: NDArray[np.float64]  # [cells], over all horizons; NaN for a cell with none scored
    probability: NDArray[np.float32]  # [rows, FLAG_HORIZONS]; 0 where a row is not watched
    update_us: float
    worst: list[Miss]
    truth: Truth

    @cached_property
    def flagged(self) -> NDArray[np.bool_]:
        return self.probability >= FLAG_PROBABILITY

    def f1_columns(self) -> dict[str, float]:
        """Onset F1 counts only forecasts made while the last slot seen is not congested."""
        truth, columns = self.truth, {}
        for name, rows in (("f1", truth.scored), ("onset_f1", truth.scored & truth.calm)):
            flagged, happened = self.flagged[rows], truth.congestion_ahead[rows]
            for index, horizon in enumerate(FLAG_HORIZONS):
                columns[f"{name}_{horizon}"] = f1(flagged[:, index], happened[:, index])
        return columns

    def flag_columns(self) -> dict[str, float]:
        """The shares of drops and of congested time that came with the flag already up, and of
        the updates far from any congestion that raised it."""
        truth, flagged = self.truth, self.flagged[:, 0]
        sums = np.zeros((2, 2))  # drops and congested values; with the flag up, and in all
        for cell, trace in enumerate(truth.traces):
            rows = truth.timeline.span(cell)
            standing = np.stack([flagged[rows][:-1], truth.watched[rows][:-1]])
            congested = congestion_of(trace) if len(truth.episodes[cell]) else None
            for total, values in zip(sums, (trace.dropped, congested), strict=True):
                if values is not None:
                    total += standing @ trace.by_update(values).sum(axis=1, dtype=float)[1:]
        calm = truth.watched & truth.far
        return {
            "drops_flagged": share(*sums[0]),
            "congestion_flagged": share(*sums[1]),
            "calm_flagged": share((flagged & calm).sum(), calm.sum()),
        }


def mse_columns(values: NDArray[np.float64], name: str = "mse") -> dict[str, float]:
    return {f"{name}_{h}": float(value) for h, value in zip(MSE_HORIZONS, values, strict=True)}


def _segment_mse(errors: NDArray[np.float32]) -> NDArray[np.float32]:
    """[rows, series, values] to the mean square over each 100 slots: [rows, series, segments]."""
    errors = errors.reshape(*errors.shape[:2], len(MSE_HORIZONS), -1)
    return np.asarray(np.vecdot(errors, errors) / errors.shape[-1])


def _batches(truth: Truth) -> Iterator[list[Rows]]:
    """The ticks, several together where they have few rows."""
    most = min(_VALUES_AT_ONCE * truth.resolution_slots // MAX_HORIZON_SLOTS, _MOST_ROWS_AT_ONCE)
    batch, rows = [], 0
    for tick in track(truth.timeline.ticks(), "scoring", max(map(len, truth.traces))):
        batch.append(tick)
        if (rows := rows + len(tick)) >= most:
            yield batch
            batch, rows = [], 0
    if batch:
        yield batch


def _predictions(
    method: Method, truth: Truth, seconds: list[float]
) -> Iterator[tuple[Rows, Prediction]]:
    """Adds to `seconds` the time a row of each call that is made as a service would make it."""
    for ticks in _batches(truth):
        rows = np.concatenate(ticks)
        watched = truth.watched[rows].any()
        if method.stateless and not watched:
            continue
        if method.stateless and len(seconds) >= _TIMED_CALLS:
            ticks = [rows]
        made = []
        for tick in ticks:
            started = time.thread_time()
            made.append(method.predict(tick, truth.resolution_slots))
            if watched and len(seconds) < _TIMED_CALLS:
                seconds.append((time.thread_time() - started) / len(tick))
        if watched:
            yield rows, Prediction(*map(np.concatenate, zip(*made, strict=True)))


def score(method: Method, truth: Truth) -> Score:
    timeline = truth.timeline
    offsets = np.arange(0, MAX_HORIZON_SLOTS, truth.resolution_slots)
    raw, filtered, occupied = np.zeros((3, MAX_HORIZON_SLOTS // SEGMENT_SLOTS))
    by_cell = np.zeros(len(truth.traces))
    probability = np.zeros((timeline.rows, len(FLAG_HORIZONS)), np.float32)
    seconds: list[float] = []
    worst: list[Miss] = []
    for rows, prediction in _predictions(method, truth, seconds):
        probability[rows] = prediction.probability * truth.watched[rows, None]
        if not (scored := truth.scored[rows]).any():
            continue
        rows, counts = rows[scored], prediction.counts[scored]
        reported, actual = counts[:, truth.series], truth.counts(rows, offsets)
        errors = _segment_mse(reported - actual).mean(axis=1)
        raw += errors.sum(axis=0)
        filtered += _segment_mse(reported - truth.counts(rows, offsets, True)).mean(axis=1).sum(0)
        occupied += _segment_mse(counts[:, 2:] - actual.sum(axis=1, keepdims=True)).sum(axis=(0, 1))

        by_row = errors.mean(axis=1)
        np.add.at(by_cell, timeline.cells(rows), by_row)
        keep, top = (
            heapq.heappush if len(worst) < _KEPT_MISSES else heapq.heappushpop,
            by_row.argmax(),
        )
        keep(worst, Miss(float(by_row[top]), int(rows[top]), reported[top].copy()))
    forecasts = truth.forecasts()
    return Score(
        mse=raw / forecasts.sum(),
        filtered_mse=filtered / forecasts.sum(),
        occupied_mse=occupied / forecasts.sum(),
        cell_mse=by_cell / np.where(forecasts, forecasts, np.nan),
        probability=probability,
        update_us=float(np.median(seconds)) * 1e6,
        worst=sorted(worst, reverse=True),
        truth=truth,
    )
