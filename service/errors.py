"""Every refusal that the service can give, in one shape."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field

STATUS_OF_CODE = {
    "malformed_body": 400,
    "malformed_request": 400,
    "unauthorized": 401,
    "read_only": 403,
    "unknown_host": 403,
    "not_found": 404,
    "unknown_cell": 404,
    "unknown_device": 404,
    "method_not_allowed": 405,
    "stale_update": 409,
    "slot_jump": 409,
    "too_large": 413,
    "unsupported_media_type": 415,
    "invalid_value": 422,
    "too_many_streams": 429,
    "head_too_large": 431,
    "internal_error": 500,
    "overloaded": 503,
    "store_away": 503,
    "newer_snapshot": 503,
}
_PAST_A_LIMIT = {"too_long", "string_too_long", "too_large"}
_SHOWN_NAME_CHARACTERS = 128


class ApiError(Exception):
    """Raised, or returned in place of an answer where one item of many fails alone."""

    def __init__(self, code: str, message: str, **details: int) -> None:
        super().__init__(message)
        self.code = code
        self.status = STATUS_OF_CODE[code]
        self.body = {"code": code, "status": self.status, "message": message, **details}


def invalid(problem: Mapping[str, Any]) -> ApiError:
    """One of pydantic's errors as ours. The value is never echoed: it may be huge, or NaN."""
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
    field = path.lstrip(".")[:_SHOWN_NAME_CHARACTERS]
    reason = {
        "extra_forbidden": "unknown field; remove it or check its spelling",
        "missing": "this field is required",
        "model_type": "should be an object",
        "dict_type": "should be an object",
        "string_pattern_mismatch": "should be UTF-8 text, not empty, with no control characters",
    }.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    names_its_fields = not field and problem["type"] in ("value_error", "too_large")
    message = reason if names_its_fields else f"{field or 'body'}: {reason}"
    return ApiError("too_large" if problem["type"] in _PAST_A_LIMIT else "invalid_value", message)


def store_away(action: str) -> ApiError:
    return ApiError(
        "store_away", f"{action} needs the store, which is not answering; retry shortly"
    )


def overloaded() -> ApiError:
    return ApiError("overloaded", "this replica is at capacity; retry shortly, or add replicas")


def internal_error() -> ApiError:
    return ApiError("internal_error", "a bug in slotcast; the service's log has the details")


class ErrorDetail(BaseModel):
    code: str = Field(examples=list(STATUS_OF_CODE))
    status: int
    message: str
    next_slot: int | None = Field(None, description="With status 409: the cell's position.")


class ErrorResponse(BaseModel):
    error: ErrorDetail
