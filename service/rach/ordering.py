"""The ordering rules: where each of a round's updates falls in its cell's stream."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from models.rach.layout import BIN_SLOTS, PREAMBLES, SLOT_MS, SPLIT_KNOWN
from service.errors import ApiError
from service.rach.columns import Updates
from service.rach.record import Cells

_SEED_WEIGHTS = np.zeros(BIN_SLOTS + 1)
_SEED_WEIGHTS[[SPLIT_KNOWN, PREAMBLES, BIN_SLOTS]] = 1, 2, 256


class Plan(NamedTuple):
    digest: NDArray[np.uint32]  # of each update's counts, by which its retry is known
    gap_slots: NDArray[np.int64]
    fresh_slots: NDArray[np.int64]  # the update's last so many are new to the cell
    retried: list[int]
    errors: dict[int, ApiError]


def plan(cells: Cells, updates: Updates, expiry_s: float) -> Plan:
    slots, reset, next_slot = updates.slots, updates.reset, cells["next_slot"]
    seeds = (updates.options[:, : BIN_SLOTS + 1] @ _SEED_WEIGHTS).astype(np.int64).tolist()
    digests = map(xxh3_64_intdigest, updates.first, map(xxh3_64_intdigest, updates.second, seeds))
    digest = np.fromiter(digests, np.uint64, len(slots)).astype(np.uint32)
    ahead = updates.start_slot - next_slot
    if not np.count_nonzero(ahead):
        return Plan(digest, ahead, slots, [], {})  # every update carries on where its cell is

    # With `reset`, a repeat is a retry only if a reset would leave the cell as it is.
    retry = (digest == cells["digest"]) & (ahead == -slots)
    retry &= ~reset | (cells["tracking"]["seen_slots"] == slots)
    ahead[retry | reset | (next_slot == 0)] = 0
    fresh_slots = slots + np.minimum(ahead, 0)
    in_the_past, too_far = fresh_slots <= 0, jumps(ahead, updates.options[:, SLOT_MS], expiry_s)
    errors = {
        row: _refusal(in_the_past[row], updates.start_slot[row], slots[row], int(next_slot[row]))
        for row in np.flatnonzero(in_the_past | too_far).tolist()
    }
    return Plan(digest, np.maximum(ahead, 0), fresh_slots, np.flatnonzero(retry).tolist(), errors)


def jumps(
    gap_slots: NDArray[np.int64], slot_ms: NDArray[np.floating], expiry_s: float
) -> NDArray[np.bool_]:
    """No real gap is this long, because the cell would have expired during it."""
    return gap_slots * slot_ms > expiry_s * 1000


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
