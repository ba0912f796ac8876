"""Checks an update's count series, and packs them: a byte a slot, or a float64 a bin."""

import operator
from array import array
from itertools import repeat
from typing import Annotated, Any

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter, ValidationError

from models.rach import layout
from models.rach.alike import once_if_alike
from models.rach.layout import BIN_SLOTS, MAX_UPDATE_SLOTS, PREAMBLES, SLOT_MS, SPLIT_KNOWN
from service.errors import ApiError, invalid
from service.http.fields import STRICT
from service.rach.columns import Updates
from service.rach.scale import Scale
from service.state.rows import row_bytes

SERIES = ("succeeded", "collided", "occupied")
_SHAPE = np.array([0, 0, 0, BIN_SLOTS, SLOT_MS])  # the first three become the series' bytes
_BIN_BYTES = 8
_WIDE_COUNTS = 32  # of one cell, above 0; fewer could fall so by chance
_VALUES_PER_STEP = 500  # that take as long to read as a step takes to run

_NUMBERS = TypeAdapter(
    Annotated[list[Annotated[float, Field(ge=0, le=1e9)]], Field(fail_fast=True)], config=STRICT
).validator.validate_python
_to_msgpack = msgpack.Encoder().encode


def pack(
    sent: dict[str, Any], options: NDArray[np.float64], errors: dict[int, ApiError]
) -> tuple[NDArray[np.int64], NDArray[np.int64], list[bytes], list[bytes]]:
    """The last four columns of `Updates`, from those of SERIES that were sent: each is a list, or
    one `bin` for all updates. It fills in the options' SPLIT_KNOWN, and adds to `errors`."""
    binned, shapes = (options[:, BIN_SLOTS] > 1).tolist(), options.take(_SHAPE, axis=1)
    succeeded, collided, occupied = (_column(sent.get(it), it, binned, errors) for it in SERIES)
    for at, column in enumerate((succeeded, collided, occupied)):
        shapes[:, at] = [*map(len, column)] if any(column) else 0
    slots, work, problems = _sizes(shapes)
    if len(problems) == len(options) > 0 and list not in map(type, sent.values()):
        raise ApiError(*problems[0])
    for row, problem in problems.items():
        errors.setdefault(row, ApiError(*problem))
    if (told := sent.get("occupied")) is not None:
        options[:, SPLIT_KNOWN] = [it is None for it in told] if type(told) is list else False
        succeeded = list(map(operator.add, succeeded, occupied, strict=True))
        collided = list(map(bytes.ljust, collided, map(len, occupied), repeat(b"\0")))
    return slots, work, succeeded, collided


def _column(sent: Any, name: str, binned: list[bool], errors: dict[int, ApiError]) -> list[bytes]:
    """One series of each update, which is empty where it was not sent or is refused."""
    column = [b""] * len(binned)
    if type(sent) is list:
        for row, values in enumerate(sent):
            try:
                column[row] = _series(values, name, binned[row])
            except ApiError as error:
                errors.setdefault(row, error.with_traceback(None))
    elif sent is not None:
        if type(sent) is not bytes or len(sent) % len(column):
            raise _invalid(f"{name}: should be a bin of uint8, with as many counts for each cell")
        block = np.frombuffer(_series(sent, name, binned[0], len(column)), np.uint8)
        return row_bytes(block.reshape(len(column), -1))
    return column


@once_if_alike
def _sizes(
    shapes: NDArray[np.float64],
) -> tuple[NDArray[np.int64], NDArray[np.int64], dict[int, tuple[str, str]]]:
    """`Updates.slots` and `work`, and a code and a message for each row that is wrong."""
    succeeded, collided, occupied, bin_slots, slot_ms = shapes.T
    values = (succeeded + occupied) / np.where(bin_slots > 1, _BIN_BYTES, 1)
    slots, most = values * bin_slots, layout.most_update_slots(slot_ms)
    over = ((slots > most) | (values > MAX_UPDATE_SLOTS)).nonzero()[0].tolist()
    problems = {row: _too_long(most[row]) for row in over}
    for wrong, message in (
        (succeeded != collided, "succeeded and collided must have the same length"),
        (values * (collided + occupied) == 0, "send both succeeded and collided, or else occupied"),
        (occupied * (succeeded + collided), "occupied replaces succeeded and collided; send one"),
    ):
        problems |= dict.fromkeys(wrong.nonzero()[0].tolist(), ("invalid_value", message))
    slots[over] = 0
    steps = np.minimum(slots * slot_ms / layout.STEP_MS, slots)
    work = np.maximum(steps, 1 + values / _VALUES_PER_STEP)
    return slots.astype(np.int64), work.astype(np.int64), problems


