"""How slots become a network's steps. Training and serving share it; a card says which kind.

A step's input is a row of channels. The leading ones are sums over its slots, so a step can be
filled piecemeal, and it makes no difference how a stream is split into updates.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.arrays import Numbers
from models.rach import layout
from models.rach.knots import Knots
from models.rach.layout import KNOTS

LONGEST_TRAINED_BIN_STEPS = 20
_LONGEST_TRAINED_BARRING_S = 64

Floats = NDArray[np.float64]


class Steps(ABC):
    """A row's channels: each part's occupied share, each part's collided share, the slots, and
    then what the conditions say. The first `summed_channels` are sums over the step's slots."""

    parts: int
    summed_channels: int
    channels: int
    knots: Knots
    warm_steps: int

    @abstractmethod
    def slots(self, slot_ms: Numbers) -> Any:
        """In a step."""

    @abstractmethod
    def window_s(self, slot_ms: Floats) -> Floats:
        """The length of a window of demand."""

    @abstractmethod
    def describe(self, conditions: Floats) -> NDArray[np.float32]:
        """One slot's channels after the shares, [..., channels], from [..., CONDITIONS]."""

    def rows(
        self, shares: NDArray[np.floating], slots: Floats, described: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """[..., channels], from the shares summed over each part [..., 2 x parts]. The slots that
        they cover [...] and what `describe` gives broadcast."""
        rows = np.empty((*shares.shape[:-1], self.channels), np.float32)
        rows[..., : 2 * self.parts] = shares
        rows[..., 2 * self.parts :] = described
        rows[..., 2 * self.parts : self.summed_channels] *= slots[..., None]
        return rows

    def warning_weights(self, horizon_slots: Numbers, slot_ms: Floats) -> Floats:
        """[..., KNOTS]: they read the probability of congestion within `layout.warning_slots`."""
        return self.knots.up_to(layout.warning_slots(horizon_slots, slot_ms), self.slots(slot_ms))

    def unusable(self, conditions: Floats) -> dict[int, tuple[str, str]]:
        """The rows that say something that this kind cannot take in: the field, and why."""
        return {}


class TimedSteps(Steps):
    """A step is half a second, or one slot if that is longer, so that fast and slow cells look
    alike to the network. It reads the step's four quarters."""

    parts = 4
    SLOTS, BARRED, BACKOFF, STEP_SLOTS, LAST_BARRED, LAST_BACKOFF, PER_CAPACITY = range(8, 15)
    summed_channels = 11
    channels = 26
    knots = Knots((0, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 6, 8, 12, 18, 34, 80, 200), 0.01)
    warm_steps = 20

    # Each condition enters as its logarithm, within the range that training covers. One that is
    # not told takes the high end. Cells faster than 1 ms differ from those only by less noise.
    _LOW = np.array([4, 1, 1, 1, 0.25, 3, 1, 4, 10])
    _HIGH = np.array([64, 10_240, 1, np.inf, 64, 128, 1, _LONGEST_TRAINED_BARRING_S, 2**19])

    def slots(self, slot_ms: Numbers) -> Any:
        return layout.step_slots(slot_ms)

    def window_s(self, slot_ms: Floats) -> Floats:
        return np.asarray(self.slots(slot_ms) * slot_ms / 1000)

    def describe(self, conditions: Floats) -> NDArray[np.float32]:
        given = conditions.T
        preambles, slot_ms, split_known, bin_slots, grants, detectable, passing, _, _ = given
        told = ~np.isnan(given)
        logs = np.log(np.maximum(np.fmin(conditions, self._HIGH), self._LOW)).T
        step = self.slots(slot_ms)
        barred = np.fmax(1 - passing, 0)
        # A backoff counts from 10 ms, or in a slow cell from a fiftieth of a slot.
        backoff = logs[layout.BACKOFF_MS] - np.log(np.maximum(slot_ms / 50, 10))
        backoff = np.maximum(backoff, 0) * told[layout.BACKOFF_MS]
        bins = self.parts * np.minimum((bin_slots - 1) / step, LONGEST_TRAINED_BIN_STEPS)
        columns = (
            told[layout.PREAMBLES],
            barred,
            backoff,
            step,
            barred,
            backoff,
            preambles / layout.capacity(preambles, grants, detectable),
            logs[layout.PREAMBLES],
            logs[layout.SLOT_MS],
            logs[layout.GRANTS],
            logs[layout.DETECTABLE],
            np.log1p(bins),
            (barred > 0) * (logs[layout.BARRING_TIME_S] - np.log(4)),
            split_known,
            *told[layout.GRANTS : layout.BARRING_TIME_S],
            told[layout.BACKOFF_MS],
        )
        return np.array(columns, np.float32).T


class SlotSteps(Steps):
    """A step is 25 slots, as in the paper's network and the model folders of 0.2.0 and before."""

    parts = 1
    OCCUPIED, COLLIDED, SLOTS, SPLIT_KNOWN = range(4)
    BARRED = 8
    STEP_SLOTS = 25
    summed_channels = channels = 10
    knots = Knots(range(KNOTS), 1 / STEP_SLOTS)
    warm_steps = 80

    def slots(self, slot_ms: Numbers) -> Any:
        return np.full(np.shape(slot_ms), self.STEP_SLOTS)

    def window_s(self, slot_ms: Floats) -> Floats:
        return np.full_like(slot_ms, 0.5)

    def describe(self, conditions: Floats) -> NDArray[np.float32]:
        preambles, slot_ms, split_known, bin_slots, _, _, passing, barring_time_s, _ = conditions.T
        barred = np.fmax(1 - passing, 0)
        barring_time_s = np.fmax(np.minimum(barring_time_s, _LONGEST_TRAINED_BARRING_S), 4)
        columns = (
            np.ones_like(barred),
            split_known,
            np.log(preambles / 54),
            np.log(slot_ms / 5),
            np.log(np.minimum(bin_slots, 2000)) / 4,
            ~np.isnan(passing),
            barred,
            (barred > 0) * np.log(barring_time_s / 4) / 2,
        )
        return np.array(columns, np.float32).T

    def unusable(self, conditions: Floats) -> dict[int, tuple[str, str]]:
        slot_ms = conditions[:, layout.SLOT_MS]
        problems = (
            ("detectable", ~np.isnan(conditions[:, layout.DETECTABLE]), "cannot use it"),
            ("grants", ~np.isnan(conditions[:, layout.GRANTS]), "cannot use it"),
            ("slot_ms", (slot_ms < 1) | (slot_ms > 40), "takes only 1 to 40"),
        )
        return {
            row: (field, f"the model being served {why}; the default model has no such limit")
            for field, wrong, why in problems
            for row in wrong.nonzero()[0].tolist()
        }


TIMED, SLOTTED = TimedSteps(), SlotSteps()


def of_card(settings: Mapping[str, Any]) -> Steps:
    return TIMED if "step_ms" in settings else SLOTTED
