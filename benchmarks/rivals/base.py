"""What the rivals share: counts averaged over steps, and a flag read from their forecast."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from models.rach.data.traces import Trace
from models.rach.evaluation.forecasters import Prediction
from models.rach.evaluation.scoring import f1
from models.rach.evaluation.timeline import Rows, Timeline
from models.rach.evaluation.truth import FLAG_HORIZONS, Truth
from models.rach.knots import interpolation
from models.rach.layout import MAX_HORIZON_SLOTS

STEP_SLOTS = 25
HORIZON_STEPS = MAX_HORIZON_SLOTS // STEP_SLOTS
HISTORY_STEPS = 192
Floats = NDArray[np.float32]


def step_means(traces: Sequence[Trace]) -> Floats:
    """Succeeded and collided, [cells, 2, steps]: as many values a second as our network reads."""
    counts = np.array([(each.occupied - each.collided, each.collided) for each in traces])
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

    def choose_thresholds(self, truth: Truth) -> None:
        """It flags a forecast that peaks above the level with the best F1 on these cells."""
        method, [rows] = AsMethod(self, truth.timeline), truth.scored.nonzero()
        batches = np.array_split(rows, len(rows) // 200 + 1)
        peaks = np.concatenate([_peaks(method.predict(batch).counts) for batch in batches])
        levels = np.arange(20, 54, 0.25)
        self.thresholds = np.array(
            [
                max(levels, key=lambda level: f1(peak > level, happened))
                for peak, happened in zip(peaks.T, truth.congestion_ahead[rows].T, strict=True)
            ]
        )


def _peaks(counts: Floats) -> Floats:
    return np.stack([counts[:, 2, :slots].max(axis=1) for slots in FLAG_HORIZONS], axis=1)


class AsMethod:
    """A rival as the backtest calls it. Keeping its buffer of means is not charged to it."""

    stateless = True

    def __init__(self, rival: Rival, timeline: Timeline) -> None:
        self._rival, self._timeline = rival, timeline
        self._history = sliding_window_view(step_means(timeline.traces), HISTORY_STEPS, axis=-1)

    def predict(self, rows: Rows, resolution_slots: int = 1) -> Prediction:
        cells = self._timeline.cells(rows)
        first = self._timeline.slots_so_far(rows, cells) // STEP_SLOTS - HISTORY_STEPS
        both = self._rival.forecast(self._history[cells, :, first.clip(0)]).clip(min=0)
        counts = np.concatenate([both, both.sum(axis=1, keepdims=True)], axis=1)
        return Prediction(counts, (_peaks(counts) > self._rival.thresholds).astype(float))
