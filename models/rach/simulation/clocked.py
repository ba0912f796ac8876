"""Cells whose meters report on the clock, with smaller bursts at random in between."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from models.rach import layout
from models.rach.simulation.simulator import Cell
from models.rach.simulation.traffic import Group

_PEAK_OVER_MEAN = 2.07  # of Beta(3, 4)
_JITTER_S, _SIZE_SPREAD = 0.25, 0.1
_PLAIN = Cell(())


def capacity_per_s(cell: Cell) -> float:
    detectable = cell.detectable if math.isfinite(cell.detectable) else math.nan
    per_slot = layout.capacity(cell.preambles, cell.grants_per_slot, detectable)
    return float(per_slot) * 1000 / cell.slot_ms


def steady(cell: Cell, load: float) -> Group:
    """Devices that use `load` of the cell's capacity all the time."""
    return Group(round(load * capacity_per_s(cell) * 60_000), period_s=60_000)


def burst(cell: Cell, peak: float, seconds: float, start_s: float | None = None) -> Group:
    """One burst, which at its height adds `peak` times the cell's capacity."""
    devices = round(peak * capacity_per_s(cell) * seconds / _PEAK_OVER_MEAN)
    return Group(devices, event_s=(seconds, seconds), first_event_s=start_s)


def draw(
    rng: np.random.Generator,
    cell: Cell = _PLAIN,
    periods_s: tuple[float, float] = (45, 150),
    seconds: float = 3600,
) -> Cell:
    """A steady 10 to 30% of capacity, and bursts of 6 to 14 s that peak at 1.3 to 2.4 times it."""
    load, peak, length_s = rng.uniform(0.1, 0.3), rng.uniform(1.3, 2.4), rng.uniform(6, 14)
    period_s = rng.uniform(*periods_s)
    turns = [
        burst(
            cell,
            (peak - load) * rng.normal(1, _SIZE_SPREAD),
            length_s,
            due_s + rng.normal(0, _JITTER_S),
        )
        for due_s in np.arange(rng.uniform(12, 12 + min(period_s, 40)), seconds, period_s)
    ]
    between = replace(burst(cell, rng.uniform(0.2, 0.5), 8), events_per_s=1 / 60, event_s=(6, 10))
    return replace(cell, groups=(steady(cell, load), between, *turns))


def turns_s(cell: Cell) -> NDArray[np.float64]:
    """When each of a cell's one-off bursts begins and ends: [turns, 2]."""
    turns = [
        (group.first_event_s, group.first_event_s + group.event_s[1])
        for group in cell.groups
        if group.first_event_s is not None and not group.events_per_s
    ]
    return np.array(sorted(turns), float).reshape(-1, 2)
