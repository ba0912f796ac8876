"""Every cell posts 100 slots each half second, the cells spread evenly over that time."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from loadgen.client import Client, Connection
from loadgen.rach.scorecard import Scorecard
from loadgen.rach.sources import Source, Tick
from models.rach.layout import WARM_SLOTS
from models.reports.results import ResultTable

SLOT_S = 0.005  # real time, whatever a cell's own `slot_ms`
_WARM_UP_BULK = 500
_DEFAULTS = {"slot_ms": 5, "bin_slots": 1, "horizon_slots": 200}


@dataclass(frozen=True)
class Pace:
    seconds: float
    speed: float = 1  # times real time
    bulk: int = 0  # updates a request; 0 for the single-cell route
    msgpack: bool = False
    horizon_slots: int = 200

    def ticks(self, update_slots: int) -> int:
        return max(1, round(self.seconds * self.speed / (update_slots * SLOT_S)))


# Called after each tick with the answers that came for the scored cells.
Watcher = Callable[[Tick, dict[int, dict[str, Any]]], None]


class _Turn(NamedTuple):
    """A tick, and what has come back of it."""

    number: int
    tick: Tick
    advice: NDArray[np.float64]
    answers: dict[int, dict[str, Any]]


class _Outline(TypedDict, total=False):
    """An answer without its forecast, which takes longer to read than the service took to make."""

    error: dict[str, Any]
    durable: bool
    advice: dict[str, float]


class _Unscored(TypedDict):
    results: list[_Outline]


class CellLoad:
    def __init__(self, source: Source, ids: list[str], pace: Pace, watch: Watcher | None = None):
        self._source, self._ids, self._pace, self._watch = source, ids, pace, watch
        self._period_s = source.update_slots * SLOT_S / pace.speed
        self._ticks = pace.ticks(source.update_slots)
        self.seconds = self._ticks * self._period_s
        self.offered = self._ticks * len(ids)
        self._scorecard = Scorecard(source, pace.horizon_slots)
        self._settings = []
        for preambles, slot_ms in zip(
            source.preambles.tolist(), source.slot_ms.tolist(), strict=True
        ):
            chosen = {
                "slot_ms": slot_ms,
                "bin_slots": source.bin_slots,
                "horizon_slots": pace.horizon_slots,
            }
            self._settings.append(
                {"preambles": preambles, **dict(chosen.items() - _DEFAULTS.items())}
            )

    async def prepare(self, client: Client) -> None:
        """Give every cell enough history to be `ready`, with no control yet."""

        async def warm_up(tick: Tick, connection: Connection, cells: range) -> None:
            body = {"updates": self._updates(tick, cells, named=True, packed=True)}
            await connection.call("POST", "/slots", body, msgpack=True)

        for _ in range(0, WARM_SLOTS, self._source.update_slots):
            await client.each(
                self._batches(_WARM_UP_BULK), partial(warm_up, self._source.next_tick())
            )

    async def drive(self, client: Client) -> None:
        """A tick begins once the answers that it needs are in; a cell has one update in flight."""
        batches = self._batches(self._pace.bulk or 1)
        in_flight = {cells: asyncio.Lock() for cells in batches}
        needed = [c for c in batches if self._source.reacts or c.start < self._scorecard.cells]
        in_order = asyncio.Lock()
        turn: _Turn | None = None

        async def send(connection: Connection, item: tuple[int, range]) -> None:
            nonlocal turn
            number, cells = item
            async with in_order:
                if cells.start == 0:
                    for awaited in needed:
                        async with in_flight[awaited]:
                            pass
                    self._end(turn)
                    turn = _Turn(
                        number, self._source.next_tick(), np.full(len(self._ids), np.nan), {}
                    )
                    self._scorecard.begin_tick(turn.tick)
                await in_flight[cells].acquire()
            try:
                assert turn
                await self._send(client, turn, connection, cells)
            finally:
                in_flight[cells].release()

        items = ((number, cells) for number in range(self._ticks) for cells in batches)
        await client.each(takewhile(lambda _: client.now_s() <= client.give_up_s, items), send)
        self._end(turn)

    def _end(self, turn: _Turn | None) -> None:
        if turn:
            self._source.act(turn.advice)
            if self._watch:
                self._watch(turn.tick, turn.answers)

    async def clean_up(self, client: Client) -> None:
        await client.each(self._ids, lambda link, name: link.call("DELETE", f"/cells/{name}"))

    def tables(self) -> list[ResultTable]:
        return [self._scorecard.table(), *self._source.tables()]

    def _batches(self, size: int) -> list[range]:
        cells = range(len(self._ids))
        return [cells[start : start + size] for start in cells[::size]]

    def _updates(self, tick: Tick, cells: range, named: bool, packed: bool) -> list[dict[str, Any]]:
        source, rows = self._source, slice(cells.start, cells.stop)
        counts = np.ascontiguousarray(tick.counts[rows])
        if source.bin_slots > 1:
            bins = counts.reshape(len(cells), 2, -1, source.bin_slots)
            counts, packed = bins.sum(axis=-1, dtype=float).round(2), False
        names = ("succeeded", "collided") if source.split_known else ("occupied",)
        updates = [
            {"start_slot": start, **settings}
            for start, settings in zip(
                tick.start_slots[rows].tolist(), self._settings[rows], strict=True
            )
        ]
        for index, name in enumerate(names):
            for update, series in zip(updates, counts[:, index], strict=True):
                update[name] = series.tobytes() if packed else series
        for cell, update in zip(cells, updates, strict=True):
            if named:
                update["cell_id"] = self._ids[cell]
            if barring := source.barring(cell):
                update["barring"] = barring
        return updates

    async def _send(
        self, client: Client, turn: _Turn, connection: Connection, cells: range
    ) -> None:
        due_s = (turn.number + cells.start / len(self._ids)) * self._period_s
        bulk, msgpack = self._pace.bulk > 0, self._pace.msgpack
        updates = self._updates(turn.tick, cells, named=bulk, packed=msgpack)
        if bulk:
            read_as = Any if cells.start < self._scorecard.cells else _Unscored
            body = {"updates": updates}
            reply = await connection.post("/slots", body, due_s, len(cells), msgpack, read_as)
            results = reply["results"] if reply else []
        else:
            reply = await connection.post(
                f"/cells/{self._ids[cells.start]}/slots", updates[0], due_s
            )
            results = [reply] if reply else []
        for cell, answer in zip(cells, results, strict=False):
            if "error" in answer:
                client.tally.refuse(answer["error"]["code"])
                continue
            client.tally.not_durable += not answer["durable"]
            if "advice" in answer:
                turn.advice[cell] = answer["advice"]["pass_probability"]
            if cell < self._scorecard.cells:
                self._scorecard.note(cell, answer)
                turn.answers[cell] = answer
