"""Field types that every subject's schemas use."""

from collections.abc import Container
from itertools import filterfalse
from typing import Annotated, Any

from fastapi import Query
from pydantic import (
    BaseModel,
    ConfigDict,
    StringConstraints,
    model_validator,
)

_MOST_FIELDS = 32

# U+FFFD is what undecodable bytes in a URL turn into; with it, two ids could become one.
ID_PATTERN = r"^[^\x00-\x1f\x7f\ufffd]+$"

StreamId = Annotated[str, StringConstraints(strict=True, max_length=128, pattern=ID_PATTERN)]
Cursor = Annotated[str, Query(max_length=512, description="`cursor` of the page before.")]
PageLimit = Annotated[int, Query(ge=1, le=1000)]


STRICT = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


def not_a_heap_of_fields(known: Container[str], data: Any) -> Any:
    """Pydantic would build an error for each, which takes seconds for a large body."""
    if type(data) is dict and len(data) > _MOST_FIELDS:
        unknown = next(filterfalse(known.__contains__, data))
        raise ValueError(f"{str(unknown)[:128]}: unknown field, one of many; remove them")
    return data


class StrictBody(BaseModel):
    """A request body: unknown fields, NaN, and booleans or strings for numbers are refused."""

    model_config = STRICT

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, data: Any) -> Any:
        return not_a_heap_of_fields(cls.__pydantic_fields__, data)
