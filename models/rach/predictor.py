"""FLSP on ONNX Runtime, for many cells at once: advance kept states by fresh slots, and forecast.

Only real slots ever enter a state, and they enter in whole steps however they arrive.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.arrays import Numbers
from models.folders.folder import ModelFolder
from models.rach import inputs, layout
from models.rach.alike import once_if_alike
from models.rach.forecast import Forecast
from models.rach.inputs import Floats
from models.rach.spans import Timing, sum_spans


class FreshSlots(NamedTuple):
    """Each cell's new slots, as the end of a span of one shared array."""

    counts: NDArray[Any]  # [2, values]: occupied, and collided (0 where not known), summed by bin
    ends: NDArray[np.int64]  # [cells]: just past each cell's last value
    slots: NDArray[np.int64]  # [cells]: may be 0, and need not be whole bins
    conditions: Floats  # [cells, CONDITIONS]

    @staticmethod
    def of_equal_length(
        occupied: NDArray[Any], collided: NDArray[Any], conditions: Floats
    ) -> FreshSlots:
        """From counts shaped [cells, values]."""
        cells, values = occupied.shape
        counts = np.stack([occupied.ravel(), collided.ravel()])
        slots = values * conditions[:, layout.BIN_SLOTS].astype(np.int64)
        return FreshSlots(counts, np.arange(1, cells + 1) * values, slots, conditions)


class _Setup:
    """What follows from the cells' conditions. Arrays are [cells]."""

    def __init__(self, steps: inputs.Steps, conditions: Floats) -> None:
        self.preambles = conditions[:, layout.PREAMBLES].astype(np.int64)
        self.slot_ms = conditions[:, layout.SLOT_MS]
        self.step_slots = steps.slots(self.slot_ms)
        self.last_slot = self.step_slots - 1
        self.bin_slots = conditions[:, layout.BIN_SLOTS].astype(np.int64)
        self.per_share = self.preambles[:, None].astype(np.float32)
        self.described = np.ascontiguousarray(steps.describe(conditions))


class Predictor:
    """A state is a row of floats: the network's, then the channel sums of the unfinished step."""

    def __init__(self, folder: ModelFolder) -> None:
        self.fingerprint = folder.card.fingerprint
        self._steps = inputs.of_card(folder.card.settings)
        self.unusable, self.warning_weights = self._steps.unusable, self._steps.warning_weights
        self._setup = once_if_alike(partial(_Setup, self._steps))
        self._encoder = folder.session("encoder.onnx")
        self._head = folder.session("head.onnx")
        self._network_floats: int = self._head.get_inputs()[0].shape[1]
        self.state_floats = self._network_floats + self._steps.summed_channels

    def blank(self, cells: int) -> NDArray[np.float32]:
        return np.zeros((cells, self.state_floats), np.float32)

    def warm_slots(self, slot_ms: Numbers) -> Any:
        """The slots that a cell must have sent to be `ready`."""
        return self._steps.warm_steps * self._steps.slots(slot_ms)

    def bridged_gap_slots(self, slot_ms: Numbers) -> Any:
        """The longest gap that a state carries on over: the longest warning, or four steps."""
        warned = layout.warning_slots(layout.MAX_HORIZON_SLOTS, slot_ms)
        return np.maximum(warned, 4 * self._steps.slots(slot_ms))

    def update(
        self, states: NDArray[np.float32], fresh: FreshSlots
    ) -> tuple[NDArray[np.float32], Forecast]:
        """New states [cells, state_floats], and the forecast from the last fresh slot on."""
        setup = self._setup(fresh.conditions)
        rows, whole = self._rows(states[:, self._network_floats :], fresh, setup)
        memory = states[:, : self._network_floats].copy()
        done = 0
        # Cells with fewer steps drop out of the batch as they finish.
        lengths = set(whole.tolist())
        fewest = min(lengths)
        for until in sorted(lengths - {0}):
            if until == fewest:
                [memory] = self._encoder.run(None, {"steps": rows[:until], "state": memory})
            else:
                [cells] = (whole >= until).nonzero()
                some = {"steps": rows[done:until, cells], "state": memory[cells]}
                [memory[cells]] = self._encoder.run(None, some)
            done = until
        leftover = rows[done] if done == fewest else rows[whole, np.arange(len(whole))]
        states = np.concatenate([memory, leftover[:, : self._steps.summed_channels]], axis=1)
        return states, self._read(memory, leftover, setup)

    def forecast(self, states: NDArray[np.float32], conditions: Floats) -> Forecast:
        """What the last update gave, given its conditions again."""
        nothing = np.zeros(len(states), np.int64)
        return self.update(states, FreshSlots(np.zeros((2, 0)), nothing, nothing, conditions))[1]

    def _read(
        self, memory: NDArray[np.float32], leftover: NDArray[np.float32], setup: _Setup
    ) -> Forecast:
        outputs = self._head.run(None, {"state": memory, "leftover": leftover})
        if len(outputs) == 4:
            # A network of 25-slot steps tells no arrivals; the demand just ahead is the nearest.
            outputs.append(np.exp(outputs[3][:, 0, 0]) - 0.5)
        return Forecast(self._steps, setup.preambles, setup.slot_ms, setup.step_slots, *outputs)

    def _rows(
        self, leftover: NDArray[np.float32], fresh: FreshSlots, setup: _Setup
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """The network's inputs [most steps + 1, cells, channels], and the steps finished."""
        parts = self._steps.parts
        # A cell whose slots have become longer may hold more than a step.
        held = np.minimum(leftover[:, 2 * parts].astype(np.int64), setup.last_slot)
        timing = Timing(held, fresh.slots, setup.step_slots, setup.bin_slots)
        spans = sum_spans(fresh.counts, fresh.ends, timing, parts)
        by_part = spans.sums.reshape(2, len(held), -1, parts).transpose(2, 1, 0, 3)
        shares = by_part.reshape(*by_part.shape[:2], -1) / setup.per_share
        rows = self._steps.rows(shares, spans.slots, setup.described)
        rows[0, :, : leftover.shape[1]] += leftover
        return rows, spans.finished
