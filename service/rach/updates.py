"""What the engine is asked of a cell. An update's series are checked here, and become counts."""

from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter
from typing import Annotated, Any, NamedTuple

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


_SETTINGS = itemgetter(
    "preambles", "slot_ms", "bin_slots", "horizon_slots", "resolution_slots", "coverage", "barring"
)
_to_msgpack = msgpack.Encoder().encode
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


class _Prepared(NamedTuple):
    """What follows from an update's settings. Cells that agree share one."""

    options: bytes
    description: bytes
    shape: Shape
    digest_seed: int
    cost: int


@lru_cache(maxsize=4096)
def _prepare(o: Options, form: Form) -> _Prepared:
    barring = (o.pass_probability, o.barring_time_s) if o.barring_time_s else ()
    description = _description(o.preambles, o.slot_ms, o.split_known, o.bin_slots, *barring)
    seed = o.bin_slots << 8 | o.preambles << 1 | o.split_known
    return _Prepared(OPTIONS.pack(*o), description, shape_of(o, form), seed, 2 if o.coverage else 1)


@lru_cache(maxsize=4096)
def _prepare_sent(settings: tuple[Any, ...], split_known: bool, form: Form) -> _Prepared:
    preambles, slot_ms, bin_slots, horizon, resolution, coverage, barring = settings
    told = (barring.pass_probability, barring.time_s, barring.delay_s) if barring else (1, 0, 0)
    options = Options(
        preambles, slot_ms, split_known, bin_slots, horizon, resolution, coverage or 0, *told
    )
    return _prepare(options, form)


@lru_cache(maxsize=4096)
def _description(*settings: float) -> bytes:
    return layout.describe(*settings).tobytes()


def to_reading(read: Read, cell: bytes | None) -> Report:
    """A read runs on what the cell remembers of its last update."""
    last, first, second = last_update(cell) if cell else _NO_CELL
    options, description, shape, *_ = _prepare(read.adjust(last)._replace(bin_slots=1), read.form)
    row = REPORT_ROW.pack(options, 0, 0, 0, b"", b"", description, 0, len(first), READ)
    return Report(row, first, second, shape, read.cost)


def to_report(update: Update, form: Form) -> Report:
    """Raises ApiError. That the counts fit the preambles is checked later, a round at a time."""
    first, second, occupied = update["succeeded"], update["collided"], update["occupied"]
    bin_slots, split_known = update["bin_slots"], occupied is None
    if not split_known:
        if first is not None or second is not None:
            raise _invalid("occupied replaces succeeded and collided; send one or the other")
        first = occupied
    elif first is None or second is None:
        raise _invalid("send both succeeded and collided, or else occupied")
    if type(first) is bytes:
        form = "packed"
    first = _series(first, "succeeded" if split_known else "occupied", bin_slots)
    values = len(first)
    second = _series(second if split_known else bytes(values), "collided", bin_slots)
    if values != len(second):
        raise _invalid(
            f"succeeded has {values} values and collided {len(second)}; "
            "they must have the same length"
        )
    if not values:
        raise _invalid("succeeded and collided, or occupied, must hold at least one value")
    start_slot, slots = update["start_slot"], values * bin_slots
    options, description, shape, seed, cost = _prepare_sent(_SETTINGS(update), split_known, form)
    if bin_slots == 1:
        recent_first, recent_second = first[-RECENT_SLOTS:], second[-RECENT_SLOTS:]
    else:
        recent_first, recent_second = _recent_of_bins(first, second, bin_slots)
    row = REPORT_ROW.pack(
        options,
        start_slot + slots,
        xxh3_64_intdigest(first, xxh3_64_intdigest(second, seed)),  # type: ignore[arg-type]
        len(recent_first),
        recent_first,
        recent_second,
        description,
        start_slot,
        slots,
        RESET if update["reset"] else UPDATE,
    )
    return Report(row, first, second, shape, cost + slots // _SLOTS_PER_COST)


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
    packed = type(values) is bytes
    if packed or type(values) is list:
        length = len(values)
        if length * bin_slots > MAX_UPDATE_SLOTS:
            raise ApiError(
                "too_large", "an update holds at most 60,000 slots, bins expanded; send several"
            )
        if packed:
            return values if bin_slots == 1 else as_array(values).astype(float)
        # MessagePack writes the integers 0 to 127 as themselves, and starts all else with a higher
        # byte. So this checks and converts at once, where `bytes` would take `true` for 1.
        try:
            counts = _to_msgpack(values)[1 if length < 16 else 3 :]
        except (OverflowError, RecursionError):
            pass
        else:
            if bin_slots == 1 and counts.isascii():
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


def as_array(series: Series) -> NDArray[np.uint8 | np.float64]:
    return series if isinstance(series, np.ndarray) else np.frombuffer(series, np.uint8)


def _invalid(message: str) -> ApiError:
    return ApiError("invalid_value", message)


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
