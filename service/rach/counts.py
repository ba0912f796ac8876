"""Checks an update's count series, and packs them: a byte a slot, or a float64 a bin."""

from array import array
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
_BIN_BYTES = 8
_VALUES_PER_STEP = 500  # that take as long to read as a step takes to run

_NUMBERS = TypeAdapter(
    Annotated[list[Annotated[float, Field(ge=0, le=1e9)]], Field(fail_fast=True)], config=STRICT
).validator.validate_python
_to_msgpack = msgpack.Encoder().encode


def pack_all(
    series: list[Any], bin_slots: list[float], errors: dict[int, ApiError]
) -> tuple[list[bytes], list[bytes]]:
    """Each update's pair from `_pack`. Each of SERIES is a list, or one `bin` for all updates."""
    count, firsts, seconds = len(bin_slots), list[bytes](), list[bytes]()
    if list not in map(type, series):
        binned, name = bin_slots[0] > 1, "succeeded" if series[-1] is None else "occupied"
        first, second = _pack(series[0], series[1], series[2], binned)
        width = _BIN_BYTES if binned else 1
        return _cut(first, name, count, width), _cut(second, name, count, width)
    columns = [
        it if type(it) is list else _cut(it, name, count)
        for name, it in zip(SERIES, series, strict=True)
    ]
    for succeeded, collided, occupied, slots in zip(*columns, bin_slots, strict=True):
        try:
            first, second = _pack(succeeded, collided, occupied, slots > 1)
        except ApiError as error:
            errors.setdefault(len(firsts), error.with_traceback(None))
            first = second = b""
        firsts.append(first)
        seconds.append(second)
    return firsts, seconds


def _cut(block: Any, name: str, count: int, width: int = 1) -> list[Any]:
    if block is None:
        return [None] * count
    if type(block) is not bytes or not block or len(block) % (count * width):
        raise _invalid(f"{name}: should be a bin with as many counts for each of {count} cells")
    return row_bytes(np.frombuffer(block, np.uint8).reshape(count, -1))


@once_if_alike
def sizes(
    table: NDArray[np.float64],
) -> tuple[NDArray[np.int64], NDArray[np.int64], dict[int, int]]:
    """`Updates.slots` and `work`, and the most slots for each row that is too long.

    From each update's options, followed by the length in bytes of its packed series.
    """
    bin_slots, slot_ms = table[:, BIN_SLOTS], table[:, SLOT_MS]
    values = table[:, -1] / np.where(bin_slots > 1, _BIN_BYTES, 1)
    slots, most = values * bin_slots, layout.most_update_slots(slot_ms)
    over = ((slots > most) | (values > MAX_UPDATE_SLOTS)).nonzero()[0].tolist()
    slots[over] = 0
    steps = np.minimum(slots * slot_ms / layout.STEP_MS, slots)
    work = np.maximum(steps, 1 + values / _VALUES_PER_STEP).astype(np.int64)
    return slots.astype(np.int64), work, {row: int(most[row]) for row in over}


def too_long(most_slots: int = MAX_UPDATE_SLOTS) -> ApiError:
    return ApiError(
        "too_large",
        f"an update holds at most {MAX_UPDATE_SLOTS:,} values, and at this slot_ms at most "
        f"{most_slots:,} slots, bins expanded; send several",
    )


def _pack(succeeded: Any, collided: Any, occupied: Any, binned: bool) -> tuple[bytes, bytes]:
    """Succeeded and collided, or occupied and zeros. Raises ApiError."""
    if occupied is not None:
        if succeeded is not None or collided is not None:
            raise _invalid("occupied replaces succeeded and collided; send one or the other")
        first = _series(occupied, "occupied", binned)
        second = bytes(len(first))
    elif succeeded is None or collided is None:
        raise _invalid("send both succeeded and collided, or else occupied")
    else:
        first = _series(succeeded, "succeeded", binned)
        second = _series(collided, "collided", binned)
        if len(first) != len(second):
            raise _invalid(
                f"succeeded has {len(succeeded)} values and collided {len(collided)}; "
                "they must have the same length"
            )
    if not first:
        raise _invalid("succeeded and collided, or occupied, must hold at least one value")
    return first, second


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
        flat = np.concatenate(list(map(np.frombuffer, series, ["Bd"[each] for each in binned] * 2)))
    values = flat.astype(np.float32).reshape(2, -1)
    occupied, lengths = values[0], updates.slots // scale.bin_slots
    occupied += values[1]
    ends = lengths.cumsum()
    starts = ends - lengths
    for row in (np.maximum.reduceat(occupied, starts) > scale.full_bin).nonzero()[0].tolist():
        errors[row] = _above_preambles(occupied[starts[row] : ends[row]], updates.options[row])
    sums = np.add.reduceat(occupied, starts)
    return values, ends, sums / (updates.slots * scale.preambles)


def _series(values: Any, name: str, binned: bool) -> bytes:
    if type(values) is bytes:
        return np.frombuffer(values, np.uint8).astype(float).tobytes() if binned else values
    if type(values) is list:
        if len(values) > MAX_UPDATE_SLOTS:
            raise too_long()
        # MessagePack writes the integers 0 to 127 as themselves, and starts all else with a
        # higher byte. So this checks and converts at once; `bytes` would take `true` for 1.
        try:
            if (
                not binned
                and (packed := _to_msgpack(values)[1 + 2 * (len(values) > 15) :]).isascii()
            ):
                return packed
        except (OverflowError, RecursionError, TypeError):
            pass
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


def _above_preambles(occupied: NDArray[np.float32], options: NDArray[np.float64]) -> ApiError:
    at, preambles, bin_slots = occupied.argmax(), int(options[PREAMBLES]), int(options[BIN_SLOTS])
    total = f"succeeded[{at}] + collided[{at}]" if options[SPLIT_KNOWN] else f"occupied[{at}]"
    limit = "preambles" if bin_slots == 1 else "preambles x bin_slots"
    return _invalid(
        f"{total} is above {limit} ({preambles * bin_slots}); count preambles, not devices"
    )


def _invalid(message: str) -> ApiError:
    return ApiError("invalid_value", message)
