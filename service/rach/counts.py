"""Checks an update's count series, and packs them: a byte a slot, or a float64 a bin."""

from array import array
from typing import Annotated, Any

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter, ValidationError

from models.rach.layout import MAX_UPDATE_SLOTS
from service.errors import ApiError, invalid
from service.http.fields import STRICT

BIN_BYTES = 8

_NUMBERS = TypeAdapter(
    Annotated[list[Annotated[float, Field(ge=0, le=1e9)]], Field(fail_fast=True)], config=STRICT
).validator.validate_python
_to_msgpack = msgpack.Encoder().encode


def too_long(most_slots: int = MAX_UPDATE_SLOTS) -> ApiError:
    return ApiError(
        "too_large",
        f"an update holds at most {MAX_UPDATE_SLOTS:,} values, and at this slot_ms at most "
        f"{most_slots:,} slots, bins expanded; send several",
    )


def pack(succeeded: Any, collided: Any, occupied: Any, binned: bool) -> tuple[bytes, bytes]:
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


def unpack(series: list[bytes], binned: NDArray[np.bool_]) -> NDArray[np.float32]:
    """The values of packed series, one after another."""
    if not binned.any():
        return np.frombuffer(b"".join(series), np.uint8).astype(np.float32)
    if binned.all():
        return np.frombuffer(b"".join(series)).astype(np.float32)
    parts = map(np.frombuffer, series, np.where(binned, "d", "B").tolist())
    return np.concatenate(list(parts), dtype=np.float32)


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
        except (OverflowError, RecursionError):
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


def above_preambles(index: int, split_known: bool, preambles: int, bin_slots: int) -> ApiError:
    total = f"succeeded[{index}] + collided[{index}]" if split_known else f"occupied[{index}]"
    limit = "preambles" if bin_slots == 1 else "preambles x bin_slots"
    return _invalid(
        f"{total} is above {limit} ({preambles * bin_slots}); count preambles, not devices"
    )


def _invalid(message: str) -> ApiError:
    return ApiError("invalid_value", message)
