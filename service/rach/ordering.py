"""The ordering rules: where each of a round's updates falls in its cell's stream."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from service.errors import ApiError
from service.rach.columns import Updates
from service.rach.record import Cells
from service.rach.scale import Scale


class Plan(NamedTuple):
    digest: NDArray[np.uint32]  # of each update's counts, by which its retry is known
    gap_slots: NDArray[np.int64]
    fresh_slots: NDArray[np.int64]  # the update's last so many are new to the cell
    # The gap's length, which is infinite at a reset. None if every update just carries on.
    missed_s: NDArray[np.float64] | None
    retried: list[int]
    errors: dict[int, ApiError]

    def seconds(self, scale: Scale) -> tuple[Any, NDArray[np.float64]]:
        """That were missed, and that are fresh."""
        return 0 if self.missed_s is None else self.missed_s, self.fresh_slots * scale.slot_s


def plan(cells: Cells, updates: Updates, scale: Scale, expiry_s: float) -> Plan:
    slots, reset, next_slot = updates.slots, updates.reset, cells["next_slot"]
    seeds = map(xxh3_64_intdigest, updates.second, scale.digest_seeds, strict=True)
    digests = map(xxh3_64_intdigest, updates.first, seeds, strict=True)
    digest = np.fromiter(digests, np.uint64, len(slots)).astype(np.uint32)
    ahead = updates.start_slot - next_slot
    if not (np.count_nonzero(ahead) or np.count_nonzero(reset)):
        return Plan(digest, ahead, slots, None, [], {})

    # With `reset`, a repeat is a retry only if a reset would leave the cell as it is.
    retry = (digest == cells["digest"]) & (ahead == -slots)
    retry &= ~reset | (cells["tracking"]["seen_slots"] == slots)
    ahead[retry | reset | (next_slot == 0)] = 0
    gap_slots, fresh_slots = np.maximum(ahead, 0), slots + np.minimum(ahead, 0)
    gap_s, in_the_past = gap_slots * scale.slot_s, fresh_slots <= 0
    # No real gap is longer than the expiry, because the cell would have gone during it.
    errors = {
        row: _refusal(in_the_past[row], updates.start_slot[row], slots[row], int(next_slot[row]))
        for row in np.flatnonzero(in_the_past | (gap_s > expiry_s)).tolist()
    }
    missed_s = np.where(reset, np.inf, gap_s)
    return Plan(digest, gap_slots, fresh_slots, missed_s, np.flatnonzero(retry).tolist(), errors)


def _refusal(in_the_past: bool, start_slot: int, slots: int, next_slot: int) -> ApiError:
    code, where = "slot_jump", "further than a cell is kept after"
    if in_the_past:
        code, where = "stale_update", "wholly before"
    return ApiError(
        code,
        f"start_slot {start_slot} with {slots} slots lies {where} next_slot {next_slot}; "
        'continue from next_slot, or send "reset": true to start afresh',
        next_slot=next_slot,
    )
