"""Timing advance as an object that knows no transport."""

import asyncio
from collections.abc import Sequence
from typing import Any

from models.timing_advance.observations import Sample
from models.timing_advance.predictor import SUBJECT, Predictor
from service.errors import ApiError
from service.runtime import Runtime
from service.state import clock
from service.state.rounds import Batcher
from service.timing_advance.answers import Answer, answer
from service.timing_advance.memory import Memory, Report
from service.timing_advance.metrics import TaMetrics
from service.timing_advance.schemas import Observation, Question

Receipt = dict[str, Any]

_ANSWERED_AT_ONCE = 256


class TimingAdvanceService:
    """The methods for many give a result for each, in order, and a refusal in place of its own."""

    def __init__(self, runtime: Runtime) -> None:
        self._predictor = Predictor(runtime.model_folder(SUBJECT))
        self._memory, self._metrics = Memory(runtime), TaMetrics(runtime.registry)
        runtime.cell_deleters.append(self.delete)
        # Apart, so that a question that needs no store never waits for one.
        self._without_cell, self._with_cell = Batcher(self._answer), Batcher(self._answer)
        self._observing = Batcher(self.observe_many)

    async def predict(self, question: Question) -> Answer:
        batcher = self._without_cell if question.cell_id is None else self._with_cell
        return await batcher.join(question, 4 if question.validator == "svm" else 1)

    async def predict_many(self, questions: Sequence[Question]) -> list[Answer | ApiError]:
        answers = []
        for start in range(0, len(questions), _ANSWERED_AT_ONCE):
            answers += await self._answer(questions[start : start + _ANSWERED_AT_ONCE])
            await asyncio.sleep(0)  # let other requests in
        return answers

    async def _answer(self, questions: Sequence[Question]) -> list[Answer | ApiError]:
        known = await self._memory.recall([(each.cell_id, each.ue_id) for each in questions])
        answers = answer(self._predictor, questions, known)
        self._metrics.predicted(questions, answers)
        return answers

    async def observe(self, observation: Observation) -> Receipt:
        return await self._observing.join(observation, 2)

    async def observe_many(self, observed: Sequence[Observation]) -> list[Receipt | ApiError]:
        # Those with no time are a microsecond apart, or a UE's second would count as a repeat.
        first_s = clock.now() - 1e-6 * len(observed)
        reports = []
        for row, each in enumerate(observed, 1):
            time_s = first_s + 1e-6 * row if each.time is None else each.time
            sample = Sample(time_s, each.ta_index, each.scs_khz, each.rsrp_dbm)
            reports.append(Report(each.cell_id, each.ue_id, sample))
        receipts: list[Receipt | ApiError] = []
        for report, stored in zip(reports, await self._memory.observe(reports), strict=True):
            if isinstance(stored, ApiError):
                receipts.append(stored)
                continue
            cell, added, durable = stored
            self._metrics.observed(report, added)
            receipts.append(
                {
                    "durable": durable,
                    "repeated": added.repeated,
                    "history_kept": len(added.history),
                    "cell_observations": cell.count if cell else 0,
                }
            )
        return receipts

    async def delete(self, cell_id: str) -> None:
        """Erase what was learned of the cell, and its UEs' histories, on every replica."""
        await self._memory.forget(cell_id)

    def tally(self) -> dict[str, int]:
        """This replica's counts since its start."""
        return self._metrics.tally()
