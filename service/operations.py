"""Routes for whoever runs the service: health, models and metrics."""

from typing import Literal

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, Field

from models.folders.folder import Card
from service.runtime import Runtime


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(Health):
    store: Literal["up", "away"] = Field(description="While away, answers are not `durable`.")


class Models(BaseModel):
    models: dict[str, Card] = Field(description="Each subject's model card.")


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(tags=["operating"])

    @routes.get("/healthz", summary="The process is alive")
    async def health() -> Health:
        return Health()

    @routes.get("/readyz", summary="It can forecast, with the store or without")
    async def readiness() -> Readiness:
        return Readiness(store="up" if runtime.link.up else "away")

    @routes.get("/models", summary="The models being served")
    async def models() -> Models:
        return Models(models=runtime.cards)

    @routes.get(
        "/metrics",
        summary="Metrics for Prometheus",
        response_class=Response,
        responses={200: {"content": {"text/plain": {}}}},
    )
    async def metrics() -> Response:
        for prepare in runtime.before_scrape:
            await prepare()
        return Response(generate_latest(runtime.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return routes
