"""A validated update as plain per-slot counts."""

from functools import lru_cache

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from service.errors import ApiError
from service.rach.cell import Options
from service.rach.schemas import Series, Update

# Cells with the same settings share one object.
_shared_options = lru_cache(maxsize=4096)(Options)


class Report(Struct):
    """`first` is succeeded, or occupied with `second` all zero; a byte a slot unless binned."""

    start_slot: int
    slots: int
    reset: bool
    first: Series
    second: Series
    options: Options
    digest: int
    packed: bool  # arrays came as bytes, and go back as bytes


def to_report(update: Update) -> Report:
    """Raises ApiError for a fractional count; sums are checked a round at a time, later."""
    bin_slots, barring, occupied = update.bin_slots, update.barring, update.occupied
    first = update.succeeded if occupied is None else occupied
    assert first is not None
    second = bytes(len(first)) if update.collided is None else update.collided
    packed = type(first) is bytes
    if bin_slots > 1:
        first, second = as_array(first).astype(float), as_array(second).astype(float)
    else:
        if isinstance(first, np.ndarray):
            first = _whole(first, "succeeded" if occupied is None else "occupied")
        if isinstance(second, np.ndarray):
            second = _whole(second, "collided")
    options = _shared_options(
        update.preambles,
        update.slot_ms,
        occupied is None,
        bin_slots,
        update.horizon_slots,
        update.resolution_slots,
        update.coverage,
        barring and (barring.pass_probability, barring.time_s, barring.delay_s),
    )
    seed = bin_slots << 8 | options.preambles << 1 | options.split_known
    digest = xxh3_64_intdigest(first, xxh3_64_intdigest(second, seed))  # type: ignore[arg-type]
    slots = len(first) * bin_slots
    return Report(update.start_slot, slots, update.reset, first, second, options, digest, packed)


def as_array(series: Series) -> NDArray[np.uint8 | np.float64]:
    return series if isinstance(series, np.ndarray) else np.frombuffer(series, np.uint8)


def _whole(values: NDArray[np.float64], name: str) -> bytes:
    fractional = np.flatnonzero(values % 1)
    if fractional.size:
        raise ApiError(
            "invalid_value",
            f"{name}[{fractional[0]}]: a count must be a whole number unless bin_slots is over 1",
        )
    return values.clip(max=255).astype(np.uint8).tobytes()


def too_many_preambles(report: Report) -> ApiError:
    options = report.options
    index = (as_array(report.first).astype(float) + as_array(report.second)).argmax()
    total = (
        f"succeeded[{index}] + collided[{index}]" if options.split_known else f"occupied[{index}]"
    )
    limit = "preambles" if options.bin_slots == 1 else "preambles x bin_slots"
    return ApiError(
        "invalid_value",
        f"{total} is above {limit} ({options.preambles * options.bin_slots}); "
        "count preambles, not devices",
    )
