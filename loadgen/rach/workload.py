"""Every cell posts 100 slots each half second, the cells spread evenly over that time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadgen.client import Client, Connection
from loadgen.rach.scorecard import Scorecard
from loadgen.rach.sources import Source
from models.rach.layout import WARM_SLOTS
from models.rach.streams import UPDATE_SLOTS
from models.report import Table

PERIOD_S = 0.5
_WARM_UP_BULK = 100


@dataclass(frozen=True)
class Pace:
    seconds: float
    speed: float = 1  # times real time
    bulk: int = 0  # updates a request; 0 for the single-cell route
    msgpack: bool = False
    horizon_slots: int = 200

    @property
    def ticks(self) -> int:
        return max(1, round(self.seconds * self.speed / PERIOD_S))


# Called after each tick with its counts and the answers that came, by cell.
Watcher = Callable[[NDArray[np.uint8], dict[int, dict[str, Any]]], None]


class CellLoad:
    def __init__(self, source: Source, ids: list[str], pace: Pace, watch: Watcher | None = None):
        self._source, self._ids, self._pace, self._watch = source, ids, pace, watch
        self._period_s = PERIOD_S / pace.speed
        self.seconds = pace.ticks * self._period_s
        self.offered = pace.ticks * len(ids)
        self._scorecard = Scorecard(source.preambles, pace.horizon_slots)
        self._next_slot = 0
        self._settings = [
            {"preambles": preambles}
            | ({"slot_ms": slot_ms} if slot_ms != 5 else {})
            | ({"horizon_slots": pace.horizon_slots} if pace.horizon_slots != 200 else {})
            for preambles, slot_ms in zip(
                source.preambles.tolist(), source.slot_ms.tolist(), strict=True
            )
        ]

    async def prepare(self, client: Client) -> None:
        """Give every cell enough history to be `ready`, with no control yet."""
        parts = [self._source.next_counts() for _ in range(WARM_SLOTS // UPDATE_SLOTS)]
        history = np.concatenate(parts, axis=2)

        async def warm_up(connection: Connection, cells: range) -> None:
            await connection.call("POST", "/slots", self._bulk(history, cells, True), msgpack=True)

        await client.each(self._batches(_WARM_UP_BULK), warm_up)
        self._next_slot = WARM_SLOTS

    async def drive(self, client: Client) -> None:
        for tick in range(self._pace.ticks):
            if client.now_s() > client.give_up_s:
                return
            counts = self._source.next_counts()
            self._scorecard.begin_tick(counts)
            advice = np.full(len(self._ids), np.nan)
            answers: dict[int, dict[str, Any]] = {}
            send = partial(self._send, client, tick, counts, advice, answers)
            await client.each(self._batches(self._pace.bulk or 1), send)
            self._next_slot += UPDATE_SLOTS
            self._source.act(advice)
            if self._watch:
                self._watch(counts, answers)

    async def clean_up(self, client: Client) -> None:
        await client.each(self._ids, lambda link, name: link.call("DELETE", f"/cells/{name}"))

    def tables(self) -> list[Table]:
        return [self._scorecard.table(), *self._source.tables()]

    def _batches(self, size: int) -> list[range]:
        cells = range(len(self._ids))
        return [cells[start : start + size] for start in cells[::size]]

    def _update(self, counts: NDArray[np.uint8], cell: int, packed: bool) -> dict[str, Any]:
        succeeded, collided = counts[cell, 0], counts[cell, 1]
        update = {
            "start_slot": self._next_slot,
            "succeeded": succeeded.tobytes() if packed else succeeded,
            "collided": collided.tobytes() if packed else collided,
            **self._settings[cell],
        }
        if barring := self._source.barring(cell):
            update["barring"] = barring
        return update

    def _bulk(self, counts: NDArray[np.uint8], cells: range, packed: bool) -> dict[str, Any]:
        updates = [self._update(counts, cell, packed) for cell in cells]
        for cell, update in zip(cells, updates, strict=True):
            update["cell_id"] = self._ids[cell]
        return {"updates": updates}

    async def _send(
        self,
        client: Client,
        tick: int,
        counts: NDArray[np.uint8],
        advice: NDArray[np.float64],
        answers: dict[int, dict[str, Any]],
        connection: Connection,
        cells: range,
    ) -> None:
        due_s = (tick + cells.start / len(self._ids)) * self._period_s
        if self._pace.bulk:
            body = self._bulk(counts, cells, self._pace.msgpack)
            reply = await connection.post("/slots", body, due_s, len(cells), self._pace.msgpack)
            results = reply["results"] if reply else []
        else:
            path = f"/cells/{self._ids[cells.start]}/slots"
            reply = await connection.post(path, self._update(counts, cells.start, False), due_s)
            results = [reply] if reply else []
        for cell, answer in zip(cells, results, strict=False):
            if "error" in answer:
                client.tally.refuse(answer["error"]["code"])
                continue
            client.tally.not_durable += not answer["durable"]
            if "advice" in answer:
                advice[cell] = answer["advice"]["pass_probability"]
            if cell < self._scorecard.cells:
                self._scorecard.note(cell, answer)
                answers[cell] = answer
