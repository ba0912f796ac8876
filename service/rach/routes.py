"""POST slots, and read, list or delete cells."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Response
from msgspec.structs import replace
from pydantic import ValidationError

from models.rach.predictor import Predictor
from service.errors import ApiError, invalid
from service.http.bodies import MSGPACK, json_response
from service.http.fields import Cursor, PageLimit, StreamId
from service.rach import live
from service.rach.metrics import RachMetrics
from service.rach.schemas import Answer, Bulk, BulkAnswer, CellAnswer, CellPage, CellUpdate, Update
from service.rach.subject import Cells, Reply
from service.rach.updates import to_report
from service.runtime import Runtime

CellId = Annotated[StreamId, Path(examples=["a"])]

_MSGPACK_TOO = {
    "requestBody": {"content": {MSGPACK: {"schema": {"$ref": "#/components/schemas/Bulk"}}}},
    "responses": {
        "200": {"content": {MSGPACK: {"schema": {"$ref": "#/components/schemas/BulkAnswer"}}}}
    },
}


def _answer(cell_id: str, reply: Reply | ApiError, durable: bool) -> dict[str, Any]:
    if isinstance(reply, ApiError):
        return {"cell_id": cell_id, "error": reply.body}
    reply.body["cell_id"], reply.body["durable"] = cell_id, durable
    return reply.body


def _failure(item: Any, error: ApiError) -> dict[str, Any]:
    cell_id = item.get("cell_id") if isinstance(item, dict) else None
    return {"cell_id": cell_id if isinstance(cell_id, str) else None, "error": error.body}


def router(runtime: Runtime) -> APIRouter:
    folder = runtime.model_folder("rach", runtime.settings.rach_model)
    cells = Cells(Predictor(folder), runtime.settings)
    engine = runtime.engine(cells)
    metrics = RachMetrics(cells, engine, runtime.registry)
    runtime.cell_deleters.append(engine.delete)
    validate = CellUpdate.__pydantic_validator__.validate_python
    routes = APIRouter(tags=["RACH forecast"])

    @routes.post("/cells/{cell_id:path}/slots", response_model=Answer)
    async def update_cell(cell_id: CellId, body: Update) -> dict[str, Any]:
        """Apply a cell's next slots, and forecast. The first update creates the cell."""
        [(reply, durable)] = await engine.run([cell_id], [to_report(body)])
        metrics.count(reply, durable)
        if isinstance(reply, ApiError):
            raise reply
        return _answer(cell_id, reply, durable)

    @routes.post("/slots", response_model=BulkAnswer, openapi_extra=_MSGPACK_TOO)
    async def update_cells(body: Bulk) -> dict[str, Any]:
        """Many updates, answered in order; a bad one fails alone.

        A MessagePack request gets a MessagePack answer. There, counts may be packed as a byte
        each, and that update's forecast then comes packed as little-endian float32.
        """
        results: list[Any] = [None] * len(body.updates)
        positions, cell_ids, reports = [], [], []
        for position, item in enumerate(body.updates):
            try:
                update = validate(item)
                reports.append(to_report(update))
            except (ValidationError, ApiError) as error:
                refusal = error if isinstance(error, ApiError) else invalid(error.errors()[0])
                metrics.count(refusal, True)
                results[position] = _failure(item, refusal)
            else:
                positions.append(position)
                cell_ids.append(update.cell_id)
        replies = await engine.run(cell_ids, reports)
        for position, cell_id, (reply, durable) in zip(positions, cell_ids, replies, strict=True):
            metrics.count(reply, durable)
            results[position] = _answer(cell_id, reply, durable)
        return {"results": results}

    @routes.get("/cells", response_model=CellPage)
    async def list_cells(cursor: Cursor = "", limit: PageLimit = 100) -> Response:
        """The cells of all replicas, in order of id, without their forecasts."""
        page, next_cursor = await engine.page(cursor, limit)
        # Intervals are the dearest part of a forecast, and a listing leaves forecasts out.
        plain = [replace(cell, options=replace(cell.options, coverage=None)) for _, cell in page]
        _, replies = cells.apply(plain, [None] * len(page))
        listed = [_answer(key, reply, True) for (key, _), reply in zip(page, replies, strict=True)]
        for summary in listed:
            del summary["forecast"]
        return json_response({"cells": listed, "cursor": next_cursor})

    @routes.get("/cells/{cell_id:path}", response_model=CellAnswer)
    async def read_cell(cell_id: CellId) -> Response:
        """The current answer, shaped as the last update asked. Changes nothing."""
        return json_response(_answer(cell_id, *await engine.run_one(cell_id, None)))

    @routes.delete("/cells/{cell_id:path}", status_code=204)
    async def delete_cell(cell_id: CellId) -> None:
        """Forget the cell on every replica. An unknown cell is no error."""
        for delete in runtime.cell_deleters:
            await delete(cell_id)

    live.add_routes(routes, cells, engine)
    return routes
