"""Cells' observations and UEs' histories, as the state engine keeps them.

Both are MessagePack arrays, so fields are only ever added at the end, where every release may
leave them out. They hold observations only: whatever is fitted is fitted again by the release
that reads them. Both are sets, so two copies merge into their union.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from models.timing_advance import movement, observations
from models.timing_advance.observations import KEPT_PER_UE, Sample
from service.state.kind import Applied, Kind

CLOCK_SLACK_S = 60  # how far a caller's clock may run ahead of this replica's
_MOST_GENERATIONS = 32

History = tuple[Sample, ...]  # oldest first


class Cell(msgspec.Struct, array_like=True, dict=True):
    # Random, and new after each delete. Histories of another generation count as forgotten,
    # even if a replica that missed the delete writes them back.
    generation: int
    packed: bytes  # `observations.RECORD`s
    packed_movement: bytes = b""  # `movement.RECORD`s
    # Those of copies that replicas began without the store, and that were merged into this one.
    merged_generations: tuple[int, ...] = ()

    @cached_property
    def generations(self) -> frozenset[int]:
        return frozenset((self.generation, *self.merged_generations))

    @property
    def records(self) -> observations.Records:
        return np.frombuffer(self.packed, observations.RECORD)

    @property
    def watched(self) -> movement.Records:
        return np.frombuffer(self.packed_movement, movement.RECORD)

    @property
    def count(self) -> int:
        return len(self.packed) // observations.RECORD.itemsize

    @cached_property
    def learned(self) -> bytes:
        """A query's RELATION and MOVEMENT."""
        return observations.fit(self.records).tobytes() + movement.fit(self.watched).tobytes()

    @cached_property
    def scs_khz(self) -> int:
        """Of most observations, so that one stray report does not change the answers' unit."""
        return int(np.bincount(self.records["scs_khz"]).argmax()) if self.packed else 15

    def adding(
        self, records: observations.Records, watched: movement.Records, now: float = np.inf
    ) -> Cell:
        """Itself, if nothing is new."""
        packed = observations.merge(self.records, records, now + CLOCK_SLACK_S).tobytes()
        moves = movement.merge(self.watched, watched).tobytes()
        if (packed, moves) == (self.packed, self.packed_movement):
            return self
        return Cell(self.generation, packed, moves, self.merged_generations)


class CreateCell(NamedTuple):
    """Unless it exists."""

    generation: int


class AddObservations(NamedTuple):
    """Unless the cell was deleted since it had this generation."""

    generation: int
    records: observations.Records
    watched: movement.Records


CellChange = CreateCell | AddObservations


class Cells(Kind[Cell, list[CellChange], list[Cell | None]]):
    """The answer is the cell as it then is."""

    name = "ta_cell"
    format_version = 1

    def __init__(self, expiry_s: float) -> None:
        self.expiry_s = expiry_s

    def decode(self, payload: bytes, format_version: int) -> Cell:
        cell = msgspec.msgpack.decode(payload, type=Cell)
        left_over = len(cell.packed) % observations.RECORD.itemsize
        if left_over or len(cell.packed_movement) % movement.RECORD.itemsize:
            raise ValueError("the observations are cut short")
        return cell

    def apply(
        self, states: list[Cell | None], requests: list[CellChange], now: float
    ) -> Applied[Cell, list[Cell | None]]:
        cells = list(states)
        for row, (cell, change) in enumerate(zip(states, requests, strict=True)):
            if isinstance(change, CreateCell):
                cells[row] = cell or Cell(change.generation, b"")
            elif cell and change.generation in cell.generations:
                cells[row] = cell.adding(change.records, change.watched, now)
        return Applied(cells, list(cells))

    def merge(self, stored: Cell, ours: Cell) -> Cell:
        cell = stored.adding(ours.records, ours.watched)
        if new := ours.generations - cell.generations:
            generations = (*cell.merged_generations, *new)[-_MOST_GENERATIONS:]
            return Cell(cell.generation, cell.packed, cell.packed_movement, generations)
        return cell


