"""The forecasters that a backtest compares, behind one interface."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from models.rach import layout
from models.rach.forecast import Forecast
from models.rach.layout import MAX_HORIZON_SLOTS
from models.rach.predictor import FreshSlots, Predictor
from models.rach.streams import UPDATE_SLOTS
from models.rach.traces import Traces

FLAG_HORIZONS = (200, 400)


@dataclass(frozen=True)
class Feed:
    """Traces as a controller reports them."""

    traces: Traces
    occupied_only: bool = False
    bin_slots: int = 1
    barring_told: bool = False

    @property
    def update_slots(self) -> int:
        return max(UPDATE_SLOTS, self.bin_slots)

    def counts(self, start: int, end: int) -> NDArray[np.float32]:
        """Succeeded and collided, [2, cells, slots], with each bin spread over its slots."""
        span = np.s_[:, start:end]
        counts = np.stack(
            [self.traces.succeeded[span], self.traces.collided[span]], dtype=np.float32
        )
        if self.bin_slots == 1:
            return counts
        bins = counts.reshape(2, counts.shape[1], -1, self.bin_slots)
        means: NDArray[np.float32] = bins.mean(axis=-1)
        return means.repeat(self.bin_slots, axis=-1)

    def fresh(self, start: int, end: int) -> FreshSlots:
        traces = self.traces
        succeeded, collided = self.counts(start, end)
        barring: tuple[Any, ...] = ()
        if self.barring_told and traces.pass_percent is not None:
            barring = traces.pass_percent[:, start:end].mean(axis=1) / 100, traces.barring_time_s
        description = layout.describe(
            traces.preambles, traces.slot_ms, not self.occupied_only, self.bin_slots, *barring
        )
        known_collided = collided * (not self.occupied_only)
        return FreshSlots.of_equal_length(
            succeeded + collided, known_collided, traces.preambles, description
        )


class Prediction(NamedTuple):
    counts: NDArray[np.float32]  # [cells, SERIES, MAX_HORIZON_SLOTS]
    probability: NDArray[np.float64]  # [cells, FLAG_HORIZONS]
    forecast: Forecast | None = None


class Method(Protocol):
    def predict(self, now: int) -> Prediction:
        """Forecast from slot `now` on, having seen only the slots before it. `now` only grows."""


def _prediction(forecast: Forecast) -> Prediction:
    probability = np.stack([forecast.probability(horizon) for horizon in FLAG_HORIZONS], axis=1)
    return Prediction(forecast.counts(MAX_HORIZON_SLOTS), probability, forecast)


class Flsp:
    """What the service does: each slot enters the kept state once."""

    def __init__(self, feed: Feed, predictor: Predictor, states: NDArray[np.float32] | None = None):
        self._feed, self._predictor = feed, predictor
        self._states = predictor.blank(len(feed.traces.preambles)) if states is None else states
        self._seen = 0

    def predict(self, now: int) -> Prediction:
        for start in range(self._seen, now, self._feed.update_slots):
            fresh = self._feed.fresh(start, start + self._feed.update_slots)
            self._states, forecast = self._predictor.update(self._states, fresh)
        self._seen = now
        return _prediction(forecast)


class Rolling:
    """The paper's baseline: the same network, restarted each time on a buffer and the update."""

    def __init__(self, feed: Feed, predictor: Predictor, buffer_slots: int) -> None:
        self._feed, self._predictor = feed, predictor
        self._slots = buffer_slots + feed.update_slots

    def predict(self, now: int) -> Prediction:
        fresh = self._feed.fresh(max(0, now - self._slots), now)
        _, forecast = self._predictor.update(self._predictor.blank(len(fresh.lengths)), fresh)
        return _prediction(forecast)


class Persistence:
    """The last update's mean goes on; flag when the last 50 slots are over 55% occupied."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def predict(self, now: int) -> Prediction:
        succeeded, collided = self._feed.counts(now - self._feed.update_slots, now)
        occupied = succeeded + collided
        level = np.stack([succeeded, collided, occupied], axis=1).mean(axis=-1, keepdims=True)
        flag = (
            occupied[:, -50:].mean(axis=1, keepdims=True)
            > 0.55 * self._feed.traces.preambles[:, None]
        )
        counts = np.broadcast_to(level, (*level.shape[:2], MAX_HORIZON_SLOTS))
        return Prediction(counts, flag.repeat(len(FLAG_HORIZONS), axis=1).astype(float))
