"""The repetition route's bodies."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from models.repetition import grants
from models.repetition.grants import MAX_ABS_SINR_DB, MAX_SUBCARRIERS
from service.http.fields import StrictBody

Answer = dict[str, Any]  # a `RepetitionAnswer`, as plain data
SinrDb = Annotated[float, Field(ge=-MAX_ABS_SINR_DB, le=MAX_ABS_SINR_DB)]

_EXAMPLE: dict[str, Any] = {
    "sinr_db": [-9.5, -9.1, -8.8, -9.4, -10.2, -11.6, -13.0, -12.1, -10.7, -9.9, -9.3, -9.0],
    "ce_mode": "B",
    "report_error_db": 1,
}


class RepetitionRequest(StrictBody):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    sinr_db: list[SinrDb] = Field(
        description="One value for each subcarrier of the allocation: 12 a PRB.",
        json_schema_extra={"minItems": 1, "maxItems": MAX_SUBCARRIERS},
    )
    ce_mode: grants.Mode = Field("auto", description="`auto` chooses from both modes' counts.")
    target_bler: float = Field(
        grants.DEFAULT_TARGET_BLER, ge=grants.MIN_TARGET_BLER, le=grants.MAX_TARGET_BLER
    )
    configured_max_repetitions: int | None = Field(
        None,
        description="The cell's setting, which fixes the allowed counts.",
        json_schema_extra={"enum": [*grants.maxima("auto"), None]},
    )
    tbs_bits: int = Field(
        grants.DEFAULT_TBS_BITS,
        ge=grants.MIN_TBS_BITS,
        le=grants.MAX_TBS_BITS,
        description="The transport block, without its CRC.",
    )
    report_error_db: float | None = Field(
        None,
        ge=0,
        le=grants.MAX_REPORT_ERROR_DB,
        description="Deviation of the error that all the values share. Default: the model's, 1.",
    )
    method: grants.Method = "auto"

    @field_validator("sinr_db", mode="before")
    @classmethod
    def _fits(cls, values: Any) -> Any:
        """Not `max_length`, which gives a 413: no allocation is this wide, so it is a bad value."""
        if isinstance(values, list) and not 1 <= len(values) <= MAX_SUBCARRIERS:
            raise ValueError(
                f"has {len(values)} values; send 1 to {MAX_SUBCARRIERS}, one for each subcarrier"
            )
        return values

    @model_validator(mode="after")
    def _maximum_suits_mode(self) -> Self:
        try:
            grants.ladder(self.ce_mode, self.configured_max_repetitions)
        except ValueError as error:
            raise ValueError(f"configured_max_repetitions: {error}") from None
        return self


class RepetitionAnswer(BaseModel):
    repetitions: int = Field(description="The fewest that meet the target, or else the most.")
    ce_mode: Literal["A", "B"]
    expected_bler: float = Field(description="At that count, under the link model.")
    meets_target: bool = Field(description="False when no allowed count does.")
    method: grants.Method
    model: str
