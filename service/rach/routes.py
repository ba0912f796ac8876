"""POST slots, and read, list or delete cells."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Response
from pydantic import TypeAdapter, ValidationError

from models.rach.predictor import Predictor
from service.errors import ApiError, invalid
from service.http.bodies import JSON, MSGPACK, json_response
from service.http.direct import Media
from service.http.fields import Cursor, PageLimit, StreamId
from service.rach import live
from service.rach.answers import Body, refusal_body, to_bodies
from service.rach.metrics import RachMetrics
from service.rach.schemas import (
    FEW_FIELDS,
    Answer,
    Bulk,
    BulkAnswer,
    CellAnswer,
    CellPage,
    CellUpdate,
    Update,
)
from service.rach.series import Form
from service.rach.subject import Cells
from service.rach.updates import Read, to_report
from service.runtime import Runtime

CellId = Annotated[StreamId, Path(examples=["a"])]

_MSGPACK_TOO = {
    "requestBody": {"content": {MSGPACK: {"schema": {"$ref": "#/components/schemas/Bulk"}}}},
    "responses": {
        "200": {"content": {MSGPACK: {"schema": {"$ref": "#/components/schemas/BulkAnswer"}}}}
    },
}


def router(runtime: Runtime) -> APIRouter:
    folder = runtime.model_folder("rach", runtime.settings.rach_model)
    cells = Cells(Predictor(folder), runtime.settings)
    engine = runtime.engine(cells)
    metrics = RachMetrics(cells, engine, runtime.registry)
    runtime.cell_deleters.append(engine.delete)
    runtime.before_scrape.append(metrics.survey)
    validate = TypeAdapter(Annotated[CellUpdate, FEW_FIELDS]).validator.validate_python
    routes = APIRouter(tags=["RACH forecast"])

    @routes.post("/cells/{cell_id:path}/slots", response_model=Answer)
    async def update_cell(cell_id: CellId, body: Annotated[Update, FEW_FIELDS]) -> Body:
        """Apply a cell's next slots, and forecast. The first update creates the cell."""
        [(reply, _)] = results = await engine.run([cell_id], [to_report(body, "json")])
        metrics.count(results)
        if isinstance(reply, ApiError):
            raise reply
        return to_bodies([cell_id], results)[0]

    @routes.post("/slots", response_model=BulkAnswer, openapi_extra=_MSGPACK_TOO)
    async def update_cells(body: Bulk, media: Media) -> Body:
        """Many updates, answered in order; a bad one fails alone.

        A MessagePack request gets a MessagePack answer. There, counts may be packed as a byte
        each, and that update's forecast then comes packed as little-endian float32.
        """
        form: Form = "json" if media == JSON else "numbers"
        cell_ids, reports, failures = [], [], {}
        items: list[Any] = body.updates
        for position, item in enumerate(items):
            items[position] = None  # freed now, its memory serves the next while still in cache
            try:
                update = validate(item)
                reports.append(to_report(update, form))
            except (ValidationError, ApiError) as error:
                refusal = error if isinstance(error, ApiError) else invalid(error.errors()[0])
                named = item.get("cell_id") if isinstance(item, dict) else None
                failures[position] = refusal_body(
                    named if isinstance(named, str) else None, refusal
                )
                metrics.count_refusal()
            else:
                cell_ids.append(update["cell_id"])
        results = await engine.run(cell_ids, reports)
        metrics.count(results)
        bodies = to_bodies(cell_ids, results)
        for position, failure in failures.items():
            bodies.insert(position, failure)
        return {"results": bodies}

    @routes.get("/cells", response_model=CellPage)
    async def list_cells(cursor: Cursor = "", limit: PageLimit = 100) -> Response:
        """The cells of all replicas, in order of id, without their forecasts."""
        page, next_cursor = await engine.page(cursor, limit)
        listed = []
        if page:
            _, replies = cells.apply([cell for _, cell in page], [Read("none")] * len(page))
            listed = to_bodies([key for key, _ in page], [(reply, True) for reply in replies])
        for summary in listed:
            del summary["forecast"]
        return json_response({"cells": listed, "cursor": next_cursor})

    @routes.get("/cells/{cell_id:path}", response_model=CellAnswer)
    async def read_cell(cell_id: CellId) -> Response:
        """The current answer, shaped as the last update asked. Changes nothing."""
        [answer] = to_bodies([cell_id], [await engine.run_one(cell_id, Read())])
        return json_response(answer)

    @routes.delete("/cells/{cell_id:path}", status_code=204)
    async def delete_cell(cell_id: CellId) -> None:
        """Forget the cell on every replica. An unknown cell is no error."""
        for delete in runtime.cell_deleters:
            await delete(cell_id)

    live.add_routes(routes, cells, engine)
    return routes
