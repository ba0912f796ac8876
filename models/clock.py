"""Times are Unix seconds throughout."""

import math
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

# The year 2200: today in milliseconds is past it, and a date forecast from it cannot overflow.
LAST_TIME_S = 7_258_118_400


def unix_seconds(value: Any) -> float:
    seconds = math.nan
    if type(value) in (int, float):
        seconds = value
    elif type(value) is str:
        with suppress(ValueError):
            if ":" not in value:
                seconds = float(value)
            elif (moment := datetime.fromisoformat(value.upper())).tzinfo:
                seconds = moment.timestamp()
    if not 0 <= seconds <= LAST_TIME_S:
        raise ValueError(
            "should be RFC 3339 with a zone, like 2024-03-15T10:00:00Z (+ is %2B in a URL), "
            "or Unix seconds (not milliseconds), from 1970 to 2200"
        )
    return float(seconds)


Time = Annotated[
    float,
    PlainValidator(unix_seconds),
    WithJsonSchema(
        {
            "anyOf": [
                {"type": "string", "format": "date-time"},
                {"type": "number", "minimum": 0, "maximum": LAST_TIME_S},
            ]
        }
    ),
]
