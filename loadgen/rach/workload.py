"""Every cell posts an update about each half second, the cells spread evenly over that time."""

import asyncio
import math
from dataclasses import asdict, dataclass
from functools import partial
from itertools import takewhile
from statistics import median
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from loadgen.client import Client, Connection
from loadgen.rach.scorecard import Scorecard
from loadgen.rach.sources import Source, Tick
from models.rach.layout import step_slots
from models.reports.results import ResultTable

WARM_UP_STEPS = 20
_WARM_UP_BULK = 500
_LEVERS = ("pass_probability", "backoff_ms")
_DEFAULTS = {"slot_ms": 5, "bin_slots": 1, "horizon_slots": 200}


@dataclass(frozen=True)
class Pace:
    seconds: float
    speed: float = 1  # times real time
    bulk: int = 0  # updates a request; 0 for the single-cell route
    form: Literal["json", "msgpack", "columns"] = "json"
    horizon_slots: int = 200

    def ticks(self, update_s: float) -> int:
        return max(1, round(self.seconds * self.speed / update_s))


class _Turn(NamedTuple):
    """A tick, and the advice that has come back for it."""

    number: int
    tick: Tick
    advice: NDArray[np.float64]  # [_LEVERS, cells]


class _Outline(TypedDict, total=False):
    """An answer without its forecast, which takes longer to read than the service took to make."""

    error: dict[str, Any]
    durable: bool
    advice: dict[str, float]


class _Unscored(TypedDict):
    results: list[_Outline]


class CellLoad:
    def __init__(self, source: Source, ids: list[str], pace: Pace) -> None:
        self._source, self._ids, self._pace = source, ids, pace
        update_s = source.update_slots * median(cell.slot_ms for cell in source.settings) / 1000
        self._period_s, self._ticks = update_s / pace.speed, pace.ticks(update_s)
        self.seconds, self.offered = self._ticks * self._period_s, self._ticks * len(ids)
        self._scorecard = Scorecard(source, pace.horizon_slots)
        told = [asdict(cell) | {"horizon_slots": pace.horizon_slots} for cell in source.settings]
        # Each setting as one value if the cells share it, and not at all if that is the default.
        self._settings: dict[str, Any] = {}
        for name in told[0]:
            column = [None if math.isnan(cell[name]) else cell[name] for cell in told]
            if len(set(column)) > 1:
                self._settings[name] = np.array(column, object)
            elif column[0] != _DEFAULTS.get(name):
                self._settings[name] = column[0]

    async def prepare(self, client: Client) -> None:
        """Give every cell enough history to be `ready`, with no control yet."""

        async def warm_up(tick: Tick, connection: Connection, cells: range) -> None:
            body = self._columns(tick, cells)
            await connection.call("POST", "/slots/columns", body, msgpack=True)

        step = step_slots(min(cell.slot_ms for cell in self._source.settings))
        for _ in range(0, WARM_UP_STEPS * step, self._source.update_slots):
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
                    no_advice = np.full((len(_LEVERS), len(self._ids)), np.nan)
                    turn = _Turn(number, self._source.next_tick(), no_advice)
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

    async def clean_up(self, client: Client) -> None:
        await client.each(self._ids, lambda link, name: link.call("DELETE", f"/cells/{name}"))

    def tables(self) -> list[ResultTable]:
        return [self._scorecard.table(), *self._source.tables()]

    def _batches(self, size: int) -> list[range]:
        cells = range(len(self._ids))
        return [cells[start : start + size] for start in cells[::size]]

    def _fields(self, tick: Tick, cells: range) -> dict[str, Any]:
        """All but the counts, each as one value or a list."""
        fields = {"start_slot": tick.start_slots, **self._settings, **tick.levers}
        return {"cell_id": self._ids[cells.start : cells.stop], **_part(fields, cells)}

    def _columns(self, tick: Tick, cells: range) -> dict[str, Any]:
        body, counts = self._fields(tick, cells), tick.counts[cells.start : cells.stop]
        for index, name in enumerate(self._source.series):
            series = counts[:, index]
            body[name] = series.tobytes() if series.dtype == np.uint8 else series.tolist()
        return body

    def _rows(self, tick: Tick, cells: range) -> list[dict[str, Any]]:
        fields, counts = self._fields(tick, cells), tick.counts[cells.start : cells.stop]
        packed = self._pace.form == "msgpack" and counts.dtype == np.uint8
        for index, name in enumerate(self._source.series):
            fields[name] = [each.tobytes() if packed else each for each in counts[:, index]]
        return _transposed(fields, len(cells))

    async def _send(
        self, client: Client, turn: _Turn, connection: Connection, cells: range
    ) -> None:
        due_s = (turn.number + cells.start / len(self._ids)) * self._period_s
        if self._pace.form == "columns":
            body = self._columns(turn.tick, cells)
            if reply := await connection.post("/slots/columns", body, due_s, len(cells), True):
                self._read_columns(client, turn, cells, reply)
            return
        updates = self._rows(turn.tick, cells)
        if self._pace.bulk:
            read_as = Any if cells.start < self._scorecard.cells else _Unscored
            body, msgpack = {"updates": updates}, self._pace.form == "msgpack"
            reply = await connection.post("/slots", body, due_s, len(cells), msgpack, read_as)
            results = reply["results"] if reply else []
        else:
            path = f"/cells/{updates[0].pop('cell_id')}/slots"
            results = [reply] if (reply := await connection.post(path, updates[0], due_s)) else []
        for cell, answer in zip(cells, results, strict=False):
            if "error" in answer:
                client.tally.refuse(answer["error"]["code"])
                continue
            client.tally.not_durable += not answer["durable"]
            if advice := answer.get("advice"):
                turn.advice[:, cell] = [advice.get(lever) for lever in _LEVERS]
            if cell < self._scorecard.cells:
                self._scorecard.note(cell, answer["forecast"], answer["congestion"]["flag"])

    def _read_columns(self, client: Client, turn: _Turn, cells: range, reply: Any) -> None:
        for failed in reply["errors"]:
            client.tally.refuse(failed["error"]["code"])
        client.tally.not_durable += reply["durable"].count(False)
        for index, lever in enumerate(_LEVERS):
            turn.advice[index, cells.start : cells.stop] = reply.get("advice", {}).get(lever)
        if cells.start < self._scorecard.cells:
            self._scorecard.note_columns(cells, reply["forecast"], reply["congestion"]["flag"])


def _part(fields: dict[str, Any], cells: range) -> dict[str, Any]:
    """With each array cut to these cells, as a list."""
    part = dict(fields)
    for name, value in fields.items():
        if isinstance(value, dict):
            part[name] = _part(value, cells)
        elif isinstance(value, np.ndarray):
            part[name] = value[cells.start : cells.stop].tolist()
    return part


def _transposed(fields: dict[str, Any], count: int) -> list[dict[str, Any]]:
    rows = [fields.copy() for _ in range(count)]
    for name, value in fields.items():
        if isinstance(column := _transposed(value, count) if type(value) is dict else value, list):
            for row, each in zip(rows, column, strict=True):
                row[name] = each
    return rows
