"""The cells, as routes and the page use them: update, read, list, survey and delete."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import astuple

from models.rach.layout import CONDITIONS
from models.rach.predictor import Predictor
from service.errors import ApiError
from service.rach import encoding, record, view
from service.rach.columns import Answers, Received, Reply
from service.rach.encoding import Form
from service.rach.intake import NOT_TOLD
from service.rach.kind import CellKind
from service.rach.metrics import CellMetrics
from service.rach.survey import Summary, Survey
from service.runtime import Runtime
from service.state import clock
from service.state.batches import take

__all__ = ["CellService", "Survey"]

# The rows of a round go through their steps together, so a long update's later steps cost little.
_DEAR_STEPS, _CHEAP_STEPS_PER_COST = 20, 30
_REST_PER_SURVEY = 4  # so surveys take a fifth of the time at most, however many are watching


class CellService:
    def __init__(self, runtime: Runtime) -> None:
        self._predictor = Predictor(runtime.model_folder("rach", runtime.settings.rach_model))
        self._model = self._predictor.fingerprint
        self._kind = CellKind(self._predictor, runtime.settings)
        self._engine = runtime.engine(self._kind)
        self._no_answers = self._kind.read([None], 0, NOT_TOLD).take([])
        self._metrics = CellMetrics(runtime.registry)
        self._deleters = runtime.cell_deleters
        self._deleters.append(self._engine.delete)
        runtime.before_scrape.append(self._before_scrape)
        self._survey: Survey
        self._surveying, self._fresh_until = asyncio.Lock(), 0.0

    async def update(self, received: Received) -> Reply:
        """Apply the updates in order. One that fails does so alone, and joins `received.errors`."""
        keys, updates, errors = received
        unusable = self._predictor.unusable(updates.options[:, :CONDITIONS])
        for row, (field, reason) in unusable.items():
            errors.setdefault(row, ApiError("invalid_value", f"{field}: {reason}"))
        rows: Sequence[int] = range(len(keys))
        if errors:
            rows = [row for row in rows if row not in errors]
            keys, updates = take(keys, rows), updates.take(rows)
        reply = Reply(self._no_answers, [], [], [])
        if keys:
            costs = None
            if max(work := updates.work.tolist()) > 1:
                costs = [min(it, _DEAR_STEPS + it // _CHEAP_STEPS_PER_COST) for it in work]
            done = await self._engine.update_gathered(keys, updates, costs)
            reply = Reply(done.answers, keys, done.durable, [self._model] * len(keys))
            if done.errors:
                errors |= {rows[at]: error for at, error in done.errors.items()}
                reply = reply.take([at for at in range(len(keys)) if at not in done.errors])
        self._metrics.count(reply, len(errors))
        return reply

    async def read(self, cell_id: str) -> Any:
        """The current answer, shaped as the last update asked, for msgspec's JSON encoder."""
        stored, durable = await self._find(cell_id)
        [answer], _ = self._current([cell_id], [stored], durable, ["json"])
        return answer

    async def view(self, cell_id: str) -> dict[str, Any]:
        """A cell as it is listed, and as `view.describe` gives it."""
        stored, durable = await self._find(cell_id)
        [listed], answers = self._current([cell_id], [stored], durable, None)
        [cell], [flagged] = (
            record.heads([stored]),
            Summary.of(self._kind, [cell_id], [stored]).flagged,
        )
        drawn = view.describe(
            cell, answers.forecast, self._kind.scale(answers.options), bool(flagged)
        )
        return {
            **msgspec.to_builtins(listed),
            **drawn,
            "silent_s": clock.now() - cell["updated_at"],
        }

    async def page(
        self, cursor: str, limit: int, q: str, flagged: bool | None, status: str | None
    ) -> tuple[list[Any], str | None]:
        """Like `read`, without forecasts: the cells that pass the filters, and the next cursor."""

        def keep(keys: list[str], records: list[bytes]) -> list[bool]:
            rows = set(Summary.of(self._kind, keys, records).matching(q, flagged, status).tolist())
            return [row in rows for row in range(len(keys))]

        filtered = keep if q or status or flagged is not None else None
        keys, records, after = await self._engine.page(
            cursor, limit, "flagged" * bool(flagged), filtered
        )
        return self._current(keys, records, True, None)[0] if keys else [], after

    async def delete(self, cell_id: str) -> None:
        """Forget the cell on every replica, with what other subjects know of it."""
        for delete in self._deleters:
            await delete(cell_id)

    async def survey(self) -> Survey:
        """The cells of all replicas. The more there are, the less often they are read again."""
        async with self._surveying:
            if (started := time.monotonic()) >= self._fresh_until:
                try:
                    self._survey = Survey(*astuple(await self._summary(self._engine.scan())))
                except ApiError:
                    here = await self._summary(self._engine.written_here())
                    self._survey = Survey(*astuple(here))
                    self._survey.store_up = False
                self._fresh_until = started + (1 + _REST_PER_SURVEY) * (time.monotonic() - started)
        return self._survey

    async def _find(self, cell_id: str) -> tuple[bytes, bool]:
        unknown = ApiError("unknown_cell", "no such cell; POST its slots first")
        return await self._engine.read_one(cell_id, unknown=unknown)

    def _current(
        self, cell_ids: list[str], records: list[bytes], durable: bool, forms: list[Form] | None
    ) -> tuple[list[Any], Answers]:
        answers, cells = self._kind.read(records, clock.now()), record.heads(records)
        times = [datetime.fromtimestamp(at, UTC) for at in cells["updated_at"].tolist()]
        more = {
            "updated_at": [each.isoformat() for each in times],
            "risk": cells["risk"].astype(float).round(6).tolist(),
        }
        reply = Reply(answers, cell_ids, [durable] * len(records), [self._model] * len(records))
        return encoding.as_rows(reply, forms, **more), answers

    async def _summary(self, pages: AsyncIterator[tuple[list[str], list[bytes]]]) -> Summary:
        parts = [Summary.of(self._kind, keys, records) async for keys, records in pages]
        return Summary.join(parts or [Summary.of(self._kind, [], [])])

    async def _before_scrape(self) -> None:
        here = await self._summary(self._engine.written_here())
        self._metrics.set_cells(here, self._engine.counts.marked["silent"])
