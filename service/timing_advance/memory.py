"""What the service remembers of cells and their UEs, a round of requests at a time."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh32_intdigest

from models.timing_advance.observations import RECORD
from service.errors import ApiError
from service.runtime import Runtime
from service.timing_advance.subject import Cell, Cells, Learn, Note, Noted, Open, Sample, Ues

# No id holds a control character, so keys are unambiguous and a cell's UEs sort together.
_SEPARATOR = "\x1f"
_ERASED_AT_ONCE = 256


class Report(NamedTuple):
    cell_id: str
    ue_id: str
    sample: Sample


class Stored(NamedTuple):
    cell: Cell | None
    noted: Noted
    durable: bool


class Recalled(NamedTuple):
    cell: Cell | None = None
    samples: Sequence[Sample] = ()


class Memory:
    def __init__(self, runtime: Runtime) -> None:
        expiry_s = runtime.settings.ta_expiry_days * 86400
        self._cells = runtime.engine(Cells(expiry_s), state_size=10)
        self._ues = runtime.engine(Ues(expiry_s))

    async def recall(self, wanted: Sequence[tuple[str, str | None]]) -> list[Recalled | ApiError]:
        """For each cell id, with a UE id or None."""
        cell_ids = list({cell_id for cell_id, _ in wanted})
        keys = list({cell_id + _SEPARATOR + ue_id for cell_id, ue_id in wanted if ue_id})
        found_cells, found_ues = await asyncio.gather(
            self._cells.run(cell_ids, [None] * len(cell_ids)),
            self._ues.run(keys, [None] * len(keys)),
        )
        cells, ues = (
            dict(zip(cell_ids, found_cells, strict=True)),
            dict(zip(keys, found_ues, strict=True)),
        )
        results: list[Recalled | ApiError] = []
        for cell_id, ue_id in wanted:
            cell = cells[cell_id][0]
            noted = ues[cell_id + _SEPARATOR + ue_id][0] if ue_id else Noted(None)
            if isinstance(cell, ApiError):
                results.append(cell)
            elif isinstance(noted, ApiError):
                results.append(noted)
            elif cell and noted.ue and noted.ue.generation == cell.generation:
                results.append(Recalled(cell, noted.ue.samples))
            else:
                results.append(Recalled(cell))
        return results

    async def observe(self, reports: Sequence[Report]) -> list[Stored | ApiError]:
        """Open the cells, add to the histories, then teach each cell all its news in one write.

        In that order, a refused report teaches its cell nothing, and a retry completes one that
        was cut short.
        """
        cell_ids = list({report.cell_id for report in reports})
        opened = await self._cells.run(cell_ids, [Open(secrets.randbits(63)) for _ in cell_ids])
        cells = {cell_id: cell for cell_id, (cell, _) in zip(cell_ids, opened, strict=True)}
        results: list[Any] = [cells[report.cell_id] for report in reports]  # some are refusals
        positions = [position for position, cell in enumerate(results) if isinstance(cell, Cell)]
        answers = await self._ues.run(
            [reports[i].cell_id + _SEPARATOR + reports[i].ue_id for i in positions],
            [Note(results[i].generation, reports[i].sample) for i in positions],
        )
        news: defaultdict[str, list[int]] = defaultdict(list)
        for position, (noted, durable) in zip(positions, answers, strict=True):
            if isinstance(noted, ApiError):
                results[position] = noted
            else:
                results[position] = Stored(results[position], noted, durable)
                news[reports[position].cell_id].append(position)
        lessons = [
            Learn(
                results[own[0]].cell.generation,
                np.array([_record(reports[i]) for i in own], RECORD),
            )
            for own in news.values()
        ]
        taught = await self._cells.run(list(news), lessons)
        for own, (cell, durable) in zip(news.values(), taught, strict=True):
            for position in own:
                _, noted, kept = results[position]
                refused = isinstance(cell, ApiError)
                results[position] = cell if refused else Stored(cell, noted, kept and durable)  # type: ignore[arg-type]
        return results

    async def forget(self, cell_id: str) -> None:
        """The cell's record goes last, so that a retry finishes an erasure that was cut short."""
        [(cell, durable)] = await self._cells.run([cell_id], [None])
        if cell is None and durable:
            return
        prefix = cell_id + _SEPARATOR
        cursor: str | None = prefix
        while cursor and cursor.startswith(prefix):
            page, cursor = await self._ues.page(cursor, _ERASED_AT_ONCE)
            await self._ues.delete(*(key for key, _ in page if key.startswith(prefix)))
        await self._cells.delete(cell_id)


def _record(report: Report) -> tuple[float, int, int, int, int]:
    time_s, ta_index, scs_khz, rsrp_dbm = report.sample
    return time_s, xxh32_intdigest(report.ue_id.encode()), ta_index, scs_khz, round(100 * rsrp_dbm)
