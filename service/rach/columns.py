"""What passes from the wire to the model and back: many cells' updates and answers, as columns."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.rach.forecast import Forecast
from models.rach.layout import CONDITIONS
from service.errors import ApiError
from service.state.batches import Table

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


class Updates(Table):
    options: NDArray[np.float64]  # [updates, OPTIONS]
    start_slot: NDArray[np.int64]
    reset: NDArray[np.bool_]
    slots: NDArray[np.int64]  # bins expanded
    work: NDArray[np.int64]  # in steps of the network, and at least 1
    first: list[bytes]  # succeeded, or occupied; see `counts.pack`
    second: list[bytes]  # collided, or zeros


class Received(NamedTuple):
    """A request's updates, in order. A row that is in `errors` means nothing."""

    cell_ids: list[Any]
    updates: Updates
    errors: dict[int, ApiError]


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


class Reply(Table):
    """To the rows of a request that did not fail, in order."""

    answers: Answers
    cell_ids: list[str]
    durable: list[bool]
    model: list[str]
