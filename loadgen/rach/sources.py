"""Where a run's slot counts come from: recorded traces, or cells that a controller acts on."""

import itertools
from collections.abc import Sequence
from statistics import median_high
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError
from models.rach.data.traces import CellSettings, Trace
from models.rach.simulation.closed_loop import (
    ControlledCells,
    Controller,
    Decision,
    Station,
    no_control,
    reactive,
)
from models.rach.simulation.scenarios import draw_cells
from models.reports.results import ResultTable


class Tick(NamedTuple):
    """Every cell's next update."""

    start_slots: NDArray[np.int64]  # [cells]
    counts: NDArray[Any]  # [cells, series, values]: whole counts, or sums over bins
    levers: dict[str, dict[str, Any]]  # `barring` and `backoff`; a field is one value, or [cells]


class Source(Protocol):
    settings: list[CellSettings]  # for each cell; they share `bin_slots`
    series: tuple[str, ...]
    update_slots: int
    reacts: bool  # a tick depends on all the answers to the one before

    def next_tick(self) -> Tick: ...

    def act(self, advice: NDArray[np.float64]) -> None:
        """Take the pass probability and the backoff advised, [2, cells]; NaN where none came."""

    def tables(self) -> list[ResultTable]: ...


class Replay:
    """Cells share the traces if there are too few, and start again when these run out."""

    series: tuple[str, ...]
    reacts = False

    def __init__(self, traces: Sequence[Trace], cells: int) -> None:
        if len({(trace.split_known, trace.settings.bin_slots) for trace in traces}) > 1:
            raise InputError("these cells differ in their bins or series; replay them in turn")
        which = np.arange(cells) % len(traces)
        self.settings = [traces[index].settings for index in which.tolist()]
        self.series = ("succeeded", "collided") if traces[0].split_known else ("occupied",)
        # Cells of different time scales send as many slots at a time as the median one.
        self.update_slots = median_high(cell.update_slots for cell in self.settings)
        starts, counts = zip(*map(self._updates, traces), strict=True)
        lengths = np.array([len(each) for each in starts])
        self._first, self._length = (lengths.cumsum() - lengths)[which], lengths[which]
        self._lap_slots = np.array([np.ptp(each) for each in starts])[which] + self.update_slots
        self._starts, self._counts = np.concatenate(starts), np.concatenate(counts)
        self._ticks = itertools.count()

    def _updates(self, trace: Trace) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """Their start slots, and their counts. One that would span a gap is left out."""
        cell, size = trace.settings, self.update_slots // trace.settings.bin_slots
        slots = (trace.start_slots[:, None] + range(0, cell.update_slots, cell.bin_slots)).ravel()
        values = np.arange(len(slots) // size * size).reshape(-1, size)
        values = values[np.ptp(slots[values], axis=1) < self.update_slots]
        if not len(values):
            raise InputError(f"cell {trace.name} has no {self.update_slots} slots in a row")
        series = [trace.occupied]
        if trace.collided is not None:
            series = [trace.occupied - trace.collided, trace.collided]
        counts = np.stack([each[values] for each in series], axis=1)
        return slots[values[:, 0]], counts.astype(np.uint8 if cell.bin_slots == 1 else float)

    def next_tick(self) -> Tick:
        lap, update = np.divmod(next(self._ticks), self._length)
        rows = self._first + update
        return Tick(self._starts[rows] + lap * self._lap_slots, self._counts[rows], {})

    def act(self, advice: NDArray[np.float64]) -> None:
        pass

    def tables(self) -> list[ResultTable]:
        return []


class ClosedLoop:
    """Simulated cells under a local rule, or with none given, under the service's advice."""

    series: tuple[str, ...] = ("occupied",)
    reacts = True

    def __init__(self, cells: ControlledCells, name: str, rule: Controller | None) -> None:
        self._cells, self._name, self._rule = cells, name, rule
        simulator, self.update_slots = cells.simulator, cells.update_slots
        told = simulator.preambles, simulator.slot_ms, simulator.grants, simulator.detectable
        self.settings = [
            CellSettings(preambles, slot_ms, 1, *limits)
            for preambles, slot_ms, *limits in zip(*(each.tolist() for each in told), strict=True)
        ]

    def next_tick(self) -> Tick:
        starts = np.full(len(self.settings), self._cells.simulator.now)
        self._cells.step()
        return Tick(starts, self._cells.occupied[:, None].astype(np.uint8), self._cells.levers())

    def act(self, advice: NDArray[np.float64]) -> None:
        self._cells.obey(self._rule(self._cells) if self._rule else Decision(*advice))

    def tables(self) -> list[ResultTable]:
        row = {"control": self._name, **self._cells.outcome()}
        return [ResultTable("control", "What became of the simulated devices", [row])]


def closed_loop(control: str, scenario: str, cells: int, seed: int, station: Station) -> ClosedLoop:
    """`control` is none, reactive or forecast."""
    rules = {"none": no_control, "reactive": reactive(station), "forecast": None}
    controlled = ControlledCells(draw_cells(scenario, cells, seed), seed, station)
    return ClosedLoop(controlled, control, rules[control])
