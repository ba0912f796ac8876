"""The cells, as routes and the page use them: update, read, list, survey and delete."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from models.rach import layout
from models.rach.forecast import FLAG_PROBABILITY
from models.rach.layout import BIN_SLOTS, CONDITIONS, PREAMBLES, SLOT_MS
from models.rach.predictor import Predictor
from service.errors import ApiError
from service.rach import encoding, lead_up, record
from service.rach.columns import (
    COVERAGE,
    Answers,
    Reply,
    Table,
    Updates,
)
from service.rach.intake import Received
from service.rach.kind import CellKind
from service.rach.metrics import CellMetrics
from service.runtime import Runtime
from service.state import clock
from service.state.batches import take

_FULL_COST_STEPS = 20
_VIEWED_VALUES = 20
_REST_PER_SURVEY = 4  # so surveys take a fifth of the time at most, however many are watching


class Summary(Table):
    """Cells as their last updates left them. Each column has a row for each cell."""

    cell_ids: list[str]
    status: list[str]
    risk: NDArray[np.float32]  # see `events`
    flagged: NDArray[np.bool_]  # by its risk, and not stale
    occupied_share: NDArray[np.float32]
    updated_at: NDArray[np.float64]  # Unix seconds, like the next
    burst_at: NDArray[np.float64]  # NaN if none is expected
    burst_probability: NDArray[np.float32]

    def matching(
        self, q: str = "", flagged: bool | None = None, status: str | None = None
    ) -> NDArray[np.intp]:
        """The rows that pass every filter given. `q` is part of an id, in any case."""
        keep, part = np.ones(len(self.cell_ids), bool), q.casefold()
        if q:
            keep &= np.array([part in each.casefold() for each in self.cell_ids], bool)
        if flagged is not None:
            keep &= self.flagged == flagged
        if status is not None:
            keep &= np.array([each == status for each in self.status], bool)
        return np.flatnonzero(keep)


class Survey(Summary):
    store_up: bool  # if not, these are only this replica's cells


def _costs(updates: Updates) -> list[int] | None:
    """A long update costs little more than its first steps, as its round shares the overhead."""
    steps = updates.steps
    if steps.max() <= 1:
        return None
    costs: list[int] = np.minimum(steps, _FULL_COST_STEPS + steps // 30).tolist()
    return costs


class CellService:
    def __init__(self, runtime: Runtime) -> None:
        self._predictor = Predictor(runtime.model_folder("rach", runtime.settings.rach_model))
        self.model = self._predictor.fingerprint
        self._kind = CellKind(self._predictor, runtime.settings)
        self._engine = runtime.engine(self._kind)
        self._metrics = CellMetrics(runtime.registry)
        self._deleters = runtime.cell_deleters
        self._deleters.append(self._engine.delete)
        runtime.before_scrape.append(self._before_scrape)
        self._surveying = asyncio.Lock()
        self._survey: Survey
        self._fresh_until = 0.0

    async def update(self, received: Received) -> Reply:
        """Apply the updates in order. A bad one fails alone."""
        cell_ids, updates, errors = received
        for row, (field, reason) in self._predictor.unusable(
            updates.options[:, :CONDITIONS]
        ).items():
            errors.setdefault(row, ApiError("invalid_value", f"{field}: {reason}"))
        rows, keys = list(range(len(cell_ids))), cell_ids
        if errors:
            cell_ids = [each if type(each) is str else None for each in cell_ids]
            rows = [row for row in rows if row not in errors]
            keys, updates = take(keys, rows), updates.take(rows)
        if not rows:
            answers, durable = self._no_answers(), []
        else:
            done = await self._engine.update(keys, updates, _costs(updates))
            answers, durable = done.answers, done.durable
            if refused := done.errors:
                errors |= {rows[at]: error for at, error in refused.items()}
                kept = [at for at in range(len(rows)) if at not in refused]
                rows, answers, durable = take(rows, kept), answers.take(kept), take(durable, kept)
        reply = Reply(cell_ids, errors, rows, answers, durable)
        self._metrics.count(reply)
        return reply

    def _no_answers(self) -> Answers:
        options = np.append(
            layout.conditions(layout.MAX_PREAMBLES), np.ones(COVERAGE + 1 - CONDITIONS)
        )
        return self._kind.read([None], 0, options[None]).take([])

    async def read(self, cell_id: str) -> Any:
        """The current answer, shaped as the last update asked, for msgspec's JSON encoder."""
        state, durable = await self._find(cell_id)
        answers = self._kind.read([state], clock.now())
        return self._described([cell_id], [state], answers, durable, ["json"])[0]

    async def view(self, cell_id: str) -> dict[str, Any]:
        """A cell as it is listed, with its past and its forecast of occupied preambles."""
        state, durable = await self._find(cell_id)
        cells, now = record.heads([state]), clock.now()
        answers, summary = self._kind.read([state], now), self._summary([cell_id], [state])
        [listed] = self._described([cell_id], [state], answers, durable, None)
        [told], forecast, flagged = answers.options.tolist(), answers.forecast, summary.flagged[0]
        scale, slot_s = self._kind.scale(answers.options), told[SLOT_MS] / 1000
        step, horizon = scale.lead_up_slots.item(), scale.risk_slots.item()
        shape = horizon, -(-horizon // _VIEWED_VALUES)
        series = np.array([forecast.counts(*shape), *forecast.interval(0.9, *shape)], float)
        ahead = zip(
            ("occupied", "occupied_lower", "occupied_upper"),
            series[:, 0, 2].round(3).tolist(),
            strict=True,
        )
        past = [
            share and round(share * told[PREAMBLES], 2) for share in lead_up.shares(cells[0], step)
        ]
        return {
            **msgspec.to_builtins(listed),
            "preambles": int(told[PREAMBLES]),
            "slot_ms": told[SLOT_MS],
            "bin_slots": int(told[BIN_SLOTS]),
            "barring_told": told[layout.PASS_PROBABILITY] >= 0,
            "backoff_told": told[layout.BACKOFF_MS] >= 0,
            "occupied_share": summary.occupied_share.item(),
            "flagged": bool(flagged),
            "risk_horizon_s": horizon * slot_s,
            "risk_starts_in_s": forecast.starts_in_slots([0])[0] * slot_s if flagged else None,
            "silent_s": now - summary.updated_at.item(),
            "lead_up": {"step_s": step * slot_s, "occupied": past},
            "forecast": {"step_s": shape[1] * slot_s, **dict(ahead)},
        }

    async def _find(self, cell_id: str) -> tuple[bytes, bool]:
        unknown = ApiError("unknown_cell", "no such cell; POST its slots first")
        return await self._engine.read_one(cell_id, unknown=unknown)

    async def page(
        self,
        cursor: str,
        limit: int,
        q: str = "",
        flagged: bool | None = None,
        status: str | None = None,
    ) -> tuple[Sequence[Any], str | None]:
        """Like `read`, without forecasts: the cells that pass the filters, and the next cursor."""

        def keep(keys: Any, states: Any) -> Any:
            return np.isin(
                np.arange(len(keys)), self._summary(keys, states).matching(q, flagged, status)
            )

        keys, states, after = await self._engine.page(
            cursor, limit, "flagged" if flagged else "", keep
        )
        if not keys:
            return [], after
        return self._described(
            keys, states, self._kind.read(states, clock.now()), True, None
        ), after

    def _described(
        self,
        cell_ids: Sequence[str],
        states: Sequence[bytes],
        answers: Answers,
        durable: bool,
        forms: Sequence[encoding.Form] | None,
    ) -> Sequence[Any]:
        cells = record.heads(states)
        more = {
            "updated_at": [
                datetime.fromtimestamp(at, UTC).isoformat() for at in cells["updated_at"].tolist()
            ],
            "risk": cells["risk"].astype(float).round(6).tolist(),
        }
        return encoding.as_rows(
            cell_ids, answers, [durable] * len(cells), self.model, forms, **more
        )

    async def delete(self, cell_id: str) -> None:
        """Forget the cell on every replica, with what other subjects know of it."""
        for delete in self._deleters:
            await delete(cell_id)

    async def survey(self) -> Survey:
        """The cells of all replicas. The more there are, the less often they are read again."""
        async with self._surveying:
            if (started := time.monotonic()) >= self._fresh_until:
                try:
                    found, store_up = await self._summary_of(self._engine.scan()), True
                except ApiError:
                    found, store_up = await self._summary_of(self._engine.written_here()), False
                self._survey = Survey(*astuple(found), store_up=store_up)
                self._fresh_until = started + (1 + _REST_PER_SURVEY) * (time.monotonic() - started)
        return self._survey

    async def _before_scrape(self) -> None:
        here = await self._summary_of(self._engine.written_here())
        live = [row for row, status in enumerate(here.status) if status != "stale"]
        silent = self._engine.counts.marked["silent"]
        self._metrics.set_cells(here.status, silent, take(here.cell_ids, live), here.risk[live])

    async def _summary_of(self, pages: AsyncIterator[tuple[list[str], list[bytes]]]) -> Summary:
        parts = [self._summary(keys, states) async for keys, states in pages]
        return Summary.join([self._summary([], []), *parts])

    def _summary(self, cell_ids: Any, states: Sequence[bytes]) -> Summary:
        cells = record.heads(states)
        status = self._kind.statuses(cells, clock.now(), self._kind.scale(cells["options"]))
        probability, updated_at = (
            cells["burst_probability"].astype(np.float32),
            cells["updated_at"].copy(),
        )
        return Summary(
            cell_ids,
            status.tolist(),
            cells["risk"].copy(),
            (cells["risk"] >= FLAG_PROBABILITY) & (status != "stale"),
            cells["shares"][:, 1].copy(),
            updated_at,
            np.where(probability > 0, updated_at + cells["burst_in_s"], np.nan),
            probability,
        )
