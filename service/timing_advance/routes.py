"""POST questions about UEs' TAs, or TAs that were granted."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ValidationError

from service.errors import ApiError, invalid
from service.http.admission import admit
from service.http.direct import direct
from service.runtime import Runtime
from service.timing_advance import schemas
from service.timing_advance.answers import Answer
from service.timing_advance.schemas import Observation, Question
from service.timing_advance.service import Receipt, TimingAdvanceService

_RESULT_BYTES, _REQUEST_S = 350, 2e-5  # of one request in a bulk


async def _each_alone[Body: BaseModel](
    model: type[Body],
    requests: Sequence[Any],
    handle: Callable[[list[Body]], Awaitable[list[dict[str, Any] | ApiError]]],
) -> dict[str, Any]:
    await admit(answer_bytes=_RESULT_BYTES * len(requests), work_s=_REQUEST_S * len(requests))
    validate, accepted, refused = model.__pydantic_validator__.validate_python, [], {}
    for row, request in enumerate(requests):
        try:
            accepted.append(validate(request))
        except ValidationError as error:
            refused[row] = invalid(error.errors(include_url=False, include_input=False)[0])
    results = await handle(accepted)
    for row, refusal in refused.items():
        results.insert(row, refusal)
    return {"results": [{"error": r.body} if isinstance(r, ApiError) else r for r in results]}


def router(runtime: Runtime) -> APIRouter:
    service = runtime.service(TimingAdvanceService)
    routes = APIRouter(prefix="/ta", tags=["timing advance"])

    @routes.post("/predict", response_model=schemas.Prediction)
    @direct()
    async def predict_ta(body: Question) -> Answer:
        """The TA to use now, and whether the held one is still valid. Changes nothing."""
        return await service.predict(body)

    @routes.post("/predict/bulk", response_model=schemas.Predictions)
    @direct()
    async def predict_many_tas(body: schemas.Questions) -> dict[str, Any]:
        """Many questions, answered in order. A bad one fails alone."""
        return await _each_alone(Question, body.requests, service.predict_many)

    @routes.post("/observe", response_model=schemas.Observed)
    @direct()
    async def observe_ta(body: Observation) -> Receipt:
        """Keep a granted TA in the UE's history, and learn the cell from it."""
        return await service.observe(body)

    @routes.post("/observe/bulk", response_model=schemas.AllObserved)
    @direct()
    async def observe_many_tas(body: schemas.Observations) -> dict[str, Any]:
        """Many observations, of any cells, taken in order. A bad one fails alone."""
        return await _each_alone(Observation, body.requests, service.observe_many)

    return routes
