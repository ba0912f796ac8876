"""What the engine is asked of a cell. An update and a read both become a Report."""

from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from models.rach import layout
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
from service.rach.counts import Series, counts_of, recent_of_bins
from service.rach.schemas import Update
from service.rach.series import Form, Shape, shape_of

_SETTINGS = itemgetter(
    "preambles", "slot_ms", "bin_slots", "horizon_slots", "resolution_slots", "coverage", "barring"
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
    """Raises ApiError. Packed counts get a packed forecast, whatever the `form`."""
    first, second = counts_of(update)
    bin_slots, occupied = update["bin_slots"], update["occupied"]
    if type(update["succeeded"] or occupied) is bytes:
        form = "packed"
    start_slot, slots = update["start_slot"], len(first) * bin_slots
    options, description, shape, seed, cost = _prepare_sent(
        _SETTINGS(update), occupied is None, form
    )
    if bin_slots == 1:
        recent_first, recent_second = first[-RECENT_SLOTS:], second[-RECENT_SLOTS:]
    else:
        recent_first, recent_second = recent_of_bins(first, second, bin_slots)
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
