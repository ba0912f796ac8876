"""After an outage: two courses of one cell cannot be added up, so one is taken to go on from."""

import numpy as np

from models.rach import tracking
from models.rach.layout import SLOT_MS
from models.rach.predictor import Predictor
from service.rach.record import Cells
from service.rach.scale import Scale


def choose(cells: Cells, scale: Scale, predictor: Predictor, expiry_s: float) -> tuple[int, bool]:
    """Which of the two `cells` goes on, and whether it does so as the other's continuation."""
    last, ahead = int(cells["updated_at"].argmax()), int(cells["next_slot"].argmax())
    if cells["reset_mark"][last] not in (0, cells["reset_mark"][1 - last]):
        return last, False
    behind, gap_slots = 1 - ahead, np.ptp(cells["next_slot"])
    warm = cells["tracking"]["seen_slots"] >= scale.warm_slots
    bridged = gap_slots <= predictor.bridged_gap_slots(cells["options"][ahead, SLOT_MS])
    if gap_slots * scale.slot_s[ahead] > expiry_s or (bridged and warm[behind] > warm[ahead]):
        return behind, False
    return ahead, True


def inherit(cells: Cells, timetables: list[bytes], scale: Scale, heir: int) -> bytes | None:
    """The record of `cells[heir]` with the other's timetable, if it began later and so lacks it."""
    known, timetable = cells["tracking"][[1 - heir]], timetables[1 - heir]
    gap_s = np.ptp(cells["next_slot"]) * scale.slot_s[[heir]]
    timetable = tracking.skip(known, [timetable], gap_s).get(0, timetable)
    if not timetable or known["clock_s"] < cells["tracking"]["clock_s"][heir] + 1:
        return None
    known["seen_slots"] = cells["tracking"]["seen_slots"][heir]
    cells["tracking"][[heir]] = known
    return bytes(cells[heir].tobytes()) + timetable
