"""Where a run's slot counts come from: recorded traces, or cells that a controller acts on."""

import itertools
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from models.rach.data.traces import NO_UPDATE, Traces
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
    counts: NDArray[Any]  # [cells, 2, update_slots], as in Traces


class Source(Protocol):
    preambles: NDArray[np.int64]  # [cells]
    slot_ms: NDArray[np.float64]  # [cells]
    split_known: bool
    bin_slots: int
    update_slots: int
    reacts: bool  # a tick depends on all the answers to the one before

    def next_tick(self) -> Tick: ...

    def barring(self, cell: int) -> dict[str, float] | None:
        """The `barring` field of the update just drawn."""

    def act(self, advice: NDArray[np.float64]) -> None:
        """Take the pass probabilities advised for that update, [cells]; NaN where none came."""

    def tables(self) -> list[ResultTable]: ...


class Replay:
    """Cells share the traces if there are too few, and start again when these run out."""

    reacts = False

    def __init__(self, traces: Traces, cells: int) -> None:
        self._trace = np.arange(cells) % len(traces.preambles)
        self.preambles, self.slot_ms = traces.preambles[self._trace], traces.slot_ms[self._trace]
        self.split_known, self.bin_slots = traces.split_known, traces.bin_slots
        self.update_slots = traces.update_slots
        self._starts = traces.start_slots
        self._updates = (self._starts != NO_UPDATE).sum(axis=1)[self._trace]
        self._lap_slots = (self._starts.max(axis=1) - self._starts[:, 0])[
            self._trace
        ] + self.update_slots
        counts = np.stack([traces.succeeded, traces.collided], axis=1)
        self._counts = counts.reshape(len(counts), 2, -1, self.update_slots)
        self._ticks = itertools.count()

    def next_tick(self) -> Tick:
        lap, update = np.divmod(next(self._ticks), self._updates)
        starts = self._starts[self._trace, update] + lap * self._lap_slots
        return Tick(starts, self._counts[self._trace, :, update])

    def barring(self, cell: int) -> None:
        return None

    def act(self, advice: NDArray[np.float64]) -> None:
        pass

    def tables(self) -> list[ResultTable]:
        return []


class ClosedLoop:
    """Simulated cells under a local rule, or with none given, under the service's advice."""

    split_known, bin_slots, reacts = False, 1, True

    def __init__(self, cells: ControlledCells, name: str, rule: Controller | None) -> None:
        self._cells, self._name, self._rule = cells, name, rule
        simulator, self.update_slots = cells.simulator, cells.update_slots
        self.preambles, self.slot_ms = simulator.preambles, simulator.slot_ms
        self.grants, self.detectable = simulator.grants, simulator.detectable

    def next_tick(self) -> Tick:
        starts = np.full(len(self.preambles), self._cells.simulator.now)
        self._cells.step()
        occupied = self._cells.occupied
        return Tick(starts, np.stack([occupied, np.zeros_like(occupied)], axis=1))

    def levers(self) -> dict[str, dict[str, Any]]:
        return self._cells.levers()

    def barring(self, cell: int) -> dict[str, float]:  # TEMPORARY
        return self.levers()["barring"] | {"pass_probability": float(self._cells.in_force[cell])}

    def act(self, advice: NDArray[np.float64]) -> None:
        self._cells.obey(
            self._rule(self._cells) if self._rule else Decision(*np.atleast_2d(advice))
        )

    def tables(self) -> list[ResultTable]:
        row = {"control": self._name, **self._cells.outcome()}
        return [ResultTable("control", "What became of the simulated devices", [row])]


def closed_loop(control: str, scenario: str, cells: int, seed: int, station: Station) -> ClosedLoop:
    """`control` is none, reactive or forecast."""
    rules = {"none": no_control, "reactive": reactive(station), "forecast": None}
    controlled = ControlledCells(draw_cells(scenario, cells, seed), seed, station)
    return ClosedLoop(controlled, control, rules[control])
