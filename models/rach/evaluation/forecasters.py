"""The forecasters that a backtest compares, behind one interface."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from models.rach import layout
from models.rach.data.traces import Traces
from models.rach.forecast import Forecast
from models.rach.layout import MAX_HORIZON_SLOTS
from models.rach.predictor import FreshSlots, Predictor

FLAG_HORIZONS = (200, 400)


class Prediction(NamedTuple):
    counts: NDArray[np.float32]  # [cells, SERIES, MAX_HORIZON_SLOTS]
    probability: NDArray[np.float64]  # [cells, FLAG_HORIZONS]
    forecast: Forecast | None = None


class Method(Protocol):
    def predict(self, now: int) -> Prediction:
        """Forecast from slot `now` on, having seen only the slots before it. `now` only grows."""


class _Feed:
    """Spans of the traces, as the predictor takes them."""

    def __init__(self, traces: Traces) -> None:
        self._traces = traces
        self._settings = traces.preambles, traces.slot_ms, traces.split_known, traces.bin_slots
        self._description = layout.describe(*self._settings)

    def spans(self, starts: Sequence[int], slots: int) -> FreshSlots:
        """Every cell's span from the first start, then from the next, and so on."""
        traces = self._traces
        succeeded, collided = (
            windows(each, starts, slots) for each in (traces.succeeded, traces.collided)
        )
        if traces.pass_percent is None or traces.barring_time_s is None:
            description = np.concatenate([self._description] * len(starts))
        else:
            passing = windows(traces.pass_percent, starts, slots).mean(axis=1) / 100
            by_start = passing.reshape(len(starts), -1), traces.barring_time_s
            description = np.concatenate(layout.describe(*self._settings, *by_start))
        preambles = np.concatenate([traces.preambles] * len(starts))
        return FreshSlots.of_equal_length(succeeded + collided, collided, preambles, description)


def windows(values: NDArray[Any], starts: Sequence[int], slots: int) -> NDArray[Any]:
    """From [cells, ..., all slots] to [starts x cells, ..., slots]."""
    return np.concatenate([values[..., start : start + slots] for start in starts])


def _prediction(forecast: Forecast) -> Prediction:
    probability = np.stack([forecast.probability(horizon) for horizon in FLAG_HORIZONS], axis=1)
    return Prediction(forecast.counts(MAX_HORIZON_SLOTS), probability, forecast)


class Flsp:
    """What the service does: each slot enters the kept state once, and a long gap clears it."""

    def __init__(
        self, traces: Traces, predictor: Predictor, states: NDArray[np.float32] | None = None
    ):
        self._traces, self._predictor = traces, predictor
        self._states = predictor.blank(len(traces.preambles)) if states is None else states
        self._feed, self._restarts = _Feed(traces), traces.restarts()
        self._seen = 0

    def predict(self, now: int) -> Prediction:
        slots = self._traces.update_slots
        for start in range(self._seen, now, slots):
            self._states[self._restarts[:, start // slots]] = 0
            fresh = self._feed.spans([start], slots)
            self._states, forecast = self._predictor.update(self._states, fresh)
        self._seen = now
        return _prediction(forecast)


class Rolling:
    """The paper's baseline: the same network, restarted each time on a buffer and the update."""

    def __init__(self, traces: Traces, predictor: Predictor, buffer_slots: int) -> None:
        self._feed, self._predictor = _Feed(traces), predictor
        self._slots = buffer_slots + traces.update_slots

    def predict(self, now: int) -> Prediction:
        return self.predict_each([now])

    def predict_each(self, nows: Sequence[int]) -> Prediction:
        """It keeps no state, so many moments can share a batch: [nows x cells]."""
        slots = min(self._slots, nows[0])
        assert slots == self._slots or len(nows) == 1
        fresh = self._feed.spans([now - slots for now in nows], slots)
        _, forecast = self._predictor.update(self._predictor.blank(len(fresh.lengths)), fresh)
        return _prediction(forecast)


def persistence_flag(occupied: NDArray[Any], preambles: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Are the last 50 of `occupied` [cells, slots] over 55% of the preambles?"""
    return np.asarray(occupied[:, -50:].mean(axis=1) > 0.55 * preambles)


class Persistence:
    """The last update's mean goes on."""

    def __init__(self, traces: Traces) -> None:
        self._traces = traces

    def predict(self, now: int) -> Prediction:
        last = np.s_[:, now - self._traces.update_slots : now]
        succeeded, collided = self._traces.succeeded[last], self._traces.collided[last]
        series = np.stack([succeeded, collided, succeeded + collided], axis=1)
        level = series.mean(axis=-1, keepdims=True, dtype=np.float32)
        flag = persistence_flag(series[:, 2], self._traces.preambles)
        counts = np.broadcast_to(level, (*level.shape[:2], MAX_HORIZON_SLOTS))
        return Prediction(counts, np.outer(flag, np.ones(len(FLAG_HORIZONS))))
