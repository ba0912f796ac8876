"""What Prometheus sees of timing advance."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily

from models.timing_advance import units
from models.timing_advance.predictor import PREDICTORS, VALIDATORS
from service.metrics import AtScrape, labelled
from service.timing_advance.answers import Answer
from service.timing_advance.subject import Noted, Sample


def _metres(sample: Sample) -> float:
    return float(units.to_metres(sample.ta_index, units.step_m(sample.scs_khz)))


class TaMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counts(*labels: tuple[str, ...]) -> Counter[tuple[str, ...]]:
            return Counter(dict.fromkeys(labels, 0))

        self._predictions = counts(*((name,) for name in PREDICTORS))
        self._validations = counts(
            *((name, say) for name in VALIDATORS for say in ("valid", "invalid"))
        )
        self._observations = counts(("applied",), ("repeated",))
        self._held = counts(("valid",), ("invalid",))
        self._expected_misses = 0.0
        AtScrape(self._collect, registry)

    def predicted(self, answer: Answer) -> None:
        self._predictions[answer["predictor"],] += 1
        if answer["confidence"] is not None:
            self._expected_misses += 1 - answer["confidence"]
        if answer["held_ta_index"] is not None:
            self._validations[
                answer["validator"], "valid" if answer["held_ta_valid"] else "invalid"
            ] += 1

    def observed(self, sample: Sample, noted: Noted) -> None:
        self._observations["repeated" if noted.repeated else "applied",] += 1
        if noted.before:
            steps = abs(_metres(sample) - _metres(noted.before)) / units.step_m(sample.scs_khz)
            self._held["valid" if round(steps, 3) <= units.TOLERANCE_STEPS else "invalid",] += 1

    def _collect(self) -> Iterator[Metric]:
        for name, text, labels, counts in (
            ("predictions", "Questions answered.", ["predictor"], self._predictions),
            ("validations", "Verdicts on a held TA.", ["validator", "result"], self._validations),
            ("observations", "Observations taken.", ["result"], self._observations),
            (
                "held_outcomes",
                "What the next observation showed a TA to be.",
                ["result"],
                self._held,
            ),
        ):
            yield labelled(CounterMetricFamily, f"ta_{name}", text, labels, counts.items())
        text = "Sum of one less the confidence, over predictions by auto."
        yield CounterMetricFamily("slotcast_ta_expected_misses", text, self._expected_misses)
