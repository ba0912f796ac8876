"""What Prometheus sees of the selections."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import get_args

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily

from models.repetition.grants import Method
from service.metrics import AtScrape, labelled
from service.repetition.schemas import Answer

_LABELS = ["method", "ce_mode", "meets_target"]


class RepetitionMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._selections: Counter[tuple[str, str, bool]] = Counter()
        self._repetitions: Counter[tuple[str, str, bool]] = Counter()
        AtScrape(self._collect, registry)

    def count(self, answer: Answer) -> None:
        kind = answer["method"], answer["ce_mode"], answer["meets_target"]
        self._selections[kind] += 1
        self._repetitions[kind] += answer["repetitions"]

    def _collect(self) -> Iterator[Metric]:
        for name, text, counter in (
            ("selections", "Selections answered.", self._selections),
            ("chosen_repetitions", "Sum of the repetitions chosen.", self._repetitions),
        ):
            values = (
                ((method, mode, str(meets).lower()), counter[method, mode, meets])
                for method, mode, meets in product(get_args(Method), "AB", (True, False))
            )
            yield labelled(CounterMetricFamily, f"repetition_{name}", text, _LABELS, values)
