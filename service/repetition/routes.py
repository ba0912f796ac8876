"""POST a channel's SINR, and get its repetitions."""

from fastapi import APIRouter

from service.http.direct import direct
from service.repetition.schemas import Answer, RepetitionAnswer, RepetitionRequest
from service.repetition.service import RepetitionService
from service.runtime import Runtime


def router(runtime: Runtime) -> APIRouter:
    service = runtime.service(RepetitionService)
    routes = APIRouter(tags=["eMTC repetitions"])

    @routes.post("/repetition/select", response_model=RepetitionAnswer)
    @direct()
    async def select_repetitions(body: RepetitionRequest) -> Answer:
        """The coverage mode and the fewest allowed repetitions that meet the BLER target."""
        return await service.select(body)

    return routes
