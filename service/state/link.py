"""The store as the engines see it: once it fails, calls fail at once until a probe succeeds."""

import logging
import time
from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from service.metrics import LATENCY_BUCKETS_S
from service.state.store import Store, StoreAwayError

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)


class StoreLink:
    def __init__(self, store: Store, registry: CollectorRegistry) -> None:
        self.store = store
        self.up = False
        self._outage_logged = False
        up = Gauge("slotcast_store_up", "1 while the store takes writes.", registry=registry)
        up.set_function(lambda: self.up)
        self._failures = Counter(
            "slotcast_store_failures", "Store calls and probes that failed.", registry=registry
        )
        self._seconds = Histogram(
            "slotcast_store_duration_seconds",
            "Time of a successful store call.",
            buckets=LATENCY_BUCKETS_S,
            registry=registry,
        )

    async def call(self, method: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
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

    async def reconnect(self) -> None:
        try:
            await self.store.probe()
        except StoreAwayError as error:
            self._mark_away(error)
        else:
            self.up, self._outage_logged = True, False
            log.info("store up", extra={"store": self.store.location})

    def _mark_away(self, error: StoreAwayError) -> None:
        self._failures.inc()
        if not self._outage_logged:
            details = {"store": self.store.location, "cause": str(error)[:300]}
            log.warning("store away; answering from memory", extra=details)
        self.up, self._outage_logged = False, True