class Ue(msgspec.Struct, array_like=True, gc=False):
    generation: int  # its cell's
    samples: History
    # By generation. Each is either a deleted cell's, or a copy's that is yet to be merged.
    others: dict[int, History] = {}

    @property
    def histories(self) -> dict[int, History]:
        return self.others | {self.generation: self.samples}

    def history_in(self, cell: Cell) -> History:
        if self.generation == cell.generation and not self.others:
            return self.samples
        return _union(own for key, own in self.histories.items() if key in cell.generations)


class AddSamples(NamedTuple):
    cell: Cell
    samples: Sequence[Sample]


class AddedSample(NamedTuple):
    repeated: bool
    before: Sample | None  # the TA that the UE held until this one
    history: History  # up to now; or all of it, if this sample is dated later


class Ues(Kind[Ue, list[AddSamples], list[list[AddedSample]]]):
    name = "ta_ue"
    format_version = 1

    def __init__(self, expiry_s: float) -> None:
        self.expiry_s = expiry_s
        self._decoder = msgspec.msgpack.Decoder(Ue)

    def decode(self, payload: bytes, format_version: int) -> Ue:
        return self._decoder.decode(payload)

    def apply(
        self, states: list[Ue | None], requests: list[AddSamples], now: float
    ) -> Applied[Ue, list[list[AddedSample]]]:
        ues, answers = [], []
        for ue, (cell, samples) in zip(states, requests, strict=True):
            kept = history = ue.history_in(cell) if ue else ()
            added = []
            for sample in samples:
                history, outcome = _adding(history, sample, now)
                added.append(outcome)
            if history is not kept:
                ue = Ue(cell.generation, history, _others(ue, cell, history) if ue else {})
            ues.append(ue)
            answers.append(added)
        return Applied(ues, answers)

    def merge(self, stored: Ue, ours: Ue) -> Ue:
        histories = stored.histories
        for generation, samples in ours.histories.items():
            histories[generation] = _union([histories.get(generation, ()), samples])
        if histories == stored.histories:
            return stored
        return Ue(stored.generation, histories.pop(stored.generation), histories)


def _union(histories: Iterable[History]) -> History:
    """Not cut to size, which depends on the time: the next sample does that."""
    by_time = {sample.time_s: sample for history in histories for sample in history}
    return tuple(sorted(by_time.values()))


def _others(ue: Ue, cell: Cell, history: History) -> dict[int, History]:
    """Histories that are not the cell's stay, until a merge could no longer use them."""
    if ue.generation == cell.generation and not ue.others:
        return {}
    useful_s = history[0].time_s if len(history) >= KEPT_PER_UE else 0
    others = ue.histories.items()
    kept = [
        (k, own) for k, own in others if k not in cell.generations and own[-1].time_s > useful_s
    ]
    return dict(kept[-_MOST_GENERATIONS:])


def _adding(kept: History, sample: Sample, now: float) -> tuple[History, AddedSample]:
    """Samples dated in the future have room of their own, so that they never push out the others.

    They may be a simulation's. But one dated now shows that they came from a wrong clock.
    """
    place = bisect_left(kept, (sample.time_s,))
    repeated = place < len(kept) and kept[place].time_s == sample.time_s
    before = kept[place - 1] if place and not repeated else None
    samples = kept if repeated else (*kept[:place], sample, *kept[place:])
    latest_s = now + CLOCK_SLACK_S
    split = bisect_right(samples, (latest_s,))
    past, future = samples[:split][-KEPT_PER_UE:], samples[split:][-KEPT_PER_UE:]
    if sample.time_s >= latest_s:
        shown = (past + future)[-KEPT_PER_UE:]
    else:
        shown, future = past, future if sample.time_s < now - CLOCK_SLACK_S else ()
    return kept if repeated else past + future, AddedSample(repeated, before, shown)
