"""The forecasters that a backtest compares, behind one interface."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError
from models.rach import layout, step
from models.rach.data.congestion import THROUGH_SHARE, busy_share
from models.rach.evaluation.timeline import Rows, Timeline
from models.rach.evaluation.truth import FLAG_HORIZONS
from models.rach.forecast import Forecast
from models.rach.layout import MAX_HORIZON_SLOTS
from models.rach.predictor import Predictor

_PLAIN_FLAG_SHARE = 0.55  # of the preambles, in a cell with no limit of grants


class Prediction(NamedTuple):
    counts: NDArray[np.float32]  # [rows, SERIES, MAX_HORIZON_SLOTS / resolution_slots]
    probability: NDArray[np.float64]  # [rows, FLAG_HORIZONS]


class Method(Protocol):
    stateless: bool  # it can take any rows; otherwise it is given each of the timeline's ticks

    def predict(self, rows: Rows, resolution_slots: int) -> Prediction:
        """Forecast from the end of each row, having seen nothing after it."""


def _prediction(forecast: Forecast, resolution_slots: int) -> Prediction:
    probability = np.stack([forecast.probability(horizon) for horizon in FLAG_HORIZONS], axis=1)
    return Prediction(forecast.counts(MAX_HORIZON_SLOTS, resolution_slots), probability)


class Served:
    """What the service does with each update, its gaps and its timetable included."""

    stateless = False

    def __init__(
        self, timeline: Timeline, predictor: Predictor, kept: step.Kept | None = None
    ) -> None:
        for cell, (field, reason) in predictor.unusable(timeline.conditions).items():
            raise InputError(f"{timeline.traces[cell].name}: {field} cannot be used: {reason}")
        self._timeline, self._predictor = timeline, predictor
        self._kept = kept or step.blank(predictor, len(timeline.traces))
        self._gaps = np.concatenate([trace.gaps() for trace in timeline.traces])

    def forecast(self, rows: Rows) -> Forecast:
        if len(rows) < len(self._kept.memory):
            self._kept = step.Kept._make(part[: len(rows)] for part in self._kept)
        fresh, gaps = self._timeline.fresh(rows), self._gaps[rows]
        self._kept, outlook = step.advance(
            self._predictor, self._kept, fresh, gaps if gaps.any() else None
        )
        return outlook.forecast

    def predict(self, rows: Rows, resolution_slots: int) -> Prediction:
        return _prediction(self.forecast(rows), resolution_slots)


class Rolling:
    """The paper's baseline: the same network, restarted each time on a buffer and the update."""

    stateless = True

    def __init__(self, timeline: Timeline, predictor: Predictor, buffer_slots: int) -> None:
        self._timeline, self._predictor = timeline, predictor
        self._slots = timeline.update_slots + buffer_slots

    def predict(self, rows: Rows, resolution_slots: int) -> Prediction:
        fresh = self._timeline.fresh(rows, self._slots)
        _, forecast = self._predictor.update(self._predictor.blank(len(rows)), fresh)
        return _prediction(forecast, resolution_slots)


def persistence_flag(occupied: NDArray[Any], preambles: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Is the later half of an update, `occupied` [cells, slots], over 55% of the preambles?"""
    later = occupied[:, occupied.shape[1] // 2 :]
    return np.asarray(later.mean(axis=1) > _PLAIN_FLAG_SHARE * preambles)


class Persistence:
    """The last update's mean goes on. It flags as `persistence_flag` does, and sooner in
    proportion where the cell has few grants."""

    stateless = True

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        preambles, grants = timeline.conditions[:, [layout.PREAMBLES, layout.GRANTS]].T
        sooner = busy_share(preambles, grants) / (1 - THROUGH_SHARE)
        self._flag_above = _PLAIN_FLAG_SHARE * sooner * preambles

    def predict(self, rows: Rows, resolution_slots: int) -> Prediction:
        slots = self._timeline.update_slots
        occupied, collided = self._means(rows, slots)
        flag = self._means(rows, -(-slots // 2))[0] > self._flag_above[self._timeline.cells(rows)]
        level = np.stack([occupied - collided, collided, occupied], axis=1, dtype=np.float32)
        shape = *level.shape, MAX_HORIZON_SLOTS // resolution_slots
        probability = np.outer(flag, np.ones(len(FLAG_HORIZONS)))
        return Prediction(np.broadcast_to(level[..., None], shape), probability)

    def _means(self, rows: Rows, slots: NDArray[np.int64]) -> NDArray[np.float64]:
        fresh = self._timeline.fresh(rows, slots)
        values = np.diff(fresh.ends, prepend=0)
        sums = np.add.reduceat(fresh.counts, fresh.ends - values, axis=1, dtype=float)
        summed_slots = values * fresh.conditions[:, layout.BIN_SLOTS]
        return np.asarray(sums / summed_slots)
