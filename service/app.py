"""Puts the subjects' routes together into one application."""

from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException

from service import operations
from service.devices import mqtt
from service.devices import routes as devices
from service.errors import ApiError, ErrorResponse, internal_error, invalid
from service.events import routes as events
from service.http import docs
from service.http.access import HEALTH_PATHS
from service.http.bodies import JSON, error_response, json_response
from service.http.direct import Direct
from service.http.gateway import Gateway
from service.page import routes as page
from service.rach import routes as rach
from service.repetition import routes as repetition
from service.runtime import Runtime
from service.timing_advance import routes as timing_advance

ROUTERS = (
    rach.router,
    timing_advance.router,
    devices.router,
    repetition.router,
    events.router,
    operations.router,
    page.router,
)
_REFUSAL = {"model": ErrorResponse, "description": "Refused; nothing has changed."}


async def _as_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error_response(error)
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        return error_response(invalid({**problem, "loc": problem["loc"][1:]}))
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
        if status in (404, 405) and message == HTTPStatus(status).phrase:
            message = f"no {request.method} route at this path; /docs lists the routes"
        code = HTTPStatus(status).name.lower()
        body = {"error": {"code": code, "status": status, "message": str(message)}}
        return json_response(body, status, error.headers)
    return error_response(internal_error())


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds what the gateway sees to in FastAPI's place: the key, and bodies' formats."""
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, methods in document["paths"].items():
            for operation in methods.values():
                operation["security"] = [] if path in HEALTH_PATHS else [{"key": []}, {}]
        for route in iter_route_contexts(self.routes):
            if marked := Direct.of(route.endpoint):
                _list_formats(document["paths"].get(route.path_format, {}), marked.media)
        return document


def _list_formats(methods: dict[str, Any], media_types: tuple[str, ...]) -> None:
    if operation := methods.get("post"):
        for part in (operation["requestBody"], operation["responses"]["200"]):
            part["content"] = dict.fromkeys(media_types, part["content"][JSON])


def create_app(runtime: Runtime) -> Gateway:
    """The ASGI app. Serve it inside `runtime.running()`."""
    app = _App(
        title="slotcast",
        summary="Real-time predictions for cellular IoT.",
        version=version("slotcast"),
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        redirect_slashes=False,
        responses={"4XX": _REFUSAL, "503": _REFUSAL},
        exception_handlers=dict.fromkeys(
            (ApiError, RequestValidationError, HTTPException, Exception), _as_error
        ),
    )
    app.include_router(docs.router())
    for build in ROUTERS:
        app.include_router(build(runtime))
    mqtt.subscribe(runtime)
    return Gateway(app, runtime)
