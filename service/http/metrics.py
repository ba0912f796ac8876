"""What Prometheus sees of requests."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from service.metrics import LATENCY_BUCKETS_S, AtScrape

Labels = tuple[str, str, int]  # method, route template, status


class Durations:
    def __init__(self, registry: CollectorRegistry) -> None:
        # The count in each bucket and past the last, then the sum.
        self._series: dict[Labels, list[float]] = defaultdict(
            lambda: [0] * (len(LATENCY_BUCKETS_S) + 2)
        )
        AtScrape(self._collect, registry)

    def add(self, labels: Labels, seconds: float) -> None:
        series = self._series[labels]
        series[bisect_left(LATENCY_BUCKETS_S, seconds)] += 1
        series[-1] += seconds

    def _collect(self) -> Iterator[Metric]:
        metric = HistogramMetricFamily(
            "slotcast_request_duration_seconds",
            "Time from a request's headers to its answer.",
            labels=["method", "route", "status"],
        )
        bounds = [floatToGoString(bound) for bound in (*LATENCY_BUCKETS_S, "inf")]  # type: ignore[no-untyped-call]
        for labels, (*counts, total_s) in self._series.items():
            buckets = list(zip(bounds, accumulate(counts), strict=True))
            metric.add_metric(list(map(str, labels)), buckets, total_s)
        yield metric
