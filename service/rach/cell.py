"""What is kept of a cell: one row of bytes, so that a round's cells are a numpy table.

Rows are stored as they are. To change one, raise FORMAT_VERSION and migrate in `snapshots`.
"""

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.rach.layout import CHANNELS, KNOTS

FORMAT_VERSION = 2
RECENT_SLOTS = 100

Table = NDArray[np.void]


class Options(NamedTuple):
    """The last update's settings, so that a read or a retry is answered as it was."""

    preambles: int
    slot_ms: float
    split_known: bool  # succeeded and collided were sent, not occupied
    bin_slots: int
    horizon_slots: int
    resolution_slots: int
    coverage: float  # 0 for no intervals
    pass_probability: float = 1
    barring_time_s: float = 0  # 0 if the barring was not told
    delay_s: float = 0


_OPTIONS: list[Any] = [
    (name, "<f8" if kind is float else "<i8") for name, kind in Options.__annotations__.items()
]
OPTIONS = struct.Struct("<" + "".join("d" if kind == "<f8" else "q" for _, kind in _OPTIONS))

_SUMMARY: list[Any] = [
    ("updated_at", "<f8"),  # Unix seconds
    ("gap_slots", "<i8"),
    ("overlap_slots", "<i8"),
    ("occupied_share", "<f8"),
    # A hash of the weights' fingerprint. The next four, and the memory, hold only under those.
    ("model", "<u8"),
    ("seen_slots", "<i8"),
    ("congestion_probability", "<f8"),
    ("advised_probability", "<f8"),  # 0 if no advice was asked for
    ("barred_s", "<f8"),  # see `barring.time_barred`
]
# What an update says of itself. It goes into the cell as one block.
_LAST_UPDATE: list[Any] = [
    *_OPTIONS,
    ("next_slot", "<i8"),  # 0 for a cell that does not exist
    ("digest", "<u8"),
    ("recent_slots", "<i8"),
    ("recent", "u1", (2, RECENT_SLOTS)),  # succeeded (or occupied) and collided, from the left
]

SUMMARY = np.dtype(_SUMMARY + _OPTIONS)  # a row's start: all that metrics and rankings read
HEAD = np.dtype(_SUMMARY + _LAST_UPDATE)  # all of it that is the same under any model
_LAST_UPDATE_AT = np.dtype(_SUMMARY).itemsize
_LAST_UPDATE_BLOCK = np.dtype(f"V{HEAD.itemsize - _LAST_UPDATE_AT}")

# An update or a read, as a round sees it. REPORT_ROW packs one.
REPORT = np.dtype(
    [
        *_LAST_UPDATE,
        ("description", "<f4", CHANNELS),  # from `layout.describe`
        ("start_slot", "<i8"),
        ("slots", "<i8"),
        ("kind", "<i8"),
    ]
)
REPORT_ROW = struct.Struct(f"<{OPTIONS.size}sqQq{RECENT_SLOTS}s{RECENT_SLOTS}s{4 * CHANNELS}sqqq")
assert REPORT_ROW.size == REPORT.itemsize
UPDATE, RESET, READ = range(3)  # kinds


def cell_type(state_floats: int) -> np.dtype[np.void]:
    learned = [
        ("expected_shares", "<f4", KNOTS),  # of the occupied share, to score against what arrives
        ("memory", "<f4", state_floats),  # the predictor's state
    ]
    return np.dtype(_SUMMARY + _LAST_UPDATE + learned)


def set_last_update(cells: Table, reports: Table) -> None:
    cells.setfield(reports.getfield(_LAST_UPDATE_BLOCK), _LAST_UPDATE_BLOCK, _LAST_UPDATE_AT)


def last_update(cell: bytes) -> tuple[Options, bytes, bytes]:
    """Its options, and its last slots: succeeded (or occupied) and collided, a byte each."""
    head = np.frombuffer(cell, HEAD, 1)
    first, second = head["recent"][0, :, : head["recent_slots"][0]]
    options = Options(*OPTIONS.unpack_from(cell, _LAST_UPDATE_AT))
    return options, first.tobytes(), second.tobytes()
