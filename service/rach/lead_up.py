"""A cell's last half minute, as a ring with a byte for each step: 1 + 250 x its occupied share.

0 is a step of which nothing is known. Step k holds the slots from k x `Scale.lead_up_slots` on.
"""

import numpy as np
from numpy.typing import NDArray

from models.rach import layout
from models.rach.predictor import FreshSlots
from models.rach.spans import sums_between

STEPS = 32
_FULL = 250


def extend(
    cells: NDArray[np.void],
    fresh: FreshSlots,
    share: NDArray[np.float64],
    end: NDArray[np.int64],
    step: NDArray[np.int64],
) -> NDArray[np.float64]:
    """Write the steps that end by slot `end`, in an update whose occupied share is `share`.

    `cells` are as the update before it left them. Returns the share as it now is: for a long
    update, that of its last whole step.
    """
    start, ended = cells["next_slot"], end // step
    new = ended - start // step
    if not (count := np.count_nonzero(new)):
        return share
    # Usually one step has ended, made of this update and the one before it.
    [rows] = ((new == 1) & (start > 0)).nonzero()
    level = share + (cells["shares"][:, 1] - share) * np.maximum(1 - fresh.slots / step, 0)
    cells["lead_up"][rows, (ended[rows] - 1) % STEPS] = level[rows] * _FULL + 1.5
    if len(rows) < count:
        _extend_by_many(cells, fresh, np.setdiff1d(new.nonzero(), rows), step, end)
        last = cells["lead_up"][range(len(cells)), (ended - 1) % STEPS]
        return np.where(fresh.slots >= 2 * step, (last - 1.0) / _FULL, share)
    return share


def _extend_by_many(
    cells: NDArray[np.void],
    fresh: FreshSlots,
    rows: NDArray[np.intp],
    step: NDArray[np.int64],
    end: NDArray[np.int64],
) -> None:
    """After a long update or a gap, each step gets the mean of its fresh slots, if it has any."""
    step, end, ring = step[rows, None], end[rows, None], cells["lead_up"][rows]
    steps = end // step + np.arange(-STEPS, 1)
    slots_back = np.minimum(end - steps * step, fresh.slots[rows, None])
    edges = fresh.ends[rows, None] - slots_back / fresh.conditions[rows, layout.BIN_SLOTS, None]
    [sums], slots = sums_between(fresh.counts[:1], edges), -np.diff(slots_back)
    shares = sums / np.maximum(slots, 1) / fresh.conditions[rows, layout.PREAMBLES, None]
    steps, written = steps[:, :-1], cells["next_slot"][rows, None] // step
    kept = np.take_along_axis(ring, steps % STEPS, 1) * (steps < written)
    cells["lead_up"][rows[:, None], steps % STEPS] = np.where(slots, shares * _FULL + 1.5, kept)


def shares(cell: np.void, step: int) -> list[float | None]:
    """The steps that have ended, oldest first."""
    ring = np.roll(cell["lead_up"], -(cell["next_slot"] // step % STEPS)).tolist()
    return [(byte - 1) / _FULL if byte else None for byte in ring]
