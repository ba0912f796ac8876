"""The RACH routes' bodies."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, WithJsonSchema

from models.rach.layout import MAX_HORIZON_SLOTS
from service.errors import ErrorDetail
from service.http.fields import StreamId, StrictBody

MAX_UPDATE_SLOTS = 60_000
MAX_BULK_UPDATES = 2000
DEFAULT_DELAY_S = 1.5
MAX_SLOT_INDEX = 2**53 - 1  # exact in every JSON parser

# Checked in `updates`, which reads the three series together.
Counts = Annotated[
    Any,
    WithJsonSchema(
        {
            "type": ["array", "null"],
            "items": {"type": "number", "minimum": 0},
            "minItems": 1,
            "maxItems": MAX_UPDATE_SLOTS,
        }
    ),
]
_EXAMPLE: dict[str, Any] = {
    "start_slot": 6000,
    "preambles": 54,
    "succeeded": [9, 11, 7],
    "collided": [1, 0, 2],
}


class Barring(StrictBody):
    """The barring in force during these slots."""

    pass_probability: float = Field(ge=0, le=1, description="1 for no barring.")
    time_s: float = Field(4, gt=0, le=512)
    delay_s: float = Field(
        DEFAULT_DELAY_S, ge=0, le=120, description="How long a change takes to act."
    )


class Update(StrictBody):
    """A cell's next slots. Send `succeeded` and `collided`, or `occupied`."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    start_slot: int = Field(
        ge=0, le=MAX_SLOT_INDEX, description="Index of the first slot; then follow `next_slot`."
    )
    preambles: int = Field(ge=4, le=64, description="Contention preambles in the cell.")
    succeeded: Counts = Field(None, description="Preambles chosen by exactly one device.")
    collided: Counts = Field(None, description="Preambles chosen by two or more.")
    occupied: Counts = Field(None, description="Preambles seen at all.")
    horizon_slots: int = Field(200, ge=1, le=MAX_HORIZON_SLOTS)
    slot_ms: float = Field(5, ge=1, le=40, description="Time between slots.")
    reset: bool = Field(False, description="Start the cell afresh at `start_slot`.")
    bin_slots: int = Field(1, ge=1, description="Each input value is a sum over this many slots.")
    resolution_slots: int = Field(
        1, ge=1, le=MAX_HORIZON_SLOTS, description="One forecast value, a mean, per this many."
    )
    coverage: float | None = Field(None, gt=0, lt=1, description="Adds intervals, e.g. 0.9.")
    barring: Barring | None = Field(None, description="Adds `advice`.")


class CellUpdate(Update):
    model_config = ConfigDict(json_schema_extra={"examples": [{"cell_id": "b", **_EXAMPLE}]})

    cell_id: StreamId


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
