"""The ordering rules: where an update falls in its cell's stream."""

import msgspec

from models.rach.layout import MAX_BRIDGED_GAP_SLOTS
from service.errors import ApiError
from service.rach.cell import Cell
from service.rach.updates import Report


class Plan(msgspec.Struct):
    """One row of the model call."""

    position: int  # in the round
    report: Report
    cell: Cell | None
    start: int  # of its fresh slots in the round's counts
    fresh_slots: int
    carries_on: bool  # from the cell's memory, not from a blank one
    applies: bool
    reading: bool
    ahead: int  # of the cell's next slot; negative in an overlap, 0 for a new or reset cell
    occupied_share: float = 0


def plan(
    position: int, report: Report, cell: Cell | None, start: int, reading: bool, model: str
) -> Plan | None:
    """None for an update that lies wholly in the past. `model` is the fingerprint being served."""
    fresh_slots, carries_on, applies, ahead = report.slots, False, True, 0
    if cell and (reading or _is_retry(cell, report)):
        # Under new weights the memory is no use, so the last slots stand in for it.
        carries_on, applies = cell.model == model, False
        fresh_slots = 0 if carries_on else report.slots
    elif cell and not report.reset:
        ahead = report.start_slot - cell.next_slot
        if ahead < 0:
            fresh_slots += ahead
            if fresh_slots <= 0:
                return None
        carries_on = ahead <= MAX_BRIDGED_GAP_SLOTS and cell.model == model
    start += report.slots - fresh_slots
    return Plan(position, report, cell, start, fresh_slots, carries_on, applies, reading, ahead)


def _is_retry(cell: Cell, report: Report) -> bool:
    """The last update again. With `reset`, only if a reset would leave the cell as it is."""
    return (
        report.digest == cell.digest
        and report.start_slot + report.slots == cell.next_slot
        and (not report.reset or cell.seen_slots == report.slots)
    )


def stale_update(cell: Cell, report: Report) -> ApiError:
    return ApiError(
        "stale_update",
        f"start_slot {report.start_slot} with {report.slots} slots lies wholly before next_slot "
        f'{cell.next_slot}; continue from next_slot, or send "reset": true to start afresh',
        next_slot=cell.next_slot,
    )