def _too_long(most_slots: int = MAX_UPDATE_SLOTS) -> tuple[str, str]:
    most = f"{MAX_UPDATE_SLOTS:,} values, and at this slot_ms at most {most_slots:,} slots"
    return "too_large", f"an update holds at most {most}, bins expanded; send several"


def unpack(
    updates: Updates, scale: Scale, errors: dict[int, ApiError]
) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.float64]]:
    """Occupied and collided [2, values], where each update ends in them, and its occupied share.

    An update with counts above its preambles is added to `errors`.
    """
    series, binned = updates.first + updates.second, scale.binned
    if binned.count(binned[0]) == len(binned):
        flat = np.frombuffer(b"".join(series), float if binned[0] else np.uint8)
    else:
        flat = np.concatenate(
            list(map(np.frombuffer, series, ["Bd"[each] for each in binned] * 2, strict=True))
        )
    values = flat.astype(np.float32).reshape(2, -1)
    occupied, lengths = values[0], updates.slots // scale.bin_slots
    occupied += values[1]
    ends = lengths.cumsum()
    starts = ends - lengths
    for row in (np.maximum.reduceat(occupied, starts) > scale.full_bin).nonzero()[0].tolist():
        errors[row] = _above_preambles(occupied[starts[row] : ends[row]], updates.options[row])
    sums = np.add.reduceat(occupied, starts)
    return values, ends, sums / (updates.slots * scale.preambles)


def _series(values: Any, name: str, binned: bool, cells: int = 1) -> bytes:
    if type(values) is list and values:
        if len(values) > MAX_UPDATE_SLOTS:
            raise ApiError(*_too_long())
        # MessagePack writes the integers 0 to 127 as themselves, and starts all else with a
        # higher byte. So this checks and converts at once; `bytes` would take `true` for 1.
        head_bytes = 3 if len(values) > 15 else 1
        try:
            if not binned and (packed := _to_msgpack(values)[head_bytes:]).isascii():
                return packed
        except OverflowError, RecursionError, TypeError:
            pass
    elif values is None:
        return b""
    elif values in ([], b""):
        raise _invalid(f"{name}: should hold at least one value")
    elif type(values) is bytes:
        if len(values) >= 4 * _WIDE_COUNTS * cells and _holds_wide_integers(values, cells):
            wide = "has counts only in every fourth byte, like int32 or int64"
            raise _invalid(f"{name}: {wide}; send one uint8 for each slot")
        return np.frombuffer(values, np.uint8).astype(float).tobytes() if binned else values
    try:
        numbers = _NUMBERS(values)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        raise invalid({**problem, "loc": (name, *problem["loc"])}) from None
    if binned:
        return array("d", numbers).tobytes()
    counts = np.array(numbers)
    if (fractional := np.flatnonzero(counts % 1)).size:
        raise _invalid(
            f"{name}[{fractional[0]}]: a count must be a whole number unless bin_slots is over 1"
        )
    return counts.clip(max=255).astype(np.uint8).tobytes()


def _holds_wide_integers(sent: bytes, cells: int) -> bool:
    """Taken as bytes, numpy's default integers would make a full cell look nearly empty."""
    if len(sent) % (4 * cells):
        return False
    words = np.frombuffer(sent, "<u4").reshape(cells, -1)
    return bool(words.max() < 256 and np.count_nonzero(words, 1).max() >= _WIDE_COUNTS)


def _above_preambles(occupied: NDArray[np.float32], options: NDArray[np.float64]) -> ApiError:
    at, preambles, bin_slots = occupied.argmax(), int(options[PREAMBLES]), int(options[BIN_SLOTS])
    total = f"succeeded[{at}] + collided[{at}]" if options[SPLIT_KNOWN] else f"occupied[{at}]"
    limit = "preambles" if bin_slots == 1 else "preambles x bin_slots"
    return _invalid(
        f"{total} is above {limit} ({preambles * bin_slots}); count preambles, not devices"
    )


def _invalid(message: str) -> ApiError:
    return ApiError("invalid_value", message)
