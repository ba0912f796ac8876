"""What the service remembers of cells and their UEs, for many requests at a time."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh32_intdigest

from models.timing_advance import movement, observations
from models.timing_advance.observations import Sample
from service.errors import ApiError
from service.runtime import Runtime
from service.state import clock
from service.state.batches import Outcome
from service.timing_advance.stored import (
    AddedSample,
    AddObservations,
    AddSamples,
    Cell,
    CellChange,
    Cells,
    CreateCell,
    History,
    Ues,
)

# No id holds a control character, so keys are unambiguous and a cell's UEs sort together.
_SEPARATOR = "\x1f"
_CELL_COST = 8  # of adding to a cell, in ordinary requests


class Report(NamedTuple):
    cell_id: str
    ue_id: str
    sample: Sample


class Stored(NamedTuple):
    cell: Cell | None
    added: AddedSample
    durable: bool


class Recalled(NamedTuple):
    cell: Cell | None = None
    history: History = ()


class Memory:
    def __init__(self, runtime: Runtime) -> None:
        expiry_s = runtime.settings.ta_expiry_days * 86400
        self._cells = runtime.engine(Cells(expiry_s), state_size=12)
        self._ues = runtime.engine(Ues(expiry_s))

    async def recall(
        self, wanted: Sequence[tuple[str | None, str | None]]
    ) -> list[Recalled | ApiError]:
        """For each cell id and UE id. Either may be None, and then the store is not asked."""
        cell_ids = list({cell_id for cell_id, _ in wanted if cell_id})
        if not cell_ids:
            return [Recalled()] * len(wanted)
        keys = [ue_id and f"{cell_id}{_SEPARATOR}{ue_id}" for cell_id, ue_id in wanted]
        ue_keys = list(set(filter(None, keys)))
        cells, ues = await asyncio.gather(
            _by_key(cell_ids, self._cells.read(cell_ids)), _by_key(ue_keys, self._ues.read(ue_keys))
        )
        results: list[Recalled | ApiError] = []
        for (cell_id, _), key in zip(wanted, keys, strict=True):
            cell, ue = cells.get(cell_id), ues.get(key)
            if isinstance(cell, ApiError):
                results.append(cell)
            elif isinstance(ue, ApiError):
                results.append(ue)
            else:
                results.append(Recalled(cell, ue.history_in(cell) if cell and ue else ()))
        return results

    async def observe(self, reports: Sequence[Report]) -> list[Stored | ApiError]:
        """Create the cells, add to the histories, then add to each cell in one write.

        In that order, a refused report teaches its cell nothing, and a retry completes one that
        was cut short.
        """
        cell_ids = list({report.cell_id for report in reports})
        creations: list[CellChange] = [CreateCell(secrets.randbits(63)) for _ in cell_ids]
        cells = await _by_key(cell_ids, self._cells.update(cell_ids, creations))
        results: list[Any] = [cells[report.cell_id] for report in reports]  # some are refusals
        rows_of_ue: defaultdict[str, list[int]] = defaultdict(list)
        for row, (cell_id, ue_id, _) in enumerate(reports):
            if isinstance(results[row], Cell):
                rows_of_ue[cell_id + _SEPARATOR + ue_id].append(row)
        additions = [
            AddSamples(results[rows[0]], [reports[row].sample for row in rows])
            for rows in rows_of_ue.values()
        ]
        done = await self._ues.update(list(rows_of_ue), additions)
        taught: defaultdict[str, list[tuple[int, AddedSample, bool]]] = defaultdict(list)
        for at, rows in enumerate(rows_of_ue.values()):
            for nth, row in enumerate(rows):
                if at in done.errors:
                    results[row] = done.errors[at]
                else:
                    taught[reports[row].cell_id].append(
                        (row, done.answers[at][nth], done.durable[at])
                    )

        changes: list[CellChange] = [
            _for_cell(cells[cell_id], [(reports[row], added) for row, added, _ in own])
            for cell_id, own in taught.items()
        ]
        learned = await self._cells.update(list(taught), changes, [_CELL_COST] * len(changes))
        for at, own in enumerate(taught.values()):
            for row, added, durable in own:
                results[row] = learned.errors.get(at) or Stored(
                    learned.answers[at], added, durable and learned.durable[at]
                )
        return results

    async def forget(self, cell_id: str) -> None:
        """The cell goes even if the store lacks it: after a flush, another replica may not."""
        await self._cells.delete(cell_id)
        async for keys, _ in self._ues.scan(prefix=cell_id + _SEPARATOR):
            await self._ues.delete(*keys)


async def _by_key(keys: list[str], job: Awaitable[Outcome[list[Any]]]) -> dict[str | None, Any]:
    """Each key's answer, or its refusal."""
    done = await job
    refusals = {keys[row]: error for row, error in done.errors.items()}
    return dict([*zip(keys, done.answers, strict=True), *refusals.items()])


def _for_cell(cell: Cell, added: list[tuple[Report, AddedSample]]) -> AddObservations:
    now, records, histories = clock.now(), [], {}
    for (_, ue_id, (time_s, ta_index, scs_khz, rsrp_dbm)), outcome in added:
        ue = xxh32_intdigest(ue_id.encode())
        records.append((time_s, ue, ta_index, scs_khz, round(100 * rsrp_dbm)))
        histories[ue] = outcome.history
    watches = [movement.watch(ue, own) for ue, own in histories.items() if len(own) > 1]
    watched = np.array(watches, movement.RECORD)
    np.minimum(watched["time_s"], now, out=watched["time_s"])  # or it could never be replaced
    return AddObservations(cell.generation, np.array(records, observations.RECORD), watched)
