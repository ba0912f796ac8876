"""The streams that a network learns from, simulated or recorded, in one compact form."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.progress import track
from models.rach import layout
from models.rach.data.congestion import congested
from models.rach.simulation.contention import Cell
from models.rach.simulation.runs import Run, run
from models.rach.simulation.scenarios import draw_cells

# Scenario, whether controllers act on it, and its share of the training cells. The shares are a
# prior: with too few calm cells, the network expects a burst even in one that never has any.
Mix = tuple[tuple[str, bool, float], ...]
MIX: Mix = (
    ("reference", False, 0.2),
    ("reference", True, 0.06),
    ("near-reference", False, 0.025),
    ("near-reference", True, 0.015),
    ("idle", False, 0.045),
    ("steady", False, 0.07),
    ("steady", True, 0.01),
    ("near-capacity", False, 0.05),
    ("near-capacity", True, 0.01),
    ("plateaus", False, 0.02),
    ("small-bursts", False, 0.035),
    ("bursty", False, 0.025),
    ("large-bursts", False, 0.015),
    ("large-bursts", True, 0.05),
    ("few-preambles", False, 0.015),
    ("long-backoff", False, 0.015),
    ("other-slot-length", False, 0.025),
    ("other-slot-length", True, 0.02),
    ("grant-limited", False, 0.01),
    ("grant-limited", True, 0.005),
    ("few-grants", False, 0.04),
    ("few-grants", True, 0.015),
    ("blind", False, 0.09),
    ("blind", True, 0.025),
    ("slow", False, 0.07),
    ("slow", True, 0.025),
    ("in-step", False, 0.015),
    ("never-giving-up", False, 0.02),
)
STREAM_STEPS = 335
FIRST_SEED = 2**32  # beyond any seed that `simulate` or `backtest` accepts
_LONGEST_STREAM_SLOTS = 41_000
_TICKS_PER_STEP = 10

# What is known of a stream besides its counts. Loads are shares of capacity; NaN is not known.
CONGESTED, OFFERED_LOAD, ARRIVED_LOAD, PASSING, LOG_BACKOFF_MS = range(FACTS := 5)


@dataclass(frozen=True)
class Stream:
    """One cell, with no gap."""

    conditions: NDArray[np.float64]  # [CONDITIONS]; those of the levers are not used
    counts: NDArray[Any]  # [2, values]: occupied and collided, summed by bin
    facts: NDArray[np.float16]  # [FACTS, ticks]: means over each tick
    tick_slots: int
    recorded: bool  # it can be reported only as it was

    @property
    def slots(self) -> int:
        return int(self.counts.shape[1] * self.conditions[layout.BIN_SLOTS])


def streams_of(simulated: Run) -> Iterator[Stream]:
    counts = simulated.counts
    limits = simulated.grants, simulated.detectable
    capacity = layout.capacity(simulated.preambles, *limits)
    conditions = layout.conditions(
        simulated.preambles, simulated.slot_ms, True, 1, *limits, 1, simulated.barring_time_s
    )
    for cell, slot_ms in enumerate(simulated.slot_ms):
        tick_slots = max(int(layout.step_slots(slot_ms)) // _TICKS_PER_STEP, 1)
        kept = np.s_[cell, : counts.offered.shape[1] // tick_slots * tick_slots]
        rows = [
            congested(counts.attempts[kept], counts.granted[kept], slot_ms),
            counts.offered[kept] / capacity[cell],
            counts.arrived[kept] / capacity[cell],
            counts.pass_percent[kept] / 100,
            np.log(np.maximum(counts.backoff_ms[kept], 1)),
        ]
        facts = np.stack(rows)
        means = facts.reshape(len(facts), -1, tick_slots).mean(axis=-1).astype(np.float16)
        seen = np.stack([counts.succeeded[kept] + counts.collided[kept], counts.collided[kept]])
        yield Stream(conditions[cell], seen, means, tick_slots, recorded=False)


def plan(cells: int, seed: int, mix: Mix) -> list[tuple[list[tuple[str, Cell]], int, int, bool]]:
    """Each run's cells with their scenarios, its slots, its seed, and whether it is controlled.

    Like cells share a run, which makes it several times faster.
    """
    first_seed = FIRST_SEED * (seed + 1)
    alike = defaultdict(list)
    for index, (scenario, barred, share) in enumerate(mix):
        for cell in draw_cells(scenario, round(cells * share), first_seed + index):
            alike[cell.slot_ms, barred].append((scenario, cell))
    runs: list[tuple[list[tuple[str, Cell]], int, int, bool]] = []
    for (slot_ms, barred), group in alike.items():
        group.sort(key=lambda each: (each[1].detectable < np.inf, each[1].grants_per_slot < np.inf))
        slots = min(STREAM_STEPS * int(layout.step_slots(slot_ms)), _LONGEST_STREAM_SLOTS)
        most = 100 if barred else 200  # each barred run has a delay of its own
        for done in range(0, len(group), most):
            runs.append((group[done : done + most], slots, first_seed + 1000 + len(runs), barred))
    return runs


def simulate(cells: int, seed: int, mix: Mix) -> list[tuple[str, Stream]]:
    """Each stream with its scenario."""
    streams: list[tuple[str, Stream]] = []
    for group, slots, own_seed, barred in track(plan(cells, seed, mix), "simulating"):
        scenarios, drawn = zip(*group, strict=True)
        streams += zip(scenarios, streams_of(run(drawn, slots, own_seed, barred)), strict=True)
    return streams
