"""Simulated streams of slot counts, with or without a controller barring devices."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.rach.barring import FACTORS
from models.rach.simulation.scenarios import draw_cells
from models.rach.simulation.simulator import Counts, Simulator

UPDATE_SLOTS = 100


@dataclass(frozen=True)
class Streams:
    """Counts, and each cell's settings as arrays of [cells]."""

    counts: Counts
    preambles: NDArray[np.int64]
    slot_ms: NDArray[np.float64]
    barring_time_s: NDArray[np.float64]
    capacity: NDArray[np.float64]  # the most devices that a slot serves, on average

    @staticmethod
    def stack(parts: Sequence["Streams"]) -> "Streams":
        return Streams(
            Counts.join([part.counts for part in parts], axis=0),
            np.concatenate([part.preambles for part in parts]),
            np.concatenate([part.slot_ms for part in parts]),
            np.concatenate([part.barring_time_s for part in parts]),
            np.concatenate([part.capacity for part in parts]),
        )


class _AssortedControllers:
    """Bars each cell by a rule drawn at random, so that training meets many controllers.

    Every rule looks only backwards. One that knew the future would leak it into the inputs.
    """

    def __init__(self, preambles: NDArray[np.int64], capacity: NDArray[np.float64], seed: int):
        self._rng = rng = np.random.default_rng([seed, 1])
        cells = len(preambles)
        self._preambles, self._capacity = preambles, capacity
        self._rule = rng.choice(4, cells, p=[0.55, 0.25, 0.15, 0.05])
        self._threshold = rng.uniform(0.3, 0.75, cells)
        self._factor = rng.choice(FACTORS[3:-1], cells)
        self._target_load = rng.uniform(0.7, 1.0, cells)
        self._look_ahead = rng.uniform(0, 2.5, cells)
        self._loads = deque([np.zeros(cells)] * 2, maxlen=2)
        self._whim = np.ones(cells)
        self.time_s = rng.choice([4.0, 8, 16, 32, 64], cells, p=[0.76, 0.12, 0.06, 0.03, 0.03])
        self.delay_slots = int(rng.choice([0, 100, 128, 300, 300, 300, 500, 1000]))

    def __call__(self, counts: Counts) -> NDArray[np.float64]:
        rng, cells = self._rng, len(self._rule)
        load = counts.offered.mean(axis=1) / self._capacity
        trend = load + self._look_ahead * (load - self._loads[0])
        self._loads.append(load)
        wanted = self._target_load / np.maximum(trend, 0.01) * rng.lognormal(0, 0.06, cells)
        tracking = FACTORS[np.searchsorted(FACTORS, wanted, side="right") - 1]
        occupied = (counts.succeeded + counts.collided).mean(axis=1) / self._preambles
        reactive = np.where(occupied > self._threshold, self._factor, 1)
        fresh_whim = np.where(rng.random(cells) < 0.6, 1, rng.choice(FACTORS, cells))
        self._whim = np.where(rng.random(cells) < 0.08, fresh_whim, self._whim)
        return np.choose(self._rule, [tracking, reactive, self._whim, self._factor])


def simulate(scenario: str, cells: int, slots: int, seed: int, barred: bool = False) -> Streams:
    """Run a scenario; with `barred`, under an assortment of barring controllers."""
    simulator = Simulator(draw_cells(scenario, cells, seed), seed)
    capacity = np.array([min(c.preambles / math.e, c.grants_per_slot) for c in simulator.cells])
    controllers = _AssortedControllers(simulator.preambles, capacity, seed)
    parts = []
    while simulator.now < slots:
        parts.append(simulator.step(min(UPDATE_SLOTS, slots - simulator.now)))
        if barred:
            simulator.announce(controllers(parts[-1]), controllers.time_s, controllers.delay_slots)
    return Streams(
        Counts.join(parts), simulator.preambles, simulator.slot_ms, controllers.time_s, capacity
    )
