"""Request bodies in, response bodies out."""

from collections.abc import Mapping, Sized
from functools import lru_cache
from typing import Any

import msgpack
import msgspec
import orjson
from pydantic_core import from_json
from starlette.responses import Response

from service.errors import ApiError

JSON = "application/json"
MSGPACK = "application/msgpack"
MAX_BODY_BYTES = 8 * 2**20
# orjson parses twice as fast as pydantic, but refuses NaN, and takes eight times a body's size.
_FAST_JSON_BYTES = 2 * 2**20
# One byte can be an empty map, which takes 70 in memory.
_MOST_CONTAINERS = 2**18
_MOST_VALUES = MAX_BODY_BYTES // 2  # as many as JSON can hold
_LONGEST_ARRAY = 2**18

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
        return _from_msgpack(body) if media == MSGPACK else _from_json(body)
    except (ValueError, RecursionError) as error:
        raise ApiError("malformed_body", f"the body is not valid {media}: {error}") from None


def _from_json(body: bytes) -> Any:
    if len(body) > _MOST_CONTAINERS and body.count(b"{") + body.count(b"[") > _MOST_CONTAINERS:
        raise _too_many_parts()
    if len(body) <= _FAST_JSON_BYTES:
        try:
            return orjson.loads(body)
        except orjson.JSONDecodeError:
            pass
    return from_json(body, cache_strings="keys")


def _from_msgpack(body: bytes) -> Any:
    """Of the MessagePack libraries, only `msgpack` can be stopped part of the way through."""
    containers = values = 0

    def count(container: Sized) -> Sized:
        nonlocal containers, values
        containers, values = containers + 1, values + len(container)
        if containers > _MOST_CONTAINERS or values > _MOST_VALUES:
            raise _too_many_parts()
        return container

    # Builds nothing, and proves that no array claims more values than follow it.
    msgspec.msgpack.decode(body, type=msgspec.Raw)
    try:
        return msgpack.unpackb(
            body,
            object_hook=count,
            list_hook=count,
            ext_hook=_no_extensions,
            max_array_len=_LONGEST_ARRAY,
            max_map_len=_LONGEST_ARRAY,
        )
    except ValueError as error:
        if "exceeds max_" in str(error):
            raise _too_many_parts() from None
        raise


def _no_extensions(code: int, _: bytes) -> None:
    raise ValueError(f"extension type {code} is not supported")


def _too_many_parts() -> ApiError:
    return ApiError("too_large", "the body holds too many objects, arrays or values; split it")


def encode(content: Any) -> bytes:
    """As JSON. Numpy arrays become lists of numbers."""
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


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
