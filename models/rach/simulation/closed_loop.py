"""Simulated cells in closed loop, and the controllers that bar them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError
from models.rach import layout
from models.rach.barring import BARRING_TIME_S, TARGET_LOAD, advise, allowed, time_barred
from models.rach.predictor import FreshSlots, Predictor
from models.rach.simulation.runs import UPDATE_SLOTS
from models.rach.simulation.simulator import Cell, Counts, Simulator


class ControlledCells:
    """Cells that report every 100 slots, and whose barring changes `delay_s` after a decision."""

    barring_time_s = BARRING_TIME_S

    def __init__(self, cells: Sequence[Cell], seed: int, delay_s: float) -> None:
        if len({cell.slot_ms for cell in cells}) > 1:
            raise InputError("closed-loop control needs a scenario whose cells share a slot length")
        self.simulator = Simulator(cells, seed)
        self._delay_slots = round(delay_s * 1000 / cells[0].slot_ms)
        self.delay_s = delay_s
        self.in_force = np.ones(len(cells))  # mean pass probability over the last update
        self.announced = np.ones(len(cells))  # the last decision, which may not act yet
        self.changes = 0

    def step(self) -> Counts:
        counts = self.simulator.step(UPDATE_SLOTS)
        self.in_force = counts.pass_percent.mean(axis=1) / 100
        return counts

    def announce(self, pass_probability: NDArray[np.float64]) -> None:
        self.changes += int(np.count_nonzero(pass_probability != self.announced))
        self.announced = pass_probability
        self.simulator.announce(pass_probability, self.barring_time_s, self._delay_slots)


# From the last update's counts to each cell's next pass probability.
Controller = Callable[[Counts, ControlledCells], NDArray[np.float64]]


def no_control(counts: Counts, cells: ControlledCells) -> NDArray[np.float64]:
    return np.ones(len(cells.in_force))


def _occupied_share(counts: Counts, cells: ControlledCells) -> NDArray[np.float64]:
    return np.asarray((counts.succeeded + counts.collided).mean(axis=1) / cells.simulator.preambles)


@dataclass(frozen=True)
class FixedFactor:
    """Reactive: bar at one factor from some occupancy up, and release below another."""

    bar_above: float
    release_below: float
    pass_probability: float

    def __call__(self, counts: Counts, cells: ControlledCells) -> NDArray[np.float64]:
        threshold = np.where(cells.announced < 1, self.release_below, self.bar_above)
        return np.where(_occupied_share(counts, cells) > threshold, self.pass_probability, 1)


@dataclass(frozen=True)
class Proportional:
    """Reactive: estimate the senders from the idle preambles, and pass a target's worth."""

    senders_per_preamble: float
    least_pass_probability: float

    def __call__(self, counts: Counts, cells: ControlledCells) -> NDArray[np.float64]:
        idle = np.maximum(1 - _occupied_share(counts, cells), 0.005)
        unbarred = np.maximum(-np.log(idle) / cells.in_force, 0.01)
        return np.maximum(
            allowed(self.senders_per_preamble / unbarred), self.least_pass_probability
        )


# The best of the backtest's sweep on the reference cell, for changes that act after 1.5 s.
TUNED_REACTIVE = FixedFactor(0.35, 0.27, 0.7)


class ForecastControl:
    """The service's advice, without the service."""

    def __init__(self, predictor: Predictor, cells: int, target_load: float = TARGET_LOAD) -> None:
        self._predictor, self._target_load = predictor, target_load
        self._states = predictor.blank(cells)
        self._barred_s = np.zeros(cells)

    def __call__(self, counts: Counts, cells: ControlledCells) -> NDArray[np.float64]:
        preambles, slot_ms = cells.simulator.preambles, cells.simulator.slot_ms
        description = layout.describe(
            preambles, slot_ms, True, 1, cells.in_force, cells.barring_time_s
        )
        occupied = counts.succeeded + counts.collided
        fresh = FreshSlots.of_equal_length(occupied, counts.collided, preambles, description)
        self._states, forecast = self._predictor.update(self._states, fresh)
        self._barred_s = time_barred(self._barred_s, cells.in_force, UPDATE_SLOTS * slot_ms / 1000)
        return advise(
            forecast.log_demand, cells.announced, self._barred_s, cells.delay_s, self._target_load
        )


def run(cells: ControlledCells, controller: Controller, slots: int) -> ControlledCells:
    while cells.simulator.now < slots:
        cells.announce(controller(cells.step(), cells))
    return cells


def outcome_columns(cells: ControlledCells) -> dict[str, float]:
    simulator, outcome = cells.simulator, cells.simulator.outcome()
    cell_minutes = simulator.now * simulator.slot_ms.sum() / 60_000
    return {
        "dropped_percent": 100 * outcome.dropped_share,
        "mean_delay_s": outcome.mean_delay_s,
        "changes_per_minute": cells.changes / cell_minutes,
    }
