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
from service.rach.answers import Reply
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


def _refusal(cell_id: Any, error: ApiError) -> dict[str, Any]:
    return {"cell_id": cell_id if isinstance(cell_id, str) else None, "error": error.body}


def router(runtime: Runtime) -> APIRouter:
    folder = runtime.model_folder("rach", runtime.settings.rach_model)
    cells = Cells(Predictor(folder), runtime.settings)
    engine = runtime.engine(cells)
    metrics = RachMetrics(cells, engine, runtime.registry)
    runtime.cell_deleters.append(engine.delete)
    runtime.before_scrape.append(metrics.survey)
    validate = TypeAdapter(Annotated[CellUpdate, FEW_FIELDS]).validator.validate_python
    routes = APIRouter(tags=["RACH forecast"])

    def answer(cell_id: str, result: tuple[Reply | ApiError, bool]) -> dict[str, Any]:
        reply, durable = result
        body = (
            reply.body(cell_id, durable) if isinstance(reply, Reply) else _refusal(cell_id, reply)
        )
        metrics.count(reply, body)
        return body

    @routes.post("/cells/{cell_id:path}/slots", response_model=Answer)
    async def update_cell(cell_id: CellId, body: Annotated[Update, FEW_FIELDS]) -> dict[str, Any]:
        """Apply a cell's next slots, and forecast. The first update creates the cell."""
        [result] = await engine.run([cell_id], [to_report(body, "json")])
        content = answer(cell_id, result)
        if isinstance(result[0], ApiError):
            raise result[0]
        return content

    @routes.post("/slots", response_model=BulkAnswer, openapi_extra=_MSGPACK_TOO)
    async def update_cells(body: Bulk, media: Media) -> dict[str, Any]:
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
                cell_id: Any = item.get("cell_id") if isinstance(item, dict) else None
                failures[position] = answer(cell_id, (refusal, True))
            else:
                cell_ids.append(update["cell_id"])
        results = list(map(answer, cell_ids, await engine.run(cell_ids, reports)))
        for position, failure in failures.items():
            results.insert(position, failure)
        return {"results": results}

    @routes.get("/cells", response_model=CellPage)
    async def list_cells(cursor: Cursor = "", limit: PageLimit = 100) -> Response:
        """The cells of all replicas, in order of id, without their forecasts."""
        page, next_cursor = await engine.page(cursor, limit)
        listed = []
        if page:
            _, replies = cells.apply([cell for _, cell in page], [Read("none")] * len(page))
            for (cell_id, _), reply in zip(page, replies, strict=True):
                assert isinstance(reply, Reply)
                listed.append(reply.body(cell_id, True))
                del listed[-1]["forecast"]
        return json_response({"cells": listed, "cursor": next_cursor})

    @routes.get("/cells/{cell_id:path}", response_model=CellAnswer)
    async def read_cell(cell_id: CellId) -> Response:
        """The current answer, shaped as the last update asked. Changes nothing."""
        reply, durable = await engine.run_one(cell_id, Read())
        return json_response(reply.body(cell_id, durable))

    @routes.delete("/cells/{cell_id:path}", status_code=204)
    async def delete_cell(cell_id: CellId) -> None:
        """Forget the cell on every replica. An unknown cell is no error."""
        for delete in runtime.cell_deleters:
            await delete(cell_id)

    live.add_routes(routes, cells, engine)
    return routes
