"""What Prometheus sees of the devices."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

import numpy as np
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from models.devices.forecast import EARLIEST, LATEST, TOLERANCE
from models.devices.predictor import OUTLOOK
from service.devices.answers import Census
from service.errors import ApiError
from service.metrics import AtScrape, labelled

SOURCES = ("chirpstack", "tts", "uplinks", "mqtt")
RESULTS = ("accepted", "duplicate", "join", "ignored", "refused", "invalid")
_REST_PER_CENSUS = 100  # times its length, so that counting takes a hundredth of the replica
_SCORED_AT_ONCE = 256


class DeviceMetrics:
    def __init__(
        self, take_census: Callable[[], Awaitable[Census]], registry: CollectorRegistry
    ) -> None:
        self._take_census = take_census
        self.events = {source: dict.fromkeys(RESULTS, 0) for source in SOURCES}
        self.not_durable = 0
        self._outcomes: list[tuple[bytes, float]] = []
        self._scored = self._right = self._covered = 0
        self._census: Census | None = None
        self._counting: asyncio.Task[None] | None = None
        self._next_census = 0.0
        AtScrape(self._collect, registry)

    def score(self, outcome: tuple[bytes, float]) -> None:
        self._outcomes.append(outcome)
        if len(self._outcomes) >= _SCORED_AT_ONCE:
            self._score_waiting()

    def _score_waiting(self) -> None:
        outlooks = np.frombuffer(b"".join([outlook for outlook, _ in self._outcomes]), OUTLOOK)
        gaps_s = np.array([gap_s for _, gap_s in self._outcomes])
        self._outcomes.clear()
        earliest_s, latest_s = outlooks["quantiles_s"][:, [EARLIEST, LATEST]].T
        self._scored += int((outlooks["next_s"] > 0).sum())
        self._right += int((np.abs(outlooks["next_s"] - gaps_s) <= TOLERANCE * gaps_s).sum())
        self._covered += int(((earliest_s <= gaps_s) & (gaps_s <= latest_s)).sum())

    async def _count(self) -> None:
        """From the store, not the cache: a device that fell silent before a restart counts."""
        began = time.monotonic()
        with suppress(ApiError):
            self._census = await self._take_census()
        self._next_census = began + _REST_PER_CENSUS * min(time.monotonic() - began, 6)

    def _collect(self) -> Iterator[Metric]:
        events = (
            ((source, result), count)
            for source, counts in self.events.items()
            for result, count in counts.items()
        )
        text = "Uplinks and other events."
        yield labelled(CounterMetricFamily, "devices_events", text, ["source", "result"], events)
        self._score_waiting()
        for name, text, value in (
            ("not_durable_answers", "Answers that the store did not confirm.", self.not_durable),
            ("scored_uplinks", "Uplinks that scored the forecast before them.", self._scored),
            ("right_forecasts", "Scored forecasts within 3.5% of the gap.", self._right),
            ("covered_forecasts", "Scored forecasts whose 80% interval held.", self._covered),
        ):
            yield CounterMetricFamily(f"slotcast_devices_{name}", text, value)

        # A scrape never waits for a scan: it gives the last count, and may start the next.
        if time.monotonic() >= self._next_census and (not self._counting or self._counting.done()):
            self._counting = asyncio.create_task(self._count())
        text = "Devices of all replicas, at the last count."
        statuses = self._census.by_status if self._census else {}
        by_profile = self._census.by_profile.tolist() if self._census else []
        profiles = ((str(profile), count) for profile, count in enumerate(by_profile))
        yield labelled(GaugeMetricFamily, "devices_by_status", text, ["status"], statuses.items())
        yield labelled(GaugeMetricFamily, "devices_by_profile", text, ["profile"], profiles)
