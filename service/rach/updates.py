"""What the engine is asked of a cell. An update's series are checked here, and become counts."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from msgspec import Struct, msgpack
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from xxhash import xxh3_64_intdigest

from models.rach import layout
from service.errors import ApiError, invalid
from service.rach.cell import (
    OPTIONS,
    READ,
    RECENT_SLOTS,
    REPORT_ROW,
    RESET,
    UPDATE,
    Options,
    last_update,
)
from service.rach.schemas import MAX_UPDATE_SLOTS, Update
from service.rach.series import Form, Shape, shape_of

Series = bytes | NDArray[np.float64]  # a byte a slot, or sums over bins

_NUMBERS = TypeAdapter(
    Annotated[list[Annotated[float, Field(ge=0, le=64 * MAX_UPDATE_SLOTS)]], Field(fail_fast=True)],
    config=ConfigDict(strict=True, allow_inf_nan=False),
)


_SLOTS_PER_COST = 120
_NO_CELL = Options(4, 5, True, 1, 1, 1, 0), b"\0", b"\0"


class Report(Struct, gc=False):
    """`first` is succeeded, or occupied with `second` all zero."""

    row: bytes  # a `cell.REPORT`
    first: Series
    second: Series
    shape: Shape
    cost: int


class Read(Struct, frozen=True):
    """The cell's current answer, with its last options as `adjust` leaves them."""

    form: Form = "json"
    adjust: Callable[[Options], Options] = lambda options: options
    cost: int = 1


@lru_cache(maxsize=4096)
def _prepared(form: Form, *settings: Any) -> tuple[bytes, bytes, Shape, int]:
    """For these Options: their bytes, the network's description of them, a shape and a seed."""
    o = Options(*settings)
    barring = (o.pass_probability, o.barring_time_s) if o.barring_time_s else ()
    description = _description(o.preambles, o.slot_ms, o.split_known, o.bin_slots, *barring)
    seed = o.bin_slots << 8 | o.preambles << 1 | o.split_known
    return OPTIONS.pack(*o), description, shape_of(o, form), seed


@lru_cache(maxsize=4096)
def _description(*settings: float) -> bytes:
    return layout.describe(*settings).tobytes()


def to_reading(read: Read, cell: bytes | None) -> Report:
    """A read runs on what the cell remembers of its last update."""
    last, first, second = last_update(cell) if cell else _NO_CELL
    options, description, shape, _ = _prepared(read.form, *read.adjust(last)._replace(bin_slots=1))
    row = REPORT_ROW.pack(options, 0, 0, 0, b"", b"", description, 0, len(first), READ)
    return Report(row, first, second, shape, read.cost)


def to_report(update: Update, form: Form) -> Report:
    """Raises ApiError. That the counts fit the preambles is checked later, a round at a time."""
    field = vars(update)  # a model's attributes are slow to read
    first, second, occupied = field["succeeded"], field["collided"], field["occupied"]
    bin_slots, barring = field["bin_slots"], field["barring"]
    if occupied is not None:
        if first is not None or second is not None:
            raise _invalid("occupied replaces succeeded and collided; send one or the other")
        first = occupied
    elif first is None or second is None:
        raise _invalid("send both succeeded and collided, or else occupied")
    if type(first) is bytes:
        form = "packed"
    if type(first) is not bytes or bin_slots > 1:
        first = _series(first, "succeeded" if occupied is None else "occupied", bin_slots)
    values = len(first)
    if second is None:
        second = bytes(values)
    if type(second) is not bytes or bin_slots > 1:
        second = _series(second, "collided", bin_slots)
    if values != len(second):
        raise _invalid(
            f"succeeded has {values} values and collided {len(second)}; "
            "they must have the same length"
        )
    if not values:
        raise _invalid("succeeded and collided, or occupied, must hold at least one value")
    if values > MAX_UPDATE_SLOTS:
        raise _too_many_slots()
    start_slot, slots, coverage = field["start_slot"], values * bin_slots, field["coverage"]
    options, description, shape, seed = _prepared(
        form,
        field["preambles"],
        field["slot_ms"],
        occupied is None,
        bin_slots,
        field["horizon_slots"],
        field["resolution_slots"],
        coverage or 0,
        barring.pass_probability if barring else 1,
        barring.time_s if barring else 0,
        barring.delay_s if barring else 0,
    )
    if bin_slots == 1:
        recent_first, recent_second = first[-RECENT_SLOTS:], second[-RECENT_SLOTS:]
    else:
        recent_first, recent_second = _recent_of_bins(first, second, bin_slots)
    row = REPORT_ROW.pack(
        options,
        start_slot + slots,
        xxh3_64_intdigest(first, xxh3_64_intdigest(second, seed)),
        len(recent_first),
        recent_first,
        recent_second,
        description,
        start_slot,
        slots,
        RESET if field["reset"] else UPDATE,
    )
    return Report(row, first, second, shape, (2 if coverage else 1) + slots // _SLOTS_PER_COST)


def _recent_of_bins(first: Series, second: Series, bin_slots: int) -> tuple[bytes, bytes]:
    """The last slots as whole counts, rounded so that their sum stays within the preambles."""
    bins = -(-RECENT_SLOTS // bin_slots)
    sums = np.array([first[-bins:], second[-bins:]])
    sums[0] += sums[1]
    counts = np.minimum(sums / bin_slots + 0.5, 255).astype(np.uint8)
    counts[0] -= counts[1]
    recent = counts.repeat(min(bin_slots, RECENT_SLOTS), axis=1)[:, -RECENT_SLOTS:]
    return recent[0].tobytes(), recent[1].tobytes()


def _series(values: Any, name: str, bin_slots: int) -> Series:
    if type(values) in (list, bytes) and len(values) * bin_slots > MAX_UPDATE_SLOTS:
        raise _too_many_slots()
    if type(values) is bytes:
        return as_array(values).astype(float)
    if bin_slots == 1 and (counts := _small_counts(values)):
        return counts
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


def _small_counts(values: Any) -> bytes | None:
    """A list of integers from 0 to 127 as bytes, or None for anything else.

    MessagePack writes just those as themselves, and starts every other value with a higher byte.
    Unlike `bytes(values)`, that tells `true` from 1.
    """
    if type(values) is not list:
        return None
    try:
        items = msgpack.encode(values)[1 if len(values) < 16 else 3 :]
    except (OverflowError, RecursionError):
        return None
    return items if items.isascii() else None


def as_array(series: Series) -> NDArray[np.uint8 | np.float64]:
    return series if isinstance(series, np.ndarray) else np.frombuffer(series, np.uint8)


def _invalid(message: str) -> ApiError:
    return ApiError("invalid_value", message)


def _too_many_slots() -> ApiError:
    return ApiError(
        "too_large", "an update holds at most 60,000 slots, bins expanded; send several"
    )


def too_many_preambles(report: Report, row: np.void) -> ApiError:
    index = (as_array(report.first).astype(float) + as_array(report.second)).argmax()
    total = (
        f"succeeded[{index}] + collided[{index}]" if row["split_known"] else f"occupied[{index}]"
    )
    limit = "preambles" if row["bin_slots"] == 1 else "preambles x bin_slots"
    return _invalid(
        f"{total} is above {limit} ({row['preambles'] * row['bin_slots']}); "
        "count preambles, not devices"
    )
