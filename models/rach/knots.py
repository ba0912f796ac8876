"""Where a forecast's knots lie, and the weights that read it between them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from models.arrays import Numbers
from models.rach.layout import MAX_HORIZON_SLOTS

_TICKS_PER_STEP = 100
_TABLED_STEPS = 34  # no warning looks further


def interpolation(knot_at: Numbers, wanted_at: Numbers) -> NDArray[np.float32]:
    """The [knots, wanted] matrix that interpolates linearly, and is flat past the ends."""
    index = np.arange(np.size(knot_at))
    position = np.interp(np.asarray(wanted_at, float), np.asarray(knot_at, float), index)
    return np.asarray(np.maximum(1 - np.abs(position - index[:, None]), 0), np.float32)


class Knots:
    """Positions count steps from now, so that one set serves every slot length."""

    def __init__(self, steps: Sequence[float], first_slot_steps: float) -> None:
        self.steps = np.array(steps, float)
        ticks = np.arange(_TABLED_STEPS * _TICKS_PER_STEP + 1)
        # A congestion knot covers the slots before it; the first covers the very first slot.
        covered = np.maximum(self.steps, first_slot_steps)
        self._up_to = interpolation(covered, ticks / _TICKS_PER_STEP).T.astype(float, order="C")

    def up_to(self, slots: Numbers, step_slots: Numbers) -> NDArray[np.float64]:
        """Weights [..., KNOTS] that read a cumulative probability after so many slots."""
        ticks = np.asarray(np.multiply(slots, _TICKS_PER_STEP) / step_slots, np.intp)
        return np.asarray(self._up_to.take(ticks, axis=0, mode="clip"))


@lru_cache(maxsize=256)
def to_values(
    knots: Knots, step_slots: int, horizon_slots: int, resolution_slots: int
) -> NDArray[np.float32]:
    """The [knots, values] matrix of each value's mean. Later knots, with no weight, are cut."""
    starts = np.arange(0, horizon_slots, resolution_slots)
    by_slot = interpolation(knots.steps, (np.arange(horizon_slots) + 0.5) / step_slots)
    means = np.add.reduceat(by_slot, starts, axis=1) / np.diff(starts, append=horizon_slots)
    return np.asarray(means[: np.flatnonzero(by_slot[:, -1])[-1] + 1], np.float32)


@lru_cache(maxsize=64)
def to_probabilities(knots: Knots, step_slots: int) -> NDArray[np.float64]:
    """The [knots, slots] matrix of the cumulative probability after each slot."""
    return knots.up_to(np.arange(1, MAX_HORIZON_SLOTS + 1), step_slots).T
