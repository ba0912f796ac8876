"""Checks an update's series, and turns them into counts."""

from typing import Annotated, Any

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from service.errors import ApiError, invalid
from service.rach.cell import RECENT_SLOTS
from service.rach.schemas import MAX_UPDATE_SLOTS, Update

Series = bytes | NDArray[np.float64]  # a byte a slot, or sums over bins

_NUMBERS = TypeAdapter(
    Annotated[list[Annotated[float, Field(ge=0, le=64 * MAX_UPDATE_SLOTS)]], Field(fail_fast=True)],
    config=ConfigDict(strict=True, allow_inf_nan=False),
)
_to_msgpack = msgpack.Encoder().encode


def counts_of(update: Update) -> tuple[Series, Series]:
    """Succeeded and collided, or occupied and zeros. Raises ApiError.

    That they fit the preambles is checked later, a round at a time.
    """
    first, second, occupied = update["succeeded"], update["collided"], update["occupied"]
    bin_slots = update["bin_slots"]
    if occupied is not None:
        if first is not None or second is not None:
            raise _invalid("occupied replaces succeeded and collided; send one or the other")
        first = _series(occupied, "occupied", bin_slots)
        second = bytes(len(first))
    elif first is None or second is None:
        raise _invalid("send both succeeded and collided, or else occupied")
    else:
        first = _series(first, "succeeded", bin_slots)
    second = _series(second, "collided", bin_slots)
    if len(first) != len(second):
        raise _invalid(
            f"succeeded has {len(first)} values and collided {len(second)}; "
            "they must have the same length"
        )
    if not len(first):
        raise _invalid("succeeded and collided, or occupied, must hold at least one value")
    return first, second


def _series(values: Any, name: str, bin_slots: int) -> Series:
    packed = type(values) is bytes
    if packed or type(values) is list:
        length = len(values)
        if length * bin_slots > MAX_UPDATE_SLOTS:
            raise ApiError(
                "too_large", "an update holds at most 60,000 slots, bins expanded; send several"
            )
        if packed:
            return values if bin_slots == 1 else as_array(values).astype(float)
        if bin_slots == 1:
            # MessagePack writes the integers 0 to 127 as themselves, and starts all else with a
            # higher byte. So this checks and converts at once; `bytes` would take `true` for 1.
            try:
                if (counts := _to_msgpack(values)[1 if length < 16 else 3 :]).isascii():
                    return counts
            except (OverflowError, RecursionError):
                pass
    try:
        numbers = np.array(_NUMBERS.validate_python(values))
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        raise invalid({**problem, "loc": (name, *problem["loc"])}) from None
    if bin_slots > 1:
        return numbers
    if (fractional := np.flatnonzero(numbers % 1)).size:
        raise _invalid(
            f"{name}[{fractional[0]}]: a count must be a whole number unless bin_slots is over 1"
        )
    return numbers.clip(max=255).astype(np.uint8).tobytes()


def recent_of_bins(first: Series, second: Series, bin_slots: int) -> tuple[bytes, bytes]:
    """The last slots as whole counts, rounded so that their sum stays within the preambles."""
    bins = -(-RECENT_SLOTS // bin_slots)
    sums = np.array([first[-bins:], second[-bins:]])
    sums[0] += sums[1]
    counts = np.minimum(sums / bin_slots + 0.5, 255).astype(np.uint8)
    counts[0] -= counts[1]
    recent = counts.repeat(min(bin_slots, RECENT_SLOTS), axis=1)[:, -RECENT_SLOTS:]
    return recent[0].tobytes(), recent[1].tobytes()


def as_array(series: Series) -> NDArray[np.uint8 | np.float64]:
    return series if isinstance(series, np.ndarray) else np.frombuffer(series, np.uint8)


def _invalid(message: str) -> ApiError:
    return ApiError("invalid_value", message)


def too_many_preambles(first: Series, second: Series, row: np.void) -> ApiError:
    index = (as_array(first).astype(float) + as_array(second)).argmax()
    total = (
        f"succeeded[{index}] + collided[{index}]" if row["split_known"] else f"occupied[{index}]"
    )
    limit = "preambles" if row["bin_slots"] == 1 else "preambles x bin_slots"
    return _invalid(
        f"{total} is above {limit} ({row['preambles'] * row['bin_slots']}); "
        "count preambles, not devices"
    )
