"""Scores a forecaster against what then happened."""

import math
import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError
from models.rach.congestion import congested
from models.rach.forecast import FLAG_PROBABILITY
from models.rach.layout import MAX_HORIZON_SLOTS
from models.rach.methods import FLAG_HORIZONS, Feed, Method

HISTORY_SLOTS = 6000  # seen before the first forecast that is scored
SEGMENT_SLOTS = 100
MSE_HORIZONS = (100, 200, 300, 400)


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
    """What happened in a feed, at the slots where forecasts are made."""

    def __init__(self, feed: Feed) -> None:
        traces = feed.traces
        slots = traces.succeeded.shape[1]
        self.forecast_slots = np.arange(
            HISTORY_SLOTS, slots - MAX_HORIZON_SLOTS + 1, feed.update_slots
        )
        if not self.forecast_slots.size:
            needed = HISTORY_SLOTS + MAX_HORIZON_SLOTS
            raise InputError(f"scoring needs {needed:,} slots a cell or more, not {slots:,}")
        occupied = traces.succeeded + traces.collided
        self.counts = np.stack([traces.succeeded, traces.collided, occupied], axis=1)
        self.filtered = savitzky_golay(self.counts[:, :2].astype(np.float32))
        self.congested = congested(occupied, traces.preambles)
        running = np.pad(self.congested.cumsum(axis=1, dtype=np.int32), ((0, 0), (1, 0)))
        now = self.forecast_slots[:, None]
        self.congestion_ahead = running[:, now + np.array(FLAG_HORIZONS)] > running[:, now]
        self.calm = ~self.congested[:, self.forecast_slots - 1]


@dataclass(frozen=True)
class Score:
    """An MSE is over the last 100 slots of its horizon; arrays are [MSE_HORIZONS]."""

    mse: NDArray[np.float64]  # mean of succeeded's and collided's
    filtered_mse: NDArray[np.float64]
    occupied_mse: NDArray[np.float64]
    probability: NDArray[np.float64]  # [cells, forecasts, FLAG_HORIZONS]
    update_us: float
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


def segment_mse(predicted: NDArray[np.floating], actual: NDArray[np.number]) -> NDArray[np.float64]:
    """[cells, series, slots] to the MSE of each series over each 100 slots: [series, segments]."""
    error = (predicted - actual).reshape(*actual.shape[:2], -1, SEGMENT_SLOTS)
    mse: NDArray[np.float64] = (
        np.vecdot(error, error).mean(axis=0, dtype=np.float64) / SEGMENT_SLOTS
    )
    return mse


def score(method: Method, truth: Truth) -> Score:
    raw, filtered, probabilities, seconds = [], [], [], []
    for now in truth.forecast_slots.tolist():
        started = time.perf_counter()
        prediction = method.predict(now)
        seconds.append(time.perf_counter() - started)
        ahead = np.s_[..., now : now + MAX_HORIZON_SLOTS]
        raw.append(segment_mse(prediction.counts, truth.counts[ahead]))
        filtered.append(segment_mse(prediction.counts[:, :2], truth.filtered[ahead]))
        probabilities.append(prediction.probability)
    by_series = np.mean(raw, axis=0)
    return Score(
        mse=by_series[:2].mean(axis=0),
        filtered_mse=np.mean(filtered, axis=(0, 1)),
        occupied_mse=by_series[2],
        probability=np.stack(probabilities, axis=1),
        update_us=float(np.median(seconds)) / len(truth.counts) * 1e6,
        truth=truth,
    )
