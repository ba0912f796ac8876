"""Scores a forecaster against what then happened."""

import heapq
import math
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError
from models.rach.data.congestion import congested, window_sums
from models.rach.data.traces import Traces
from models.rach.evaluation.forecasters import FLAG_HORIZONS, Method, Prediction, Rolling, windows
from models.rach.forecast import FLAG_PROBABILITY
from models.rach.layout import MAX_BRIDGED_GAP_SLOTS, MAX_HORIZON_SLOTS

HISTORY_SLOTS = 6000  # seen before the first forecast that is scored
SEGMENT_SLOTS = 100
MSE_HORIZONS = (100, 200, 300, 400)
_KEPT_MISSES = 100
_SCORED_AT_ONCE = 128  # forecasts; with few cells, those of several moments
_TIMED_CALLS = 200


def f1(flagged: NDArray[np.bool_], happened: NDArray[np.bool_]) -> float:
    """NaN where nothing happened and nothing was flagged."""
    positives = int(flagged.sum() + happened.sum())
    return 2 * int((flagged & happened).sum()) / positives if positives else math.nan


def savitzky_golay(values: NDArray[np.float32], window: int = 97) -> NDArray[np.float32]:
    """The paper's centred order-2 filter, along the last axis. It sees 48 slots ahead."""
    offsets = np.arange(window) - window // 2
    kernel = np.linalg.pinv(np.vander(offsets, 3))[-1]

    def smooth(row: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.convolve(np.pad(row, window // 2, "reflect"), kernel, "valid").astype(np.float32)

    return np.apply_along_axis(smooth, -1, values)


class Truth:
    """What happened, and which forecasts are scored: those made after 6,000 slots with no
    restart, and followed by a whole horizon with no gap."""

    def __init__(self, traces: Traces, every_slots: int = 0) -> None:
        self.traces = traces
        slots, step = traces.succeeded.shape[1], every_slots or traces.update_slots
        first = -(-HISTORY_SLOTS // step) * step
        self.forecast_slots = np.arange(first, slots - MAX_HORIZON_SLOTS + 1, step)
        self.scored = self._scorable()  # [cells, forecasts]
        if not self.scored.any():
            raise InputError(
                f"nothing to score: a forecast needs {HISTORY_SLOTS:,} slots before it with no gap "
                f"over {MAX_BRIDGED_GAP_SLOTS}, and {MAX_HORIZON_SLOTS} after it with none"
            )
        self.series = np.s_[:2] if traces.split_known else np.s_[2:]  # the ones reported
        occupied = traces.succeeded + traces.collided
        self.counts = np.stack([traces.succeeded, traces.collided, occupied], axis=1)
        self.congested = congested(occupied, traces.preambles)
        running = np.pad(self.congested.cumsum(axis=1, dtype=np.int32), ((0, 0), (1, 0)))
        now = self.forecast_slots[:, None]
        ahead = running[:, now + np.array(FLAG_HORIZONS)] > running[:, now]
        self.congestion_ahead = ahead & self.scored[..., None]
        self.calm = ~self.congested[:, self.forecast_slots - 1]

    def _scorable(self) -> NDArray[np.bool_]:
        traces = self.traces
        behind, ahead = (-(-n // traces.update_slots) for n in (HISTORY_SLOTS, MAX_HORIZON_SLOTS))
        unbroken = window_sums(traces.restarts(), behind - 1, 0) == 0
        followed = window_sums(traces.gaps() > 0, 0, ahead - 1) == 0
        return np.asarray(unbroken & followed)[:, self.forecast_slots // traces.update_slots]

    @cached_property
    def filtered(self) -> NDArray[np.float32]:
        return savitzky_golay(self.counts[:, self.series].astype(np.float32))

    def noise_floor(self) -> float:
        """The MSE that slot noise alone would cause, from slots too close for the rate to move.

        They are ten apart, because a collision and its retries tie nearer ones together.
        """
        counts = self.counts[:, self.series].astype(np.float32)
        spans = self.forecast_slots[:, None] + np.arange(SEGMENT_SLOTS)
        halves = np.square(counts[..., spans + 10] - counts[..., spans]).mean(axis=(1, 3)) / 2
        return float(halves[self.scored].mean()) if self.traces.bin_slots == 1 else math.nan


class Miss(NamedTuple):
    mse: float
    now: int
    cell: int
    counts: NDArray[np.float32]  # the forecast, [series, MAX_HORIZON_SLOTS]


@dataclass(frozen=True)
class Score:
    """An MSE is over the last 100 slots of its horizon; arrays are [MSE_HORIZONS]."""

    mse: NDArray[np.float64]  # mean over the series reported
    filtered_mse: NDArray[np.float64]
    occupied_mse: NDArray[np.float64]
    probability: NDArray[np.float64]  # [cells, forecasts, FLAG_HORIZONS]
    update_us: float
    worst: list[Miss]
    truth: Truth

    @property
    def flagged(self) -> NDArray[np.bool_]:
        return self.probability >= FLAG_PROBABILITY

    def f1_columns(self) -> dict[str, float]:
        """Onset F1 counts only forecasts made while the last slot seen is not congested."""
        columns = {}
        for name, rows in (("f1", np.s_[:, :]), ("onset_f1", self.truth.calm)):
            flagged, happened = self.flagged[rows], self.truth.congestion_ahead[rows]
            for index, horizon in enumerate(FLAG_HORIZONS):
                columns[f"{name}_{horizon}"] = f1(flagged[..., index], happened[..., index])
        return columns


def mse_columns(values: NDArray[np.float64], name: str = "mse") -> dict[str, float]:
    return {f"{name}_{h}": float(value) for h, value in zip(MSE_HORIZONS, values, strict=True)}


def _segment_mse(predicted: NDArray[np.float32], actual: NDArray[Any]) -> NDArray[np.float32]:
    """[cells, series, slots] to the MSE over each 100 slots: [cells, series, segments]."""
    error = (predicted - actual).reshape(*actual.shape[:2], -1, SEGMENT_SLOTS)
    return np.asarray(np.vecdot(error, error) / SEGMENT_SLOTS)


def _predictions(method: Method, nows: list[int], seconds: list[float]) -> Prediction:
    """[nows x cells]. Adds to `seconds` the time of each call that is made as a service would."""
    if isinstance(method, Rolling) and len(seconds) >= _TIMED_CALLS:
        return method.predict_each(nows)
    each = []
    for now in nows:
        started = time.thread_time()
        each.append(method.predict(now))
        seconds.append(time.thread_time() - started)
    counts, probability, _ = zip(*each, strict=True)
    return Prediction(np.concatenate(counts), np.concatenate(probability))


def score(method: Method, truth: Truth) -> Score:
    raw, filtered = np.zeros((2, 3, len(MSE_HORIZONS)))
    cells, probabilities = len(truth.counts), []
    seconds: list[float] = []
    worst: list[Miss] = []
    moments = max(1, _SCORED_AT_ONCE // cells)
    for first in range(0, len(truth.forecast_slots), moments):
        nows = truth.forecast_slots[first : first + moments].tolist()
        scored = truth.scored.T[first : first + moments].ravel()
        counts, probability, _ = _predictions(method, nows, seconds)
        probabilities.append((probability * scored[:, None]).reshape(len(nows), cells, -1))
        actual, smoothed = (
            windows(each, nows, MAX_HORIZON_SLOTS) for each in (truth.counts, truth.filtered)
        )
        errors = _segment_mse(counts, actual) * scored[:, None, None]
        raw += errors.sum(axis=0)
        reported = counts[:, truth.series]
        filtered[truth.series] += _segment_mse(reported, smoothed)[scored].sum(axis=0)

        by_cell = errors[:, truth.series].mean(axis=(1, 2))
        for moment, cell in enumerate(by_cell.reshape(-1, cells).argmax(axis=1).tolist()):
            if scored[row := moment * cells + cell]:
                keep = heapq.heappush if len(worst) < _KEPT_MISSES else heapq.heappushpop
                keep(worst, Miss(float(by_cell[row]), nows[moment], cell, reported[row].copy()))
    forecasts = truth.scored.sum()
    return Score(
        mse=raw[truth.series].mean(axis=0) / forecasts,
        filtered_mse=filtered[truth.series].mean(axis=0) / forecasts,
        occupied_mse=raw[2] / forecasts,
        probability=np.concatenate(probabilities).swapaxes(0, 1),
        update_us=float(np.median(seconds)) / cells * 1e6,
        worst=sorted(worst, reverse=True),
        truth=truth,
    )
