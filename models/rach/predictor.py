"""FLSP on ONNX Runtime, for many cells at once: advance kept states by fresh slots, and forecast.

Only real slots ever enter a state, and they enter in steps of 25 however they arrive.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.folders.folder import ModelFolder
from models.rach import layout
from models.rach.forecast import Forecast
from models.rach.layout import CHANNELS, STEP_SLOTS

_SHARES = slice(layout.OCCUPIED, layout.COLLIDED + 1)
_NO_SLOT = np.zeros((2, 1), np.float32)


@dataclass(frozen=True, slots=True)
class FreshSlots:
    """Each cell's new slots, as a span of one shared array. A span may be empty."""

    counts: NDArray[np.generic]  # [2, slots]: occupied, and collided (0 where not known)
    starts: NDArray[np.int64]  # [cells]
    lengths: NDArray[np.int64]  # [cells]
    preambles: NDArray[np.int64]  # [cells]
    description: NDArray[np.float32]  # [cells, CHANNELS], from `layout.describe`

    @staticmethod
    def of_equal_length(
        occupied: NDArray[np.generic],
        collided: NDArray[np.generic],
        preambles: NDArray[np.int64],
        description: NDArray[np.float32],
    ) -> "FreshSlots":
        """From counts shaped [cells, slots]."""
        cells, slots = occupied.shape
        counts = np.stack([occupied.ravel(), collided.ravel()])
        starts, lengths = np.arange(cells) * slots, np.full(cells, slots)
        return FreshSlots(counts, starts, lengths, preambles, description)


class Predictor:
    """A state is a row of floats: the LSTM's, then the channel sums of the unfinished step."""

    def __init__(self, folder: ModelFolder) -> None:
        self.fingerprint = folder.card.fingerprint
        self._encoder = folder.session("encoder.onnx")
        self._head = folder.session("head.onnx")
        self.state_floats: int = self._head.get_inputs()[0].shape[1] + CHANNELS

    def blank(self, cells: int) -> NDArray[np.float32]:
        return np.zeros((cells, self.state_floats), np.float32)

    def update(
        self, states: NDArray[np.float32], fresh: FreshSlots
    ) -> tuple[NDArray[np.float32], Forecast]:
        """New states [cells, state_floats], and the forecast from the last fresh slot on."""
        sums, steps = _step_sums(states[:, -CHANNELS:], fresh)
        lstm = states[:, :-CHANNELS].copy()
        done = 0
        # Cells with fewer steps drop out of the batch as they finish.
        lengths = set(steps.tolist())
        fewest = min(lengths)
        for until in sorted(lengths - {0}):
            if until == fewest:
                [lstm] = self._encoder.run(["next_state"], {"steps": sums[:until], "state": lstm})
            else:
                [rows] = (steps >= until).nonzero()
                inputs = {"steps": sums[done:until, rows], "state": lstm[rows]}
                [lstm[rows]] = self._encoder.run(["next_state"], inputs)
            done = until
        leftover = sums[done] if done == fewest else sums[steps, np.arange(len(steps))]
        outputs = self._head.run(None, {"state": lstm, "leftover": leftover})
        return np.concatenate([lstm, leftover], axis=1), Forecast(fresh.preambles, *outputs)


def _step_sums(
    leftover: NDArray[np.float32], fresh: FreshSlots
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Channel sums [most steps + 1, cells, CHANNELS], and each cell's number of whole steps."""
    held = leftover[:, layout.SLOTS].astype(np.int64)
    steps = (held + fresh.lengths) // STEP_SLOTS
    edges = np.arange(0, (steps.max() + 2) * STEP_SLOTS, STEP_SLOTS)[:, None] - held
    edges[0] = 0
    edges = np.minimum(edges, fresh.lengths) + fresh.starts
    slots = (edges[1:] - edges[:-1]).astype(np.float32)
    # reduceat needs every edge inside the array, and gives no zero for an empty span.
    padded = np.concatenate([fresh.counts, _NO_SLOT], axis=1, dtype=np.float32)
    totals = np.add.reduceat(padded, edges.T.ravel(), axis=1).reshape(2, len(held), -1)
    sums = slots[..., None] * fresh.description
    sums[..., _SHARES] = totals.T[:-1] * ((slots > 0) / fresh.preambles)[..., None]
    sums[0] += leftover
    return sums, steps
