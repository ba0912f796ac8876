"""Runs of simulated cells, left alone or under controllers of many kinds."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.rach import layout
from models.rach.barring import FACTORS
from models.rach.simulation.scenarios import draw_cells
from models.rach.simulation.simulator import Cell, Counts, Simulator


@dataclass(frozen=True)
class Run:
    """Counts, and each cell's settings as arrays of [cells]. NaN is no limit."""

    counts: Counts
    preambles: NDArray[np.int64]
    slot_ms: NDArray[np.float64]
    grants: NDArray[np.float64]
    detectable: NDArray[np.float64]
    barring_time_s: NDArray[np.float64]


class _AssortedControllers:
    """Controls each cell by rules drawn at random, so that training meets many controllers.

    Every rule looks only backwards. One that knew the future would leak it into the inputs.
    """

    def __init__(self, simulator: Simulator, seed: int) -> None:
        self._simulator = simulator
        self._rng = rng = np.random.default_rng([seed, 1])
        cells = len(simulator.cells)
        self._capacity = layout.capacity(
            simulator.preambles, simulator.grants, simulator.detectable
        )
        self._threshold = rng.uniform(0.8, 2, cells)  # preambles seen, over capacity

        self._barring_rule = rng.choice(5, cells, p=[0.42, 0.15, 0.18, 0.03, 0.22])
        self._factor = rng.choice(FACTORS[3:-1], cells)
        self._target_load = rng.uniform(0.7, 1.0, cells)
        self._look_ahead = rng.uniform(0, 2.5, cells)
        self._loads = deque([np.zeros(cells)] * 2, maxlen=2)
        self._barring_whim = np.ones(cells)
        self.time_s = rng.choice([4.0, 8, 16, 32, 64], cells, p=[0.8, 0.1, 0.05, 0.025, 0.025])
        self._delay_steps = rng.choice([0, 0, 1, 1.28, 3, 3, 5, 10])

        never_bars = self._barring_rule == 4
        self._backoff_rule = np.where(
            never_bars | (rng.random(cells) < 0.4), rng.choice([1, 1, 2, 3], cells), 0
        )
        self._usual_ms = simulator.backoff_ms.astype(float)
        # Up to LTE's or NR's longest; in a slow cell, as many slots as that is of 10 ms.
        longest_ms = rng.choice([240, 480, 960, 960, 960, 1920, 1920], cells)
        self._longest_ms = np.maximum(
            longest_ms * np.maximum(simulator.slot_ms / 10, 1) ** rng.random(cells), self._usual_ms
        )
        self._backoff_whim = self._usual_ms

    def act(self, counts: Counts) -> None:
        load = counts.offered.mean(axis=1) / self._capacity
        trend = load + self._look_ahead * (load - self._loads[0])
        self._loads.append(load)
        seen = (counts.succeeded + counts.collided).mean(axis=1) / self._capacity
        delay_slots = round(self._delay_steps * counts.offered.shape[1])
        self._simulator.announce(self._barring(trend, seen), self.time_s, delay_slots)
        self._simulator.back_off(self._backoff_ms(trend, seen))

    def _barring(
        self, trend: NDArray[np.float64], seen: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        rng, cells = self._rng, len(trend)
        wanted = self._target_load / np.maximum(trend, 0.01) * rng.lognormal(0, 0.06, cells)
        tracking = FACTORS[np.maximum(np.searchsorted(FACTORS, wanted, side="right") - 1, 1)]
        reactive = np.where(seen > self._threshold, self._factor, 1)
        whim = np.where(rng.random(cells) < 0.5, 1, rng.choice(FACTORS, cells))
        self._barring_whim = np.where(rng.random(cells) < 0.08, whim, self._barring_whim)
        rules = [tracking, reactive, self._barring_whim, self._factor, np.ones(cells)]
        return np.choose(self._barring_rule, rules)

    def _backoff_ms(
        self, trend: NDArray[np.float64], seen: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        rng, cells, usual, longest = self._rng, len(trend), self._usual_ms, self._longest_ms
        whim = np.where(
            rng.random(cells) < 0.4, usual, longest / 2.0 ** rng.integers(4, size=cells)
        )
        self._backoff_whim = np.where(rng.random(cells) < 0.08, whim, self._backoff_whim)
        rules = [
            usual,
            np.where(seen > 0.75 * self._threshold, longest, usual),
            np.where(np.maximum(trend, seen / 1.5) > self._target_load, longest, usual),
            self._backoff_whim,
        ]
        return np.choose(self._backoff_rule, rules)


def run(cells: Sequence[Cell], slots: int, seed: int, barred: bool = False) -> Run:
    """With `barred`, an assortment of controllers bars the cells and changes their backoff."""
    simulator = Simulator(cells, seed)
    controllers = _AssortedControllers(simulator, seed)
    update_slots = int(layout.step_slots(np.median(simulator.slot_ms))) if barred else 500
    parts = []
    while simulator.now < slots:
        parts.append(simulator.step(min(update_slots, slots - simulator.now)))
        if barred:
            controllers.act(parts[-1])
    limits = simulator.grants, simulator.detectable
    return Run(
        Counts.join(parts), simulator.preambles, simulator.slot_ms, *limits, controllers.time_s
    )


def simulate(scenario: str, cells: int, slots: int, seed: int, barred: bool = False) -> Run:
    return run(draw_cells(scenario, cells, seed), slots, seed, barred)
