"""What passes from the wire to the model and back: many cells' updates and answers, as columns."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple
from numpy.typing import NDArray

from models.rach.forecast import Forecast
from models.rach.layout import CONDITIONS
from service.errors import ApiError
from service.state.batches import Rows, take

# The columns of `Updates.options`, named as in the schema: the predictor's conditions in its own
# order, the limits of the advice, and the answer's shape. NaN means "not told".
OPTIONS = (
    "preambles",
    "slot_ms",
    "split_known",
    "bin_slots",
    "grants",
    "detectable",
    "barring.pass_probability",
    "barring.time_s",
    "backoff.in_force_ms",
    "barring.delay_s",
    "backoff.max_ms",
    "horizon_slots",
    "resolution_slots",
    "coverage",
)
DELAY_S, MAX_BACKOFF_MS, HORIZON_SLOTS, RESOLUTION_SLOTS, COVERAGE = range(CONDITIONS, len(OPTIONS))
_FEW_ROWS = 64


class Table(Struct):
    """Columns of one length, which can be cut and joined: lists, arrays or a `Forecast`."""

    def take(self, rows: Rows) -> Self:
        """A few rows are copied, so that they do not keep all the others in memory."""
        if isinstance(rows, slice) and rows.stop - rows.start < _FEW_ROWS:
            rows = list(range(len(astuple(self)[-1]))[rows])
        return type(self)(*[_take(column, rows) for column in astuple(self)])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(_join, zip(*map(astuple, parts), strict=True)))


def _take(column: Any, rows: Rows) -> Any:
    if isinstance(column, Forecast):
        return column.of(rows)
    return take(column, rows) if isinstance(column, list) else column[rows]


def _join(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], list):
        return list(chain(*parts))
    return Forecast.join(parts) if isinstance(parts[0], Forecast) else np.concatenate(parts)


class Updates(Table):
    options: NDArray[np.float64]  # [updates, OPTIONS]
    start_slot: NDArray[np.int64]
    slots: NDArray[np.int64]  # bins expanded
    work: NDArray[np.int64]  # in steps of the network, and at least 1
    reset: NDArray[np.bool_]
    first: list[bytes]  # succeeded, or occupied; see `counts.pack`
    second: list[bytes]  # collided, or zeros


class Answers(Table):
    forecast: Forecast  # these first four are a `step.Outlook`
    recurring: NDArray[np.void]
    pass_probability: NDArray[np.float64]
    backoff_ms: NDArray[np.float64]
    options: NDArray[np.float64]  # how the answer is asked for
    probability: NDArray[np.float64]  # of congestion, within `warned_slots`
    warned_slots: NDArray[np.int64]
    next_slot: NDArray[np.int64]
    gap_slots: NDArray[np.int64]
    overlap_slots: NDArray[np.int32]
    status: list[str]
    replayed: list[bool]
    scores: NDArray[np.bool_]  # the update scores the forecast before it
    misses: NDArray[np.float64]  # [cells, 2]: of its occupied share, by that and by persistence


class Reply(NamedTuple):
    """To a request: answers for its rows that did not fail, in order."""

    cell_ids: list[Any]  # of all its rows; None for one that is not text
    errors: dict[int, ApiError]  # by row
    answered: list[int]
    answers: Answers
    durable: list[bool]
