"""Request bodies in, response bodies out."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import orjson
import ormsgpack
from pydantic_core import from_json
from starlette.responses import Response

from service.errors import ApiError

JSON = "application/json"
MSGPACK = "application/msgpack"
MAX_BODY_BYTES = 8 * 2**20
# orjson parses twice as fast as pydantic, but refuses NaN, and takes eight times a body's size.
_FAST_JSON_BYTES = 2 * 2**20

_MEDIA_TYPES = {
    b"application/json": JSON,
    b"application/msgpack": MSGPACK,
    b"application/x-msgpack": MSGPACK,
    b"application/vnd.msgpack": MSGPACK,
}


@lru_cache(maxsize=16)
def media_type(header: bytes) -> str | None:
    return _MEDIA_TYPES.get(header.partition(b";")[0].strip().lower())


def decode(body: bytes, media: str) -> Any:
    """The parsers bound nesting. NaN gets through, to be refused by the field that holds it."""
    try:
        if media == MSGPACK:
            return ormsgpack.unpackb(body)
        try:
            if len(body) <= _FAST_JSON_BYTES:
                return orjson.loads(body)
        except orjson.JSONDecodeError:
            pass
        return from_json(body, cache_strings="keys")
    except ValueError as error:
        raise ApiError("malformed_body", f"the body is not valid {media}: {error}") from None


def encode(content: Any, media: str = JSON) -> bytes:
    """Numpy arrays become lists of numbers."""
    if media == JSON:
        return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return ormsgpack.packb(content, option=ormsgpack.OPT_SERIALIZE_NUMPY)


def json_response(
    content: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(encode(content), status, headers, JSON)


def error_response(error: ApiError, headers: Mapping[str, str] | None = None) -> Response:
    extra = dict(headers or {})
    if error.status in (429, 503):
        extra["Retry-After"] = "1"
    elif error.status == 401:
        extra["WWW-Authenticate"] = "Bearer"
    return json_response({"error": error.body}, error.status, extra)
