"""The state engines' metrics, labelled by kind of stream."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from service.state.cache import Cache
from service.state.store import Counts


class KindMetrics(NamedTuple):
    events: Counter  # by type
    round_size: Histogram
    conflicts: Counter
    merged: Counter
    superseded: Counter
    damaged: Counter
    not_durable: Counter


class StateMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"slotcast_{name}", text, ["kind", *labels], registry=registry)

        def counter(name: str, text: str, label: str = "kind") -> Counter:
            return Counter(f"slotcast_{name}", text, [label], registry=registry)

        self.events = counter("events", "Events that this replica logged.", "type")
        self._stored = gauge("stored_streams", "Streams in the store, over all replicas.")
        self._marked = gauge("marked_streams", "Flagged, silent or overdue streams.", "mark")
        self._cached = gauge("cached_streams", "Streams in this replica's memory.")
        self._unsaved = gauge("unsaved_streams", "Streams that await write-back.")
        self._round_size = Histogram(
            "slotcast_round_operations",
            "Updates that shared one model call and one store round trip.",
            ["kind"],
            buckets=[2**power for power in range(12)],
            registry=registry,
        )
        self._counters = (
            counter("state_conflicts", "Answers computed again from the store's record."),
            counter("merged_states", "Unsaved states merged with the store's."),
            counter("superseded_states", "Unsaved states given up for the store's."),
            counter("damaged_snapshots", "Reads of a record that could not be decoded."),
            counter("not_durable_answers", "Updates answered without the store."),
        )

    def of(
        self, kind: str, marks: Sequence[str], cache: Cache[Any], counts: Callable[[], Counts]
    ) -> KindMetrics:
        def marked(mark: str) -> int:
            return counts().marked[mark]

        self._stored.labels(kind).set_function(lambda: counts().streams)
        for mark in marks:
            self._marked.labels(kind, mark).set_function(partial(marked, mark))
        self._cached.labels(kind).set_function(lambda: len(cache.entries))
        self._unsaved.labels(kind).set_function(lambda: len(cache.unsaved))
        counters = (counter.labels(kind) for counter in self._counters)
        return KindMetrics(self.events, self._round_size.labels(kind), *counters)
