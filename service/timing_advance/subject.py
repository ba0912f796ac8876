"""Cells' observations and UEs' histories on the state engine.

Both are stored as MessagePack arrays, so fields are never reordered. They hold observations
only: whatever is fitted is fitted again by the release and the model that read them.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from models.timing_advance import observations
from models.timing_advance.observations import RECORD, Records

KEPT_PER_UE = 16


class Cell(msgspec.Struct, array_like=True, dict=True):
    # Random, and new after each delete. Histories of another generation count as forgotten,
    # even if a replica that missed the delete writes them back.
    generation: int
    packed: bytes  # `observations.RECORD`s

    @property
    def records(self) -> Records:
        return np.frombuffer(self.packed, RECORD)

    @property
    def count(self) -> int:
        return len(self.packed) // RECORD.itemsize

    @cached_property
    def relation(self) -> bytes:
        return observations.fit(self.records).tobytes()

    @cached_property
    def scs_khz(self) -> int:
        """Of most observations, so that one stray report does not change the answers' unit."""
        return int(np.bincount(self.records["scs_khz"]).argmax()) if self.packed else 15


class Sample(NamedTuple):
    time_s: float
    ta_index: int
    scs_khz: int
    rsrp_dbm: float


class Ue(msgspec.Struct, array_like=True, gc=False):
    generation: int  # its cell's
    samples: tuple[Sample, ...]  # the latest, oldest first


class Open(NamedTuple):
    """Create the cell with this generation, unless it exists."""

    generation: int


class Learn(NamedTuple):
    generation: int
    records: Records


class Cells:
    """A request of None only reads. The answer is the cell as it then is."""

    name = "ta_cell"
    format_version = 1

    def __init__(self, expiry_s: float) -> None:
        self.expiry_s = expiry_s

    def decode(self, payload: bytes, format_version: int) -> Cell:
        cell = msgspec.msgpack.decode(payload, type=Cell)
        if len(cell.packed) % RECORD.itemsize:
            raise ValueError("the observations are cut short")
        return cell

    def cost(self, request: Open | Learn | None) -> int:
        return 4 if isinstance(request, Learn) else 1

    def apply(
        self, states: Sequence[Cell | None], requests: Sequence[Open | Learn | None]
    ) -> tuple[list[Cell | None], list[Cell | None]]:
        cells = list(states)
        for position, (cell, request) in enumerate(zip(states, requests, strict=True)):
            if cell is None and isinstance(request, Open):
                cells[position] = Cell(request.generation, b"")
            elif cell and isinstance(request, Learn) and request.generation == cell.generation:
                kept = cell.records
                if (merged := observations.merge(kept, request.records)) is not kept:
                    cells[position] = Cell(cell.generation, merged.tobytes())
        return cells, cells


class Note(NamedTuple):
    generation: int
    sample: Sample


class Noted(NamedTuple):
    ue: Ue | None
    repeated: bool = False
    before: Sample | None = None  # the TA that the UE held until this one


class Ues:
    """A request of None only reads."""

    name = "ta_ue"
    format_version = 1

    def __init__(self, expiry_s: float) -> None:
        self.expiry_s = expiry_s
        self._decoder = msgspec.msgpack.Decoder(Ue)

    def decode(self, payload: bytes, format_version: int) -> Ue:
        return self._decoder.decode(payload)

    def cost(self, request: Note | None) -> int:
        return 1

    def apply(
        self, states: Sequence[Ue | None], requests: Sequence[Note | None]
    ) -> tuple[list[Ue | None], list[Noted]]:
        pairs = zip(states, requests, strict=True)
        answers = [Noted(ue) if note is None else _noted(ue, note) for ue, note in pairs]
        return [answer.ue for answer in answers], answers


def _noted(ue: Ue | None, note: Note) -> Noted:
    kept = ue.samples if ue and ue.generation == note.generation else ()
    place = bisect_left(kept, (note.sample.time_s,))
    if place < len(kept) and kept[place].time_s == note.sample.time_s:
        return Noted(ue, repeated=True)
    samples = (*kept[:place], note.sample, *kept[place:])[-KEPT_PER_UE:]
    return Noted(Ue(note.generation, samples), before=kept[place - 1] if place else None)
