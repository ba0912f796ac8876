"""What the live page reads of the cells. Nothing here runs while the page is closed."""

import asyncio
import heapq
import time
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from models.rach.barring import BARRING_TIME_S
from models.rach.forecast import FLAG_PROBABILITY
from models.rach.layout import MAX_HORIZON_SLOTS
from service.errors import ApiError
from service.http.bodies import json_response
from service.http.fields import StreamId
from service.rach.answers import to_bodies
from service.rach.cell import Options, last_update
from service.rach.schemas import DEFAULT_DELAY_S, CellAnswer
from service.rach.subject import CellEngine, Cells
from service.rach.updates import Read

_RANKED_CELLS = 50
_SCAN_PAGE = 500
_REST_PER_SCAN = 4  # so scanning takes a fifth of the time at most, however many are watching


class RankedCell(BaseModel):
    cell_id: str
    status: str
    probability: float
    flag: bool


class Ranking(BaseModel):
    cells: list[RankedCell] = Field([], description="The riskiest first; stale ones last.")
    total: int = 0
    flagged: int = 0
    store: Literal["up", "away"] = Field("up", description="If away, only this replica's cells.")


class CellView(CellAnswer):
    preambles: int
    slot_ms: float
    barring_told: bool
    recent: dict[str, list[int]] = Field(description="The last update's final 100 slots.")


class _Ranker:
    """Ranks the cells of all replicas, by reading them all from the store."""

    def __init__(self, cells: Cells, engine: CellEngine) -> None:
        self._cells, self._engine = cells, engine
        self._latest = Ranking()
        self._fresh_until = 0.0
        self._scanning = asyncio.Lock()

    async def ranking(self) -> Ranking:
        async with self._scanning:
            started = time.monotonic()
            if started >= self._fresh_until:
                self._latest = await self._scan()
                ended = time.monotonic()
                self._fresh_until = ended + _REST_PER_SCAN * (ended - started)
        return self._latest

    async def _scan(self) -> Ranking:
        ranking = Ranking()
        cursor: str | None = ""
        try:
            while cursor is not None:
                page, cursor = await self._engine.page(cursor, _SCAN_PAGE)
                self._add(ranking, dict(page))
                await asyncio.sleep(0)
        except ApiError:
            ranking = Ranking(store="away")
            async for cells in self._engine.written_here():
                self._add(ranking, cells)
        return ranking

    def _add(self, ranking: Ranking, cells: dict[str, bytes]) -> None:
        statuses, probabilities = self._cells.summarise(cells.values())
        rows = list(zip(statuses, probabilities.tolist(), cells, strict=True))
        ranking.total += len(rows)
        ranking.flagged += sum(_flagged(status, probability) for status, probability, _ in rows)
        rows += [(cell.status, cell.probability, cell.cell_id) for cell in ranking.cells]
        # Ranked by whole percents, so that calm cells keep their places.
        top = heapq.nsmallest(
            _RANKED_CELLS, rows, lambda r: (r[0] == "stale", -round(r[1] * 100), r[2])
        )
        ranking.cells = [
            RankedCell(cell_id=key, status=status, probability=risk, flag=_flagged(status, risk))
            for status, risk, key in top
        ]


def _flagged(status: str, probability: float) -> bool:
    return status != "stale" and probability >= FLAG_PROBABILITY


def _in_full(asked: Options) -> Options:
    if not asked.barring_time_s:
        asked = asked._replace(barring_time_s=BARRING_TIME_S, delay_s=DEFAULT_DELAY_S)
    return asked._replace(horizon_slots=MAX_HORIZON_SLOTS, resolution_slots=1, coverage=0.9)


def add_routes(routes: APIRouter, cells: Cells, engine: CellEngine) -> None:
    ranker = _Ranker(cells, engine)

    @routes.get("/live/ranking")
    async def rank_cells() -> Ranking:
        """The 50 riskiest cells. With many cells it is refreshed less often."""
        return await ranker.ranking()

    @routes.get("/live/cell", response_model=CellView)
    async def view_cell(cell_id: Annotated[StreamId, Query(examples=["a"])]) -> Response:
        """A cell's last slots and its longest forecast, with a 90% band and advice."""
        view, durable = await engine.run_one(cell_id, Read(adjust=_in_full))
        assert view.cell
        asked, first, second = last_update(view.cell)
        split = {"succeeded": list(first), "collided": list(second)}
        return json_response(
            to_bodies([cell_id], [(view, durable)])[0]
            | {
                "preambles": asked.preambles,
                "slot_ms": asked.slot_ms,
                "barring_told": asked.barring_time_s > 0,
                "recent": split if asked.split_known else {"occupied": list(first)},
            }
        )
