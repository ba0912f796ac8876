"""What is kept of a cell: a head of fixed size, the network's memory, and its timetable if any.

A record is stored as it is, and a round's records are one numpy table. To change the head, raise
FORMAT_VERSION and add to `migrations`.
"""

import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from models.rach.tracking import TRACKING
from service.rach import lead_up
from service.rach.columns import OPTIONS
from service.state.rows import row_bytes

FORMAT_VERSION = 3

Cells = NDArray[np.void]  # rows that start with a HEAD

HEAD = np.dtype(
    [
        ("model", "<u4"),  # a hash of the weights, under which alone the memory holds
        ("memory_floats", "<u2"),
        ("reset_mark", "<u2"),  # tells one reset from another; 0 if there has been none
        ("next_slot", "<i8"),  # 0 for a cell that does not exist
        ("updated_at", "<f8"),  # Unix seconds
        ("digest", "<u4"),  # of the last update, like the next five
        ("gap_slots", "<u4"),
        ("overlap_slots", "<i4"),
        ("options", "<f4", len(OPTIONS)),
        ("shares", "<f4", 2),  # occupied: as it expects the next update to be, and as it was
        ("risk", "<f4"),  # see `events`
        ("tracking", TRACKING),
        ("burst_probability", "<f2"),  # 0 if none is expected
        ("episode_s", "<f4"),  # of congestion; 0 outside one
        ("calm_s", "<f4"),  # at its end, with the flag down
        ("peak_risk", "<f2"),
        ("peak_share", "<f2"),
        ("burst_in_s", "<f4"),
        ("silent", "?"),
        ("lead_up", "u1", lead_up.STEPS),
    ],
    align=True,  # which numpy reads faster
)


def model_hash(fingerprint: str) -> int:
    return xxh3_64_intdigest(fingerprint.encode()) % 2**32


def heads(records: Sequence[bytes], row: np.dtype[np.void] = HEAD) -> Cells:
    """The start of each record, as a table. numpy cuts and pads strings to one length."""
    return np.array(records, f"S{row.itemsize}").view(row)


def options(cells: Cells) -> NDArray[np.float64]:
    """As they were sent: 0.7, where float32 holds 0.69999999."""
    return cells["options"].astype(float).round(6)


class RecordFormat:
    """Records as a table for the model being served, and back."""

    def __init__(self, fingerprint: str, memory_floats: int) -> None:
        self.model, self._floats = model_hash(fingerprint), memory_floats
        self._row = np.dtype([*HEAD.descr, ("memory", "<f4", memory_floats)])

    def unpack(self, records: Sequence[bytes | None]) -> tuple[Cells, list[bytes]]:
        """A table of the cells, which has their `memory` too, and their timetables."""
        stored, size = [record or b"" for record in records], self._row.itemsize
        cells, timetables = heads(stored, self._row), [record[size:] for record in stored]
        # A new cell is all zeros, and the memory of other weights is no use here.
        foreign = (cells["model"] != self.model) | (cells["memory_floats"] != self._floats)
        if other := foreign.nonzero()[0].tolist():
            for row, floats in zip(other, cells["memory_floats"][other].tolist(), strict=True):
                timetables[row] = stored[row][HEAD.itemsize + 4 * floats :]
            cells["memory"][other] = cells["tracking"]["seen_slots"][other] = 0
            cells["model"], cells["memory_floats"] = self.model, self._floats
        return cells, timetables


def pack(cells: Cells, timetables: Sequence[bytes]) -> list[bytes]:
    return list(map(operator.add, row_bytes(cells), timetables, strict=True))
