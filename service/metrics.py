"""What all metrics share. Each part of the service declares its own."""

from collections.abc import Callable, Iterable, Sequence

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

LATENCY_BUCKETS_S = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)


def new_registry() -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    ProcessCollector(namespace="slotcast", registry=registry)
    return registry


class AtScrape(Collector):
    """Metrics worked out when Prometheus asks, so that requests pay only for plain additions."""

    def __init__(self, collect: Callable[[], Iterable[Metric]], registry: CollectorRegistry):
        self._collect = collect
        registry.register(self)

    def collect(self) -> Iterable[Metric]:
        return self._collect()


def labelled(
    family: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    text: str,
    labels: Sequence[str],
    values: Iterable[tuple[str | Sequence[str], float]],
) -> Metric:
    """A metric for `AtScrape`. Each value comes with its label, or a sequence of several."""
    metric = family(f"slotcast_{name}", text, labels=labels)
    for key, value in values:
        metric.add_metric([key] if isinstance(key, str) else key, value)
    return metric
