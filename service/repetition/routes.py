"""POST a channel's SINR, and get its repetitions."""

from fastapi import APIRouter

from models.repetition.predictor import Predictor
from service.repetition.metrics import RepetitionMetrics
from service.repetition.schemas import RepetitionAnswer, RepetitionRequest
from service.repetition.selector import Answer, Selector
from service.runtime import Runtime


def router(runtime: Runtime) -> APIRouter:
    selector = Selector(Predictor(runtime.model_folder("repetition")))
    metrics = RepetitionMetrics(runtime.registry)
    routes = APIRouter(tags=["eMTC repetitions"])

    @routes.post("/repetition/select", response_model=RepetitionAnswer)
    async def select_repetitions(body: RepetitionRequest) -> Answer:
        """The coverage mode and the fewest allowed repetitions that meet the BLER target."""
        answer = await selector.select(body)
        metrics.count(answer)
        return answer

    return routes
