"""The ordering rules: where each of a round's updates falls in its cell's stream."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.rach.layout import MAX_BRIDGED_GAP_SLOTS
from service.errors import ApiError
from service.rach.cell import READ, RESET, UPDATE, Table


class Plan(NamedTuple):
    """Arrays are [cells]; sequences name rows."""

    ahead: NDArray[np.int64]  # of the cell's next slot; negative in an overlap, 0 if it is new
    fresh_slots: NDArray[np.int64]  # the report's last so many go into the model
    afresh: Sequence[int] = ()  # from a blank memory
    read: Sequence[int] = ()
    retried: Sequence[int] = ()
    in_the_past: Sequence[int] = ()


def plan(cells: Table, reports: Table, model: np.uint64) -> Plan:
    """`model` is the hash of the weights being served."""
    slots, kind, next_slot = reports["slots"], reports["kind"], cells["next_slot"]
    ahead = reports["start_slot"] - next_slot
    foreign = cells["model"] != model
    if not np.count_nonzero(ahead | kind | foreign):
        return Plan(ahead, slots)  # every update carries on where its cell is

    # With `reset`, a repeat is a retry only if a reset would leave the cell as it is.
    retry = (reports["digest"] == cells["digest"]) & (ahead == -slots)
    retry &= (kind == UPDATE) | (cells["seen_slots"] == slots)
    read = kind == READ
    unchanged = retry | read
    resets = (kind == RESET) & ~retry
    ahead[unchanged | resets | (next_slot == 0)] = 0
    fresh_slots = slots + np.minimum(ahead, 0)
    in_the_past = fresh_slots <= 0
    afresh = foreign | resets | (ahead > MAX_BRIDGED_GAP_SLOTS)
    # Under new weights a read has no memory to go on, so the last slots stand in for it.
    fresh_slots[in_the_past | (unchanged & ~foreign)] = 0
    rows = (which.nonzero()[0].tolist() for which in (afresh, read, retry, in_the_past))
    return Plan(ahead, fresh_slots, *rows)


def stale_update(cell: np.void, report: np.void) -> ApiError:
    return ApiError(
        "stale_update",
        f"start_slot {report['start_slot']} with {report['slots']} slots lies wholly before "
        f"next_slot {cell['next_slot']}; continue from next_slot, or send "
        '"reset": true to start afresh',
        next_slot=int(cell["next_slot"]),
    )
