"""What the rivals share: counts averaged over steps, and a flag read from their forecast."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from models.rach.data.traces import Traces
from models.rach.evaluation.forecasters import FLAG_HORIZONS, Prediction
from models.rach.evaluation.scoring import Truth, f1
from models.rach.layout import MAX_HORIZON_SLOTS, STEP_SLOTS, interpolation

HORIZON_STEPS = MAX_HORIZON_SLOTS // STEP_SLOTS
HISTORY_STEPS = 192
Floats = NDArray[np.float32]


def step_means(traces: Traces) -> Floats:
    """Succeeded and collided, [cells, 2, steps]: as many values a second as our network reads."""
    counts = np.stack([traces.succeeded, traces.collided], axis=1)
    return counts.reshape(len(counts), 2, -1, STEP_SLOTS).mean(axis=-1, dtype=np.float32)


def to_slots(values: int) -> Floats:
    """The [values, slots] matrix that draws a line through the means of equal spans."""
    centres = (np.arange(values) + 0.5) * MAX_HORIZON_SLOTS / values
    return interpolation(centres, np.arange(MAX_HORIZON_SLOTS) + 0.5)


class Rival(ABC):
    thresholds = np.full(len(FLAG_HORIZONS), np.inf)

    @abstractmethod
    def fit(self, means: Floats, cpu_s: float) -> None:
        """Learn from `step_means` for this long."""

    @abstractmethod
    def forecast(self, history: Floats) -> Floats:
        """[cells, 2, HISTORY_STEPS] to [cells, 2, MAX_HORIZON_SLOTS]."""

    def choose_thresholds(self, traces: Traces) -> None:
        """It flags a forecast that peaks above the level with the best F1 on these cells."""
        truth, method = Truth(traces), Served(self, traces)
        counts = (method.predict(now).counts for now in truth.forecast_slots)
        peaks = np.stack([_peaks(each) for each in counts], axis=1)
        levels = np.arange(20, 54, 0.25)
        self.thresholds = np.array(
            [
                max(levels, key=lambda level: f1(peak > level, happened))
                for peak, happened in zip(peaks.T, truth.congestion_ahead.T, strict=True)
            ]
        )


def _peaks(counts: Floats) -> Floats:
    return np.stack([counts[:, 2, :slots].max(axis=1) for slots in FLAG_HORIZONS], axis=1)


class Served:
    """A rival as a scoring `Method`. Keeping its buffer of means is not charged to it."""

    def __init__(self, rival: Rival, traces: Traces) -> None:
        self._rival, self._means = rival, step_means(traces)

    def predict(self, now: int) -> Prediction:
        step = now // STEP_SLOTS
        both = self._rival.forecast(self._means[..., step - HISTORY_STEPS : step]).clip(min=0)
        counts = np.concatenate([both, both.sum(axis=1, keepdims=True)], axis=1)
        return Prediction(counts, (_peaks(counts) > self._rival.thresholds).astype(float))
