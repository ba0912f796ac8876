"""POST slots, one update or many, and read, list or delete cells."""

import asyncio
from collections.abc import Awaitable
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Path, Query, Response
from pydantic import SkipValidation

from service.http.admission import admit
from service.http.bodies import JSON, MSGPACK
from service.http.direct import Media, direct
from service.http.fields import Cursor, PageLimit, StreamId
from service.rach import encoding, intake, schemas
from service.rach.columns import Received
from service.rach.encoding import Form
from service.rach.service import CellService
from service.runtime import Runtime
from service.state.rounds import Batcher

CellId = Annotated[StreamId, Path(examples=["a"])]

_STEP_S = 5e-6  # about the work in half a second of one cell
_ENCODED_AT_ONCE = 256
_SHARED_SLOTS = 1000  # a longer update would keep the others in its batch waiting
_ENCODE = {JSON: msgspec.json.Encoder().encode, MSGPACK: msgspec.msgpack.Encoder().encode}


def _is_long(update: Any) -> bool:
    """A look at an update that has not been checked yet."""
    try:
        values = len(update.get("occupied") or update["succeeded"])
        return bool(update.get("bin_slots", 1) > _SHARED_SLOTS / values)
    except AttributeError, KeyError, TypeError, ZeroDivisionError:
        return False


def _form(update: Any) -> Form:
    """In MessagePack, packed counts get a packed forecast."""
    counts = type(update) is dict and (update.get("succeeded") or update.get("occupied"))
    return "packed" if type(counts) is bytes else "numbers"


def _admit(received: Received, form: Form) -> Awaitable[None]:
    """Refuses the whole request, before anything changes, if there is no room for it."""
    updates = received.updates
    return admit(encoding.most_bytes(updates.options, form), int(updates.work.sum()) * _STEP_S)


def router(runtime: Runtime) -> APIRouter:
    cells = runtime.service(CellService)
    routes = APIRouter(tags=["RACH forecast"])

    async def answer_rows(received: Received, forms: list[Form]) -> list[Any]:
        """An object for each row that does not fail, made in slices that let other requests in."""
        reply, results = await cells.update(received), []
        forms = [form for row, form in enumerate(forms) if row not in received.errors]
        for start in range(0, len(forms), _ENCODED_AT_ONCE):
            if start:
                await asyncio.sleep(0)
            rows = slice(start, start + _ENCODED_AT_ONCE)
            results += encoding.as_rows(reply.take(rows), forms[rows])
        return results

    async def answer_each(posted: list[tuple[str, Any]]) -> Any:
        """Single updates that wait together are worked out as a bulk request is."""
        received = intake.from_rows([body for _, body in posted], [name for name, _ in posted])
        answers = await answer_rows(received, ["json"] * len(posted))
        return encoding.filled([*map(_ENCODE[JSON], answers)], received.errors)

    singles, long_ones = Batcher[Any, bytes](answer_each), Batcher[Any, bytes](answer_each)

    @routes.post("/cells/{cell_id:path}/slots", response_model=schemas.Answer)
    @direct()
    def update_cell(cell_id: CellId, body: SkipValidation[schemas.Update]) -> asyncio.Future[bytes]:
        """Apply a cell's next slots, and forecast. The first update creates the cell."""
        return (long_ones if _is_long(body) else singles).join((cell_id, body), 1)

    @routes.post("/slots", response_model=schemas.BulkAnswer)
    @direct(media=(JSON, MSGPACK))
    async def update_cells(body: schemas.Bulk, media: Media) -> bytes:
        """Many updates, answered in order; a bad one fails alone.

        A MessagePack request gets a MessagePack answer. There, counts may be packed as a byte
        each, and that update's forecast then comes packed as little-endian float32.
        """
        forms: list[Form] = ["json" if media == JSON else _form(it) for it in body.updates]
        received = intake.from_rows(body.updates)
        await _admit(received, "json" if media == JSON else "numbers")
        results = await answer_rows(received, forms)
        return _ENCODE[media]({"results": encoding.filled(results, encoding.failures(received))})

    @routes.post("/slots/columns", response_model=schemas.ColumnsAnswer)
    @direct(media=(MSGPACK,))
    async def update_columns(body: SkipValidation[schemas.Columns]) -> bytes:
        """One tick of many cells, as columns in MessagePack: the fastest way in."""
        received = intake.from_columns(body)
        await _admit(received, "packed")
        return _ENCODE[MSGPACK](encoding.as_columns(received, await cells.update(received)))

    @routes.get("/cells", response_model=schemas.CellPage)
    async def list_cells(
        cursor: Cursor = "",
        limit: PageLimit = 100,
        q: Annotated[str, Query(max_length=128, description="Part of an id, in any case.")] = "",
        flagged: Annotated[bool | None, Query(description="Not stale, and `risk` >= 0.5.")] = None,
        status: schemas.Status | None = None,
    ) -> Response:
        """The cells of all replicas, in order of id, without their forecasts."""
        listed, after = await cells.page(cursor, limit, q, flagged, status)
        return Response(_ENCODE[JSON]({"cells": listed, "cursor": after}), media_type=JSON)

    @routes.get("/cells/{cell_id:path}", response_model=schemas.CellAnswer)
    async def read_cell(cell_id: CellId) -> Response:
        """The current answer, shaped as the last update asked. Changes nothing."""
        return Response(_ENCODE[JSON](await cells.read(cell_id)), media_type=JSON)

    @routes.delete("/cells/{cell_id:path}", status_code=204)
    async def delete_cell(cell_id: CellId) -> None:
        """Forget the cell on every replica. An unknown cell is no error."""
        await cells.delete(cell_id)

    return routes
