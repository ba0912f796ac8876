"""The timing advance routes' bodies."""

from typing import Annotated, Any, Literal, NotRequired, Self, TypedDict

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    SkipValidation,
    WithJsonSchema,
    field_validator,
    model_validator,
    with_config,
)
from pydantic_core import core_schema

from models.clock import LAST_TIME_S, Time
from models.timing_advance import units
from models.timing_advance.predictor import PredictorName, ValidatorName
from models.timing_advance.units import MAX_RSRP_DBM, MAX_TA_INDEX, MIN_RSRP_DBM
from service.errors import ErrorResponse
from service.http.fields import STRICT, StreamId, StrictBody, not_a_heap_of_fields

MAX_HISTORY = 1000
MAX_BULK_REQUESTS = 2000

_QUESTION: dict[str, Any] = {
    "rsrp_dbm": -97.5,
    "history": [{"ta_index": 12, "rsrp_dbm": -91.0, "age_s": 40}],
    "scs_khz": 15,
    "cell_radius_m": 2500,
    "tolerance_cp": 0.5,
    "max_speed_mps": 30,
}
_OBSERVATION: dict[str, Any] = {"cell_id": "a", "ue_id": "meter-7", "ta_index": 12, "rsrp_dbm": -91}


def _ta_index(*_: Any) -> core_schema.CoreSchema:
    """With a message of our own, at no cost to valid input."""
    return core_schema.custom_error_schema(
        core_schema.int_schema(ge=0, le=MAX_TA_INDEX, strict=True),
        "out_of_range",
        custom_error_message=f"should be a whole number of TA steps from 0 to {MAX_TA_INDEX}; "
        'leave out a reading that the device marks "unavailable"',
    )


def _downlink(rsrp_dbm: float) -> float:
    if MIN_RSRP_DBM <= rsrp_dbm <= MAX_RSRP_DBM:
        return rsrp_dbm
    raise ValueError(
        f"should be the downlink RSRP in dBm, from {MIN_RSRP_DBM} to {MAX_RSRP_DBM}; "
        f"this is probably {units.probable_meaning(rsrp_dbm)}"
    )


TaIndex = Annotated[int, GetPydanticSchema(_ta_index)]
Rsrp = Annotated[
    float,
    AfterValidator(_downlink),
    WithJsonSchema({"type": "number", "minimum": MIN_RSRP_DBM, "maximum": MAX_RSRP_DBM}),
]
Spacing = Literal[15, 30, 60, 120]


@with_config(STRICT)
class PastTa(TypedDict):  # a model would take five times as long to build
    """A TA that the base station granted, with the RSRP measured then."""

    ta_index: TaIndex
    rsrp_dbm: Rsrp
    age_s: NotRequired[
        Annotated[float | None, Field(ge=0, le=LAST_TIME_S, description="How long ago.")]
    ]


class Question(StrictBody):
    model_config = ConfigDict(json_schema_extra={"examples": [_QUESTION]})

    rsrp_dbm: Rsrp = Field(description="Measured now.")
    history: list[PastTa] | None = Field(
        None,
        max_length=MAX_HISTORY,
        fail_fast=True,
        description="Oldest first; the last is the held TA. If given, the kept one is not used.",
    )
    scs_khz: Spacing | None = Field(None, description="Default: what was observed, else 15.")
    cell_radius_m: float | None = Field(None, ge=10, le=400_000)
    cell_id: StreamId | None = Field(None, description="Use what was learned of this cell.")
    ue_id: StreamId | None = Field(None, description="Use this UE's kept history in that cell.")
    time: Time | None = Field(None, description="Ages the kept history. Default: now.")
    tolerance_cp: float = Field(
        units.DEFAULT_TOLERANCE_CP,
        ge=units.MIN_TOLERANCE_CP,
        le=units.MAX_TOLERANCE_CP,
        description="The error that still counts as right, in cyclic prefixes either way.",
    )
    max_speed_mps: float | None = Field(
        None,
        ge=0,
        le=10_000,
        description="The fastest that this UE moves. Unless it is 0, it needs the held TA's age.",
    )
    predictor: PredictorName = "auto"
    validator: ValidatorName = "auto"
    path_loss_exponent: float | None = Field(None, ge=1, le=8, description="About 2 to 4.")
    valid_threshold: float | None = Field(
        None, ge=0, le=1, description="For `auto`: your own, in place of the model's."
    )
    rsrp_threshold_db: float | None = Field(
        None, ge=0, le=200, description="For `legacy`. With no timer either, 2."
    )
    timer_s: float | None = Field(None, gt=0, le=LAST_TIME_S, description="For `legacy`.")

    @field_validator("history", mode="before")
    @classmethod
    def _few_fields_each(cls, history: Any) -> Any:
        for past in history[:MAX_HISTORY] if isinstance(history, list) else ():
            not_a_heap_of_fields(PastTa.__annotations__, past)
        return history

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.ue_id is not None and self.cell_id is None:
            raise ValueError("ue_id needs cell_id: a UE's history is kept for each cell")
        oldest_s = float("inf")
        for position, past in enumerate(self.history or ()):
            if (age_s := past.get("age_s")) is not None:
                if age_s > oldest_s:
                    raise ValueError(
                        f"history[{position}].age_s is above an earlier entry's; "
                        "list the history oldest first"
                    )
                oldest_s = age_s
        return self


class Prediction(BaseModel):
    ta_index: int = Field(description="The TA to use, in steps at `scs_khz`.")
    distance_m: int = Field(description="The middle of that step.")
    confidence: float | None = Field(description="That it is within the tolerance.")
    held_ta_index: int | None
    held_ta_valid: bool = Field(description="False if no TA is held.")
    held_ta_valid_probability: float | None
    valid_threshold: float | None = Field(description="The probability that `valid` takes.")
    scs_khz: Spacing
    history_used: int
    cell_observations: int
    predictor: PredictorName
    validator: ValidatorName
    model: str


class Observation(StrictBody):
    model_config = ConfigDict(json_schema_extra={"examples": [_OBSERVATION]})

    cell_id: StreamId
    ue_id: StreamId
    ta_index: TaIndex
    rsrp_dbm: Rsrp
    scs_khz: Spacing = 15
    time: Time | None = Field(None, description="Default: now. The same again is a repeat.")


class Observed(BaseModel):
    durable: bool = Field(description="The store confirmed it before this answer was sent.")
    repeated: bool = Field(description="This UE's history already had this time; nothing changed.")
    history_kept: int
    cell_observations: int


# The routes validate a bulk's requests one by one, so that a bad one fails alone.
class Questions(StrictBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"requests": [_QUESTION]}]})

    requests: list[SkipValidation[Question]] = Field(max_length=MAX_BULK_REQUESTS)


class Observations(StrictBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"requests": [_OBSERVATION]}]})

    requests: list[SkipValidation[Observation]] = Field(max_length=MAX_BULK_REQUESTS)


class Predictions(BaseModel):
    results: list[Prediction | ErrorResponse]


class AllObserved(BaseModel):
    results: list[Observed | ErrorResponse]
