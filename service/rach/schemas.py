"""The RACH routes' bodies."""

from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SkipValidation,
    WithJsonSchema,
    with_config,
)
from typing_extensions import TypedDict

from models.rach.layout import MAX_HORIZON_SLOTS
from service.errors import ErrorDetail
from service.http.fields import STRICT, StreamId, StrictBody, not_a_heap_of_fields

MAX_UPDATE_SLOTS = 60_000
MAX_BULK_UPDATES = 2000
DEFAULT_DELAY_S = 1.5
MAX_SLOT_INDEX = 2**53 - 1  # exact in every JSON parser

# Checked in `counts`, which reads the three series together.
_COUNTS = {
    "type": "array",
    "items": {"type": "number", "minimum": 0},
    "minItems": 1,
    "maxItems": MAX_UPDATE_SLOTS,
}
Counts = Annotated[Any, WithJsonSchema({"anyOf": [_COUNTS, {"type": "null"}]})]
_EXAMPLE: dict[str, Any] = {
    "start_slot": 6000,
    "preambles": 54,
    "succeeded": [9, 11, 7],
    "collided": [1, 0, 2],
}


class Barring(StrictBody):
    """The barring in force during these slots."""

    model_config = ConfigDict(frozen=True)

    pass_probability: float = Field(ge=0, le=1, description="1 for no barring.")
    time_s: float = Field(4, gt=0, le=512)
    delay_s: float = Field(
        DEFAULT_DELAY_S, ge=0, le=120, description="How long a change takes to act."
    )


# A TypedDict is validated in half the time of a model.
@with_config(STRICT | {"json_schema_extra": {"examples": [_EXAMPLE]}})
class Update(TypedDict):
    """A cell's next slots. Send `succeeded` and `collided`, or `occupied`."""

    start_slot: Annotated[
        int,
        Field(
            ge=0, le=MAX_SLOT_INDEX, description="Index of the first slot; then follow `next_slot`."
        ),
    ]
    preambles: Annotated[int, Field(ge=4, le=64, description="Contention preambles in the cell.")]
    succeeded: Annotated[Counts, Field(None, description="Preambles chosen by exactly one device.")]
    collided: Annotated[Counts, Field(None, description="Preambles chosen by two or more.")]
    occupied: Annotated[Counts, Field(None, description="Preambles seen at all.")]
    horizon_slots: Annotated[int, Field(200, ge=1, le=MAX_HORIZON_SLOTS)]
    slot_ms: Annotated[float, Field(5, ge=1, le=40, description="Time between slots.")]
    reset: Annotated[bool, Field(False, description="Start the cell afresh at `start_slot`.")]
    bin_slots: Annotated[
        int, Field(1, ge=1, description="Each input value is a sum over this many slots.")
    ]
    resolution_slots: Annotated[
        int,
        Field(
            1, ge=1, le=MAX_HORIZON_SLOTS, description="One forecast value, a mean, per this many."
        ),
    ]
    coverage: Annotated[
        float | None, Field(None, gt=0, lt=1, description="Adds intervals, e.g. 0.9.")
    ]
    barring: Annotated[Barring | None, Field(None, description="Adds `advice`.")]


@with_config(STRICT | {"json_schema_extra": {"examples": [{"cell_id": "b", **_EXAMPLE}]}})
class CellUpdate(Update):
    cell_id: StreamId


FEW_FIELDS = BeforeValidator(partial(not_a_heap_of_fields, CellUpdate.__annotations__))


class Bulk(StrictBody):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"updates": [{"cell_id": "b", **_EXAMPLE}]}]}
    )

    # Validated one by one in the route, so that a bad update fails alone.
    updates: list[SkipValidation[CellUpdate]] = Field(max_length=MAX_BULK_UPDATES)


class SeriesForecast(BaseModel):
    """Expected counts a slot. `occupied` comes if it was sent, and bounds with `coverage`."""

    start_slot: int
    succeeded: list[float]
    collided: list[float]
    occupied: list[float] = []
    succeeded_lower: list[float] = []
    succeeded_upper: list[float] = []
    collided_lower: list[float] = []
    collided_upper: list[float] = []
    occupied_lower: list[float] = []
    occupied_upper: list[float] = []


class Congestion(BaseModel):
    flag: bool = Field(description="`probability` is at least 0.5.")
    probability: float = Field(description="Of a congested slot within the horizon.")
    horizon_slots: int
    starts_in_slots: int | None = Field(description="0 during congestion; null with no flag.")


class Advice(BaseModel):
    pass_probability: float = Field(description="The barring factor to broadcast; 1 for none.")
    time_s: int


class _Position(BaseModel):
    cell_id: str
    next_slot: int
    status: Literal["warming", "ready", "stale"]
    replayed: bool = Field(description="A retry of the last update: nothing was applied.")
    gap_slots: int = Field(description="Slots missing before the last update.")
    overlap_slots: int = Field(description="Slots of the last update that were already known.")
    durable: bool = Field(description="The store acknowledged this state.")
    model: str
    congestion: Congestion
    advice: Advice | None = None


class Answer(_Position):
    forecast: SeriesForecast


class CellSummary(_Position):
    updated_at: datetime


class CellAnswer(Answer, CellSummary):
    pass


class CellPage(BaseModel):
    cells: list[CellSummary]
    cursor: str | None = Field(description="Pass it back for the next page; null on the last.")


class FailedUpdate(BaseModel):
    cell_id: str | None
    error: ErrorDetail


class BulkAnswer(BaseModel):
    results: list[Answer | FailedUpdate]
