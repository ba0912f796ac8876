"""Where a run's slot counts come from: recorded traces, or cells that a controller acts on."""

import itertools
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from models.rach.data.traces import NO_UPDATE, Traces
from models.rach.simulation.closed_loop import ControlledCells, Controller, outcome_columns
from models.rach.simulation.runs import UPDATE_SLOTS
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
    """Barred by a local rule, or with none given, by the service's advice."""

    split_known, bin_slots, update_slots, reacts = True, 1, UPDATE_SLOTS, True

    def __init__(self, cells: ControlledCells, name: str, rule: Controller | None) -> None:
        self._cells, self._name, self._rule = cells, name, rule
        self.preambles, self.slot_ms = cells.simulator.preambles, cells.simulator.slot_ms

    def next_tick(self) -> Tick:
        starts = np.full(len(self.preambles), self._cells.simulator.now)
        self._last = self._cells.step()
        return Tick(starts, np.stack([self._last.succeeded, self._last.collided], axis=1))

    def barring(self, cell: int) -> dict[str, float]:
        return {
            "pass_probability": float(self._cells.in_force[cell]),
            "time_s": self._cells.barring_time_s,
            "delay_s": self._cells.delay_s,
        }

    def act(self, advice: NDArray[np.float64]) -> None:
        if self._rule:
            advice = self._rule(self._last, self._cells)
        self._cells.announce(np.where(np.isnan(advice), self._cells.announced, advice))

    def tables(self) -> list[ResultTable]:
        row = {"control": self._name, **outcome_columns(self._cells)}
        return [ResultTable("control", "What became of the simulated devices", [row])]
