"""Opens a cell that any release stored, as today's record. Its memory is kept as it is."""

from typing import Any

import msgspec
import numpy as np

from models.rach import layout
from service.rach.record import FORMAT_VERSION, HEAD, model_hash


class _Format1(msgspec.Struct, array_like=True):
    next_slot: int
    updated_at: float
    options: tuple[int, float, bool, int, int, int, float | None, tuple[float, float, float] | None]
    digest: int
    gap_slots: int
    overlap_slots: int
    recent_occupied: bytes
    recent_collided: bytes
    occupied_share: float
    advised: tuple[float, float] | None
    model: str
    seen_slots: int
    risk: float
    expected_shares: bytes
    memory: bytes


# Then the memory. The options are those of format 1, with 0 for a coverage or barring time of None.
_FORMAT_2 = np.dtype(
    [
        ("updated_at", "<f8"),
        ("gap_slots", "<i8"),
        ("overlap_slots", "<i8"),
        ("occupied_share", "<f8"),
        ("model", "<u8"),
        ("seen_slots", "<i8"),
        ("risk", "<f8"),
        ("advised", "<f8", 2),
        ("options", "<i8,<f8,<i8,<i8,<i8,<i8,<f8"),
        ("barring", "<f8", 3),
        ("next_slot", "<i8"),
        ("digest", "<u8"),
        ("recent_slots_and_expected_shares", "V276"),
    ]
)
_COPIED = ("next_slot", "updated_at", "overlap_slots", "risk")
_decode_bytes = msgspec.msgpack.Decoder(bytes).decode


def open_record(payload: bytes, format_version: int) -> bytes:
    """Raises ValueError if it cannot be read."""
    if format_version == 1:
        old = msgspec.structs.asdict(msgspec.msgpack.decode(payload, type=_Format1))
        *options, barring = old["options"]
        return _record(old, model_hash(old["model"]), options, barring, old["memory"])
    record = _decode_bytes(payload)
    if format_version == FORMAT_VERSION:
        if len(record) < HEAD.itemsize + 4 * int.from_bytes(record[4:6], "little"):
            raise ValueError("the record is cut short")
        return record
    [row] = np.frombuffer(record, _FORMAT_2, 1)
    barring = row["barring"] if row["barring"][1] else None
    memory = record[_FORMAT_2.itemsize :]
    return _record(row, int(row["model"]) % 2**32, row["options"].tolist(), barring, memory)


def _record(old: Any, model: int, options: Any, barring: Any, memory: bytes) -> bytes:
    preambles, slot_ms, split_known, bin_slots, horizon_slots, resolution_slots, coverage = options
    pass_probability, time_s, delay_s = (np.nan, 4, np.nan) if barring is None else barring
    told = {"pass_probability": pass_probability, "barring_time_s": time_s}
    head = np.zeros(1, HEAD)
    for name in _COPIED:
        head[name] = old[name]
    head["digest"], head["gap_slots"] = int(old["digest"]) % 2**32, min(old["gap_slots"], 2**32 - 1)
    head["shares"] = old["occupied_share"]
    head["model"], head["memory_floats"] = model, len(memory) // 4
    head["options"] = [
        *layout.conditions(preambles, slot_ms, split_known, bin_slots, **told),
        *(delay_s, np.nan, horizon_slots, resolution_slots, coverage or np.nan),
    ]
    tracking = head["tracking"]
    tracking["seen_slots"] = min(old["seen_slots"], 2**30)
    if old["advised"] is not None:
        tracking["advised_probability"], tracking["barred_s"] = old["advised"]
    return head.tobytes() + memory
