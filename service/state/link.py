"""The store as the engines see it: once it fails, calls fail at once until a probe succeeds."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from service.metrics import LATENCY_BUCKETS_S, AtScrape
from service.state.store import Store, StoreAwayError, StoreSetupError

log = logging.getLogger(__name__)

_QUERIES_AT_ONCE = 4


class StoreLink:
    def __init__(self, store: Store, registry: CollectorRegistry) -> None:
        self.store = store
        self.up = False
        self._changed_at = time.monotonic()
        self._outage_logged = False
        self._outages, self._past_outages_s = 0, 0.0
        self._queries = asyncio.Semaphore(_QUERIES_AT_ONCE)
        self._failures = Counter(
            "slotcast_store_failures", "Store calls and probes that failed.", registry=registry
        )
        self._seconds = Histogram(
            "slotcast_store_duration_seconds",
            "Time of a successful store call.",
            buckets=LATENCY_BUCKETS_S,
            registry=registry,
        )
        AtScrape(self._metrics, registry)

    @property
    def up_for_s(self) -> float:
        return time.monotonic() - self._changed_at if self.up else 0

    async def call[**P, T](
        self, method: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call one of the store's methods. No request waits on a store known to be away."""
        if not self.up:
            raise StoreAwayError
        started = time.perf_counter()
        try:
            result = await method(*args, **kwargs)
        except StoreAwayError as error:
            self._mark_away(error)
            raise
        self._seconds.observe(time.perf_counter() - started)
        return result

    async def query[**P, T](
        self, method: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """As `call`, for all but rounds. These take turns, so none can crowd out an update."""
        async with self._queries:
            return await self.call(method, *args, **kwargs)

    async def reconnect(self, starting: bool = False) -> None:
        """Raises StoreSetupError only when `starting`; later it is one more outage."""
        try:
            await self.store.probe()
        except StoreAwayError as error:
            if starting and isinstance(error, StoreSetupError):
                raise
            self._mark_away(error)
        else:
            if self._outage_logged:
                self._past_outages_s += time.monotonic() - self._changed_at
            self.up, self._outage_logged, self._changed_at = True, False, time.monotonic()
            log.info("store up", extra={"store": self.store.location})

    def _mark_away(self, error: StoreAwayError) -> None:
        self._failures.inc()
        if not self._outage_logged:
            self._outages += 1
            self._changed_at = time.monotonic()
            details = {"store": self.store.location, "cause": str(error)[:300]}
            log.warning("store away; answering from memory", extra=details)
        self.up, self._outage_logged = False, True

    def _metrics(self) -> Iterator[Metric]:
        away_s = self._past_outages_s + (0 if self.up else time.monotonic() - self._changed_at)
        yield GaugeMetricFamily("slotcast_store_up", "1 while the store takes writes.", self.up)
        for name, text, value in (
            ("outages", "Times that the store went away.", self._outages),
            ("away_seconds", "Time that the store has been away.", away_s),
            ("repairs", "Times that a damaged SQLite file was rebuilt.", self.store.repairs),
        ):
            yield CounterMetricFamily(f"slotcast_store_{name}", text, value)
