"""Serves the live page, whose files hold no data, and what it reads with the viewer's key."""

from functools import cache
from importlib.resources import files
from pathlib import PurePath
from typing import Annotated

import msgspec
from fastapi import APIRouter, HTTPException, Query, Response

from service.events.routes import Subject, Types
from service.http.bodies import json_response
from service.http.fields import PageLimit, StreamId
from service.page import schemas
from service.page.cells import CellFilter, CellReads
from service.page.devices import DeviceFilter, DeviceReads
from service.page.timing_advance import SharedTally
from service.runtime import Runtime

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-cache",
    "X-Content-Type-Options": "nosniff",
}

Search = Annotated[str, Query(max_length=128, description="Part of an id or name, in any case.")]


@cache
def _static() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in (files(__package__) / "static").iterdir()}


def _file(name: str, status: int = 200) -> Response:
    return Response(_static()[name], status, _HEADERS, _MEDIA_TYPES[PurePath(name).suffix])


def page(status: int = 200) -> Response:
    response = _file("index.html", status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def router(runtime: Runtime) -> APIRouter:
    cells, devices, tally = CellReads(runtime), DeviceReads(runtime), SharedTally(runtime)
    routes = APIRouter(tags=["live page"])

    @routes.get("/", response_class=Response, responses={200: {"content": {"text/html": {}}}})
    async def live_page() -> Response:
        """What is wrong now, what is coming, and what happened."""
        return page()

    @routes.get("/page/{name}", include_in_schema=False)
    async def script_or_style(name: str) -> Response:
        if name not in _static() or not name.endswith((".js", ".css")):
            raise HTTPException(404)
        return _file(name)

    @routes.get("/live/ranking")
    async def rank_cells(
        q: Search = "", show: CellFilter = "all", limit: PageLimit = 50
    ) -> schemas.Ranking:
        """The fleet's counts, next bursts and riskiest cells. A large one is read less often."""
        return await cells.ranking(q, show, limit)

    @routes.get("/live/cell")
    async def view_cell(cell_id: Annotated[StreamId, Query(examples=["a"])]) -> schemas.CellView:
        """A cell's risk, lead-up and forecast. Nothing is foretold of a silent one."""
        return await cells.view(cell_id)

    @routes.get("/live/devices", response_model=schemas.DeviceFleet)
    async def list_overdue_first(
        q: Search = "", show: DeviceFilter = "all", limit: PageLimit = 50
    ) -> Response:
        """The devices' counts and next hour, and a list with the overdue ones first."""
        return json_response(await devices.fleet(q, show, limit))

    @routes.get("/live/device", response_model=schemas.DeviceView)
    async def view_device(device_id: Annotated[StreamId, Query(examples=["meter-1"])]) -> Response:
        """A device, with the times of its latest uplinks."""
        return json_response(await devices.view(device_id))

    @routes.get("/live/timing-advance")
    async def count_timing_advance() -> schemas.TaTally:
        """Predictions, verdicts and misses of all replicas, in the last hour."""
        return await tally.last_hour()

    @routes.get("/live/events", response_model=schemas.LatestEvents)
    async def latest_events(
        types: Types, subject: Subject = None, limit: PageLimit = 20
    ) -> Response:
        """The latest events, newest first."""
        events = await runtime.events.latest(limit, types=types, subject=subject or "")
        return json_response({"events": msgspec.to_builtins(events)})

    return routes
