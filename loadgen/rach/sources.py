"""Where a run's slot counts come from: recorded traces, or cells that a controller acts on."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from models.rach.control import ControlledCells, Controller, outcome_columns
from models.rach.streams import UPDATE_SLOTS
from models.rach.traces import Traces
from models.report import Table


class Source(Protocol):
    preambles: NDArray[np.int64]  # [cells]
    slot_ms: NDArray[np.float64]  # [cells]

    def next_counts(self) -> NDArray[np.uint8]:
        """The next update's succeeded and collided: [cells, 2, UPDATE_SLOTS]."""

    def barring(self, cell: int) -> dict[str, float] | None:
        """The `barring` field of the update just drawn."""

    def act(self, advice: NDArray[np.float64]) -> None:
        """Take the pass probabilities advised for that update, [cells]; NaN where none came."""

    def tables(self) -> list[Table]: ...


class Replay:
    """Cells share the traces if there are too few, and start again when these run out."""

    def __init__(self, traces: Traces, cells: int) -> None:
        self._trace = np.arange(cells) % len(traces.preambles)
        self._counts = np.stack([traces.succeeded, traces.collided], axis=1)
        self._now = 0
        self.preambles, self.slot_ms = traces.preambles[self._trace], traces.slot_ms[self._trace]

    def next_counts(self) -> NDArray[np.uint8]:
        slots = np.arange(self._now, self._now + UPDATE_SLOTS)
        self._now += UPDATE_SLOTS
        return self._counts.take(slots, axis=2, mode="wrap").take(self._trace, axis=0)

    def barring(self, cell: int) -> None:
        return None

    def act(self, advice: NDArray[np.float64]) -> None:
        pass

    def tables(self) -> list[Table]:
        return []


class ClosedLoop:
    """Barred by a local rule, or with none given, by the service's advice."""

    def __init__(self, cells: ControlledCells, name: str, rule: Controller | None) -> None:
        self._cells, self._name, self._rule = cells, name, rule
        self.preambles, self.slot_ms = cells.simulator.preambles, cells.simulator.slot_ms

    def next_counts(self) -> NDArray[np.uint8]:
        self._last = self._cells.step()
        return np.stack([self._last.succeeded, self._last.collided], axis=1)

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

    def tables(self) -> list[Table]:
        row = {"control": self._name, **outcome_columns(self._cells)}
        return [Table("control", "What became of the simulated devices", [row])]
