"""The RACH routes' bodies. `intake` takes its checks from `Update`, field by field."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, WithJsonSchema, create_model

from models.rach import layout
from models.rach.layout import MAX_HORIZON_SLOTS, MAX_UPDATE_SLOTS
from service.errors import ErrorDetail
from service.http.fields import StreamId, StrictBody

MAX_UPDATES = 2000  # in one request
SHARED_BY_COLUMNS = ("horizon_slots", "resolution_slots", "bin_slots", "coverage")
_MAX_SLOT_INDEX = 2**53 - 1  # exact in every JSON parser, and in a float
_MAX_BACKOFF_MS = 524_288  # the last of NB-IoT's table

Status = Literal["warming", "ready", "stale"]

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
_EXAMPLE_WITH_ADVICE: dict[str, Any] = {
    "start_slot": 6003,
    "preambles": 52,
    "slot_ms": 10,
    "occupied": [2, 0, 3],
    "grants": 4,
    "detectable": 14,
    "barring": {"pass_probability": 1},
    "backoff": {"in_force_ms": 20, "max_ms": 960},
}


class Barring(StrictBody):
    """The barring in force during these slots."""

    pass_probability: float = Field(ge=0, le=1, description="1 for no barring.")
    time_s: float = Field(4, gt=0, le=512)
    delay_s: float = Field(1.5, ge=0, le=120, description="How long a change takes to act.")


class Backoff(StrictBody):
    """The backoff indicator."""

    in_force_ms: float = Field(20, ge=0, le=_MAX_BACKOFF_MS, description="During these slots.")
    max_ms: float = Field(960, ge=0, le=_MAX_BACKOFF_MS, description="The most to advise.")


class Update(StrictBody):
    """A cell's next slots. Send `succeeded` and `collided`, or `occupied`."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE, _EXAMPLE_WITH_ADVICE]})

    start_slot: int = Field(
        ge=0, le=_MAX_SLOT_INDEX, description="Index of the first slot; then follow `next_slot`."
    )
    preambles: int = Field(
        ge=layout.MIN_PREAMBLES,
        le=layout.MAX_PREAMBLES,
        description="Contention preambles in the cell.",
    )
    succeeded: Counts = Field(None, description="Preambles chosen by exactly one device.")
    collided: Counts = Field(None, description="Preambles chosen by two or more.")
    occupied: Counts = Field(None, description="Preambles seen at all.")
    horizon_slots: int = Field(200, ge=1, le=MAX_HORIZON_SLOTS)
    slot_ms: float = Field(
        5, ge=layout.MIN_SLOT_MS, le=layout.MAX_SLOT_MS, description="Mean time between occasions."
    )
    grants: float | None = Field(
        None, ge=0.001, le=1000, description="The most preambles answered in one occasion."
    )
    detectable: float | None = Field(
        None, ge=1, le=1000, description="Equally strong preambles that the receiver tells apart."
    )
    reset: bool = Field(False, description="Start the cell afresh at `start_slot`.")
    bin_slots: int = Field(
        1, ge=1, le=_MAX_SLOT_INDEX, description="Each input value is a sum over this many slots."
    )
    resolution_slots: int = Field(
        1, ge=1, le=MAX_HORIZON_SLOTS, description="One forecast value, a mean, per this many."
    )
    coverage: float | None = Field(None, gt=0, lt=1, description="Adds intervals, e.g. 0.9.")
    barring: Barring | None = Field(None, description="Adds `advice.pass_probability`.")
    backoff: Backoff | None = Field(None, description="Adds `advice.backoff_ms`.")


class CellUpdate(Update):
    model_config = ConfigDict(json_schema_extra={"examples": [{"cell_id": "b", **_EXAMPLE}]})

    cell_id: StreamId


class Bulk(StrictBody):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"updates": [{"cell_id": "b", **_EXAMPLE}]}]}
    )

    updates: list[SkipValidation[CellUpdate]] = Field(max_length=MAX_UPDATES)


def _as_column(name: str) -> tuple[Any, Any]:
    field = Update.model_fields[name]
    one: Any = field.rebuild_annotation()
    kind = one if name in SHARED_BY_COLUMNS else one | list[one]
    if field.annotation is Any:
        kind = bytes | list[one] | None
    return kind, Field(field.default, description=field.description)


_COLUMNS_EXAMPLE: dict[str, Any] = {
    "cell_id": ["c", "d"],
    "start_slot": 6000,
    "preambles": [54, 64],
    "occupied": [[9, 11, 7], [1, 0, 2]],
}
_COLUMN_FIELDS: dict[str, Any] = {name: _as_column(name) for name in Update.model_fields}
Columns = create_model(
    "Columns",
    __doc__="One tick of n cells. Each field is one value for all, or a list of n. "
    "A count series is one `bin` of n x slots bytes, cell after cell, or a list of n series.",
    __config__=ConfigDict(extra="forbid", json_schema_extra={"examples": [_COLUMNS_EXAMPLE]}),
    cell_id=(list[StreamId], Field(max_length=MAX_UPDATES)),
    **_COLUMN_FIELDS,
)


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
    """The first two come with `barring`, and the last with `backoff`."""

    pass_probability: float = Field(1, description="The barring factor to broadcast; 1 for none.")
    time_s: int = 4
    backoff_ms: float = Field(20, description="The backoff indicator to send.")


class Recurring(BaseModel):
    """The next burst that the cell's past gives reason to expect."""

    starts_in_s: float = Field(description="From `next_slot`; 0 while the burst lasts.")
    duration_s: float
    period_s: float
    probability: float
    seen: int = Field(description="How often it has come so far.")


class _Position(BaseModel):
    cell_id: str
    next_slot: int
    status: Status
    replayed: bool = Field(description="A retry of the last update: nothing was applied.")
    gap_slots: int = Field(description="Slots missing before the last update.")
    overlap_slots: int = Field(description="Slots of the last update that were already known.")
    durable: bool = Field(description="The store acknowledged this state.")
    model: str
    congestion: Congestion
    recurring: Recurring | None
    advice: Advice | None = None


class Answer(_Position):
    forecast: SeriesForecast


class CellSummary(_Position):
    updated_at: datetime
    risk: float = Field(description="Of congestion within 2 s or 8 slots, whatever was asked for.")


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


class FailedRow(FailedUpdate):
    index: int


class ColumnsAnswer(BaseModel):
    """An answer's fields, nested as usual, each a list of n with null for a row that failed.

    Forecast series are `bin`s of little-endian float32, cell after cell, NaN where a row failed.
    """

    model_config = ConfigDict(extra="allow")

    cell_id: list[str | None]
    errors: list[FailedRow]
