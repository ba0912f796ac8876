"""Field types that every subject's schemas use."""

from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, ConfigDict, StringConstraints

# U+FFFD is what undecodable bytes in a URL turn into; with it, two ids could become one.
ID_PATTERN = r"^[^\x00-\x1f\x7f\ufffd]+$"

StreamId = Annotated[str, StringConstraints(strict=True, max_length=128, pattern=ID_PATTERN)]
Cursor = Annotated[str, Query(max_length=512, description="`cursor` of the page before.")]
PageLimit = Annotated[int, Query(ge=1, le=1000)]


class StrictBody(BaseModel):
    """A request body: unknown fields, NaN, and booleans or strings for numbers are refused."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
