"""What Prometheus and the page see of timing advance."""

from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from itertools import product

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily

from models.timing_advance import units
from models.timing_advance.observations import Sample
from models.timing_advance.predictor import PREDICTORS, VALIDATORS
from service.errors import ApiError
from service.metrics import AtScrape, labelled
from service.timing_advance.answers import Answer
from service.timing_advance.memory import Report
from service.timing_advance.schemas import Question
from service.timing_advance.stored import AddedSample

_AWAITING_CHECK = 20_000  # UEs whose last answer is kept until they are next observed
_VERDICTS, _OUTCOMES = ("invalid", "valid"), ("missed", "right")


def _is_right(ta_index: int, scs_khz: int, truth: Sample, tolerance_cp: float) -> bool:
    true_steps = (truth.ta_index + 0.5) * scs_khz / truth.scs_khz
    return abs(ta_index + 0.5 - true_steps) <= tolerance_cp * units.CP_STEPS


def _counts(*labels: Sequence[str]) -> Counter[tuple[str, ...]]:
    return Counter(dict.fromkeys(product(*labels), 0))


class TaMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._predictions, self._validations = _counts(PREDICTORS), _counts(VALIDATORS, _VERDICTS)
        self._observations, self._held = _counts(("applied", "repeated")), _counts(_VERDICTS)
        self._checked_predictions, self._checked_valid = _counts(_OUTCOMES), _counts(_OUTCOMES)
        self._expected_misses = 0.0
        self._unchecked: OrderedDict[tuple[str | None, str], tuple[Answer, float]] = OrderedDict()
        AtScrape(self._collect, registry)

    def predicted(
        self, questions: Sequence[Question], answers: Sequence[Answer | ApiError]
    ) -> None:
        for question, answer in zip(questions, answers, strict=True):
            if isinstance(answer, ApiError):
                continue
            self._predictions[question.predictor,] += 1
            if answer["confidence"] is not None:
                self._expected_misses += 1 - answer["confidence"]
            if answer["held_ta_index"] is not None:
                self._validations[question.validator, _VERDICTS[answer["held_ta_valid"]]] += 1
            if question.ue_id:
                self._unchecked[question.cell_id, question.ue_id] = answer, question.tolerance_cp
        while len(self._unchecked) > _AWAITING_CHECK:
            self._unchecked.popitem(last=False)

    def observed(self, report: Report, added: AddedSample) -> None:
        self._observations["repeated" if added.repeated else "applied",] += 1
        if added.repeated:
            return
        if before := added.before:
            held = before.ta_index, before.scs_khz
            self._held[_VERDICTS[_is_right(*held, report.sample, units.DEFAULT_TOLERANCE_CP)],] += 1
        if asked := self._unchecked.pop(report[:2], None):
            answer, tolerance_cp = asked
            truth = answer["scs_khz"], report.sample, tolerance_cp
            self._checked_predictions[_OUTCOMES[_is_right(answer["ta_index"], *truth)],] += 1
            if answer["held_ta_valid"]:
                self._checked_valid[_OUTCOMES[_is_right(answer["held_ta_index"], *truth)],] += 1

    def tally(self) -> dict[str, int]:
        held_valid = sum(self._validations[name, "valid"] for name in VALIDATORS)
        return {
            "predictions": self._predictions.total(),
            "held_valid": held_valid,
            "held_invalid": self._validations.total() - held_valid,
            "observations": self._observations["applied",],
            "checked": self._checked_predictions.total(),
            "missed": self._checked_predictions["missed",],
            "checked_valid": self._checked_valid.total(),
            "wrongly_valid": self._checked_valid["missed",],
        }

    def _collect(self) -> Iterator[Metric]:
        result, later = ["result"], "by what the UE's next observation showed."
        for name, text, labels, counts in (
            ("predictions", "Questions answered.", ["predictor"], self._predictions),
            ("validations", "Verdicts on a held TA.", ["validator", *result], self._validations),
            ("observations", "Observations taken.", result, self._observations),
            ("held_outcomes", f"Held TAs, {later}", result, self._held),
            ("checked_predictions", f"Predicted TAs, {later}", result, self._checked_predictions),
            ("checked_valid", f"TAs called valid, {later}", result, self._checked_valid),
        ):
            yield labelled(CounterMetricFamily, f"ta_{name}", text, labels, counts.items())
        text = "Sum of one less the confidence, over predictions by auto."
        yield CounterMetricFamily("slotcast_ta_expected_misses", text, self._expected_misses)
