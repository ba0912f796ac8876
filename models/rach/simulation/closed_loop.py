"""Simulated cells in closed loop, and the controllers that bar them and set their backoff."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.arrays import Numbers
from models.errors import InputError
from models.rach import layout, step
from models.rach.barring import BARRING_TIME_S, allowed
from models.rach.predictor import FreshSlots, Predictor
from models.rach.simulation.simulator import Cell, Simulator


@dataclass(frozen=True)
class Station:
    """What the cells' base stations can do, and how they count. None is a lever that they lack."""

    delay_s: float | None = 1.5  # until a change of barring acts
    max_backoff_ms: float | None = None
    bin_slots: int = 1


class Decision(NamedTuple):
    """Arrays are [cells]. NaN leaves a lever as it is."""

    pass_probability: Numbers = np.nan
    backoff_ms: Numbers = np.nan


class ControlledCells:
    """Cells that report the preambles that they saw, about every half second, and obey."""

    def __init__(self, cells: Sequence[Cell], seed: int, station: Station) -> None:
        if len({cell.slot_ms for cell in cells}) > 1:
            raise InputError("closed-loop control needs a scenario whose cells share a slot length")
        self.simulator, self.station = Simulator(cells, seed), station
        self.slot_s = cells[0].slot_ms / 1000
        bins = -(-int(layout.step_slots(cells[0].slot_ms)) // station.bin_slots)
        self.update_slots = bins * station.bin_slots
        self.usual_backoff_ms = self.simulator.backoff_ms.astype(float)
        self.in_force = np.ones(len(cells))  # mean pass probability over the last update
        self.announced = np.ones(len(cells))  # the last decision, which may not act yet
        self.occupied = np.zeros((len(cells), self.update_slots), np.uint8)  # in the last update
        self._waiting = np.zeros(len(cells))
        self._changes = np.zeros(len(cells))
        self._ledger: list[tuple[NDArray[np.float64], ...]] = []

    @property
    def now_s(self) -> float:
        return self.simulator.now * self.slot_s

    def step(self) -> None:
        self.counts = counts = self.simulator.step(self.update_slots)
        self.occupied = counts.succeeded + counts.collided
        self.in_force = counts.pass_percent.mean(axis=1) / 100
        # By Little's law, the devices' delay is the time that they spend waiting, all together.
        net = counts.arrived.astype(np.int32) - counts.granted - counts.dropped
        waiting = self._waiting[:, None] + net.cumsum(axis=1)
        self._waiting = waiting[:, -1]
        totals = (each.sum(axis=1, dtype=float) for each in (counts.arrived, counts.dropped))
        self._ledger.append((*totals, waiting.sum(axis=1) * self.slot_s, self._changes))

    def occupied_share(self) -> NDArray[np.float64]:
        return np.asarray(self.occupied.mean(axis=1) / self.simulator.preambles)

    def levers(self) -> dict[str, dict[str, Any]]:
        """The last update's `barring` and `backoff` fields, each one value or [cells]."""
        station, fields = self.station, dict[str, dict[str, Any]]()
        if station.delay_s is not None:
            fields["barring"] = {"pass_probability": self.in_force, "delay_s": station.delay_s}
        if station.max_backoff_ms is not None:
            in_force_ms = self.simulator.backoff_ms.astype(float)
            fields["backoff"] = {"in_force_ms": in_force_ms, "max_ms": station.max_backoff_ms}
        return fields

    def obey(self, decision: Decision) -> None:
        simulator, station = self.simulator, self.station
        self._changes = np.zeros(len(self.announced))
        if station.delay_s is not None:
            wanted = np.where(np.isnan(decision[0]), self.announced, decision[0])
            self._changes += wanted != self.announced
            self.announced = wanted
            simulator.announce(wanted, BARRING_TIME_S, round(station.delay_s / self.slot_s))
        if station.max_backoff_ms is not None:
            wanted = np.where(np.isnan(decision[1]), simulator.backoff_ms, decision[1])
            self._changes += wanted != simulator.backoff_ms
            simulator.back_off(wanted)

    def outcome(
        self, from_s: float | NDArray[np.float64] = 0, cells: bool | NDArray[np.bool_] = True
    ) -> dict[str, float]:
        """What became of the devices from a time on (one, or each cell's), in the cells marked."""
        update_s = self.update_slots * self.slot_s
        counted = (np.arange(len(self._ledger))[:, None] * update_s >= from_s) & cells
        counted = np.broadcast_to(counted, (len(self._ledger), len(self.announced)))
        arrived, dropped, waited_s, changes = np.stack(self._ledger, 1)[:, counted].sum(axis=1)
        return {
            "dropped_percent": 100 * dropped / max(arrived, 1),
            "mean_delay_s": waited_s / max(arrived, 1),
            "changes_per_minute": 60 * changes / max(counted.sum() * update_s, update_s),
        }


Controller = Callable[[ControlledCells], Decision]


def no_control(cells: ControlledCells) -> Decision:
    return Decision()


@dataclass(frozen=True)
class FixedFactor:
    """Bar at one factor from some occupancy up, and release below another."""

    bar_above: float
    release_below: float
    pass_probability: float

    def __call__(self, cells: ControlledCells) -> Decision:
        threshold = np.where(cells.announced < 1, self.release_below, self.bar_above)
        return Decision(np.where(cells.occupied_share() > threshold, self.pass_probability, 1))

    def __str__(self) -> str:
        return (
            f"pass {self.pass_probability:.0%} from {self.bar_above:.0%} occupied "
            f"until {self.release_below:.0%}"
        )


@dataclass(frozen=True)
class Proportional:
    """Estimate the senders from the idle preambles, and pass a target's worth."""

    senders_per_preamble: float
    least_pass_probability: float

    def __call__(self, cells: ControlledCells) -> Decision:
        idle = np.maximum(1 - cells.occupied_share(), 0.005)
        unbarred = np.maximum(-np.log(idle) / cells.in_force, 0.01)
        wanted = allowed(self.senders_per_preamble / unbarred)
        return Decision(np.maximum(wanted, self.least_pass_probability))

    def __str__(self) -> str:
        return (
            f"pass {self.senders_per_preamble} senders a preamble, "
            f"at least {self.least_pass_probability:.0%}"
        )


@dataclass(frozen=True)
class LongestBackoff:
    """The longest backoff from some occupancy up, beside any rule for barring."""

    above: float
    barring: Controller = no_control

    def __call__(self, cells: ControlledCells) -> Decision:
        longest_ms = np.maximum(cells.station.max_backoff_ms or 0, cells.usual_backoff_ms)
        wanted = np.where(cells.occupied_share() > self.above, longest_ms, cells.usual_backoff_ms)
        return Decision(self.barring(cells).pass_probability, wanted)

    def __str__(self) -> str:
        barring = "" if self.barring is no_control else f"; {self.barring}"
        return f"longest backoff from {self.above:.0%} occupied{barring}"


def reactive(station: Station) -> Controller:
    """The best of the control study's plain rules on reference cells, for these levers."""
    return FixedFactor(0.35, 0.27, 0.7) if station.max_backoff_ms is None else LongestBackoff(0.3)


class Advised:
    """The service's advice, without the service."""

    def __init__(self, predictor: Predictor, cells: int) -> None:
        self._predictor = predictor
        self._kept = step.blank(predictor, cells)

    def __call__(self, cells: ControlledCells) -> Decision:
        simulator, station, count = cells.simulator, cells.station, len(cells.announced)
        conditions = layout.conditions(
            simulator.preambles,
            simulator.slot_ms,
            False,
            station.bin_slots,
            simulator.grants,
            simulator.detectable,
            np.nan if station.delay_s is None else cells.in_force,
            BARRING_TIME_S,
            np.nan if station.max_backoff_ms is None else simulator.backoff_ms,
        )
        occupied = cells.occupied.reshape(count, -1, station.bin_slots).sum(axis=2)
        fresh = FreshSlots.of_equal_length(occupied, np.zeros_like(occupied), conditions)
        levers = (station.delay_s, station.max_backoff_ms)
        self._kept, outlook = step.advance(
            self._predictor,
            self._kept,
            fresh,
            levers=step.Levers(*(np.full(count, lever, float) for lever in levers)),
        )
        self.recurring = outlook.recurring
        return Decision(outlook.pass_probability, outlook.backoff_ms)


def run(cells: ControlledCells, controller: Controller, seconds: float) -> ControlledCells:
    while cells.now_s < seconds:
        cells.step()
        cells.obey(controller(cells))
    return cells
