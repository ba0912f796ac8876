"""Calls a POST route's endpoint without FastAPI's per-request machinery, which costs more than
a forecast. The route is declared as usual, so its signature is still the only schema, and
FastAPI documents it.
"""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

from fastapi import Header
from pydantic import TypeAdapter, ValidationError

from service.errors import invalid
from service.http.bodies import JSON, decode

Media = Annotated[str, Header(alias="content-type", include_in_schema=False)]


@dataclass(frozen=True)
class Direct:
    media: tuple[str, ...]
    lenient_query: bool

    @staticmethod
    def of(endpoint: object) -> Direct | None:
        return getattr(endpoint, "direct", None)


def direct[Endpoint: Callable[..., Awaitable[Any]]](
    media: tuple[str, ...] = (JSON,), lenient_query: bool = False
) -> Callable[[Endpoint], Endpoint]:
    """Opts a POST route in; put it under the route's decorator. The route may have no `Depends`.

    The endpoint takes its body as `body`, path and query parameters by name, and `media: Media`
    to learn which of `media` was sent. It returns bytes in that format, plain data for JSON (numpy
    arrays included), or None for 204; its `response_model` only documents that.
    An endpoint that is no coroutine returns a future of bytes, and may be served by a `Shortcut`.
    `lenient_query` ignores unknown query parameters, as a webhook must.
    """

    def mark(endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["direct"] = Direct(media, lenient_query)
        return endpoint

    return mark


class DirectCall:
    def __init__(self, endpoint: Callable[..., Awaitable[Any]]) -> None:
        self._endpoint = endpoint
        hints = get_type_hints(endpoint, include_extras=True)
        names = inspect.signature(endpoint).parameters
        self.gives_future = not inspect.iscoroutinefunction(endpoint)
        self._takes_media = "media" in names
        self._validators = {n: TypeAdapter(hints[n]).validator for n in names.keys() - {"media"}}

    def __call__(self, values: dict[str, Any], body: bytes, media: str) -> Awaitable[Any]:
        """Validate the arguments, and call the endpoint. `values` is from the path and query."""
        values["body"] = decode(body, media)
        for name, value in values.items():
            try:
                values[name] = self._validators[name].validate_python(value)
            except ValidationError as error:
                problem = error.errors(include_url=False, include_input=False)[0]
                where = problem["loc"] if name == "body" else (name, *problem["loc"])
                raise invalid({**problem, "loc": where}) from None
        if self._takes_media:
            values["media"] = media
        return self._endpoint(**values)
