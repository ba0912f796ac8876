"""POST a question about a UE's TA, or a TA that was granted."""

import time
from typing import Any

from fastapi import APIRouter

from models.timing_advance.predictor import SUBJECT, Predictor
from service.errors import ApiError
from service.runtime import Runtime
from service.state.rounds import Batcher
from service.timing_advance.answers import Answer, answer
from service.timing_advance.memory import Memory, Recalled, Report
from service.timing_advance.metrics import TaMetrics
from service.timing_advance.schemas import Observation, Observed, Prediction, Question
from service.timing_advance.subject import Sample

_NOTHING = Recalled()


def router(runtime: Runtime) -> APIRouter:
    predictor = Predictor(runtime.model_folder(SUBJECT))
    memory, metrics = Memory(runtime), TaMetrics(runtime.registry)
    runtime.cell_deleters.append(memory.forget)

    async def answer_alone(asked: list[Question]) -> list[Answer | ApiError]:
        return answer(predictor, asked, [_NOTHING] * len(asked))

    async def answer_from_memory(asked: list[Question]) -> list[Answer | ApiError]:
        known = await memory.recall([(each.cell_id or "", each.ue_id) for each in asked])
        return answer(predictor, asked, known)

    # Apart, so that a question that needs no store never waits for one.
    alone, from_memory, storing = (
        Batcher(answer_alone),
        Batcher(answer_from_memory),
        Batcher(memory.observe),
    )
    routes = APIRouter(prefix="/ta", tags=["timing advance"])

    @routes.post("/predict", response_model=Prediction)
    async def predict_ta(body: Question) -> Answer:
        """The TA to use now, and whether the held one is still valid. Changes nothing."""
        rounds = alone if body.cell_id is None else from_memory
        reply = await rounds.join(body, 4 if body.validator == "svm" else 1)
        metrics.predicted(reply)
        return reply

    @routes.post("/observe", response_model=Observed)
    async def observe_ta(body: Observation) -> dict[str, Any]:
        """Keep a granted TA in the UE's history, and learn the cell from it."""
        time_s = time.time() if body.time is None else body.time
        sample = Sample(time_s, body.ta_index, body.scs_khz, body.rsrp_dbm)
        cell, noted, durable = await storing.join(Report(body.cell_id, body.ue_id, sample), 2)
        metrics.observed(sample, noted)
        return {
            "durable": durable,
            "repeated": noted.repeated,
            "history_kept": len(noted.ue.samples) if noted.ue else 0,
            "cell_observations": cell.count if cell else 0,
        }

    return routes
