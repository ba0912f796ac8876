"""The state engines' metrics, labelled by kind of stream."""

from collections.abc import Callable
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from service.state.cache import Cache


class KindMetrics(NamedTuple):
    round_size: Histogram
    conflicts: Counter
    superseded: Counter
    damaged: Counter


class StateMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"slotcast_{name}", text, ["kind"], registry=registry)

        def counter(name: str, text: str) -> Counter:
            return Counter(f"slotcast_{name}", text, ["kind"], registry=registry)

        self._stored = gauge("stored_streams", "Streams in the store, over all replicas.")
        self._cached = gauge("cached_streams", "Streams in this replica's memory.")
        self._unsaved = gauge("unsaved_streams", "Streams that await write-back.")
        self._round_size = Histogram(
            "slotcast_round_operations",
            "Operations that shared one model call and one store round trip.",
            ["kind"],
            buckets=[2**power for power in range(10)],
            registry=registry,
        )
        self._counters = (
            counter("state_conflicts", "Answers computed again from the store's record."),
            counter("superseded_states", "Unsaved states given up for another replica's."),
            counter("damaged_snapshots", "Reads of a record that could not be decoded."),
        )

    def of(self, kind: str, cache: Cache[Any], count_stored: Callable[[], int]) -> KindMetrics:
        self._stored.labels(kind).set_function(count_stored)
        self._cached.labels(kind).set_function(lambda: len(cache.entries))
        self._unsaved.labels(kind).set_function(lambda: len(cache.unsaved_keys))
        counters = (counter.labels(kind) for counter in self._counters)
        return KindMetrics(self._round_size.labels(kind), *counters)
