"""Calls a POST route's endpoint without FastAPI's per-request machinery, which costs more than
a forecast. The route is declared as usual, so its signature is still the only schema, and
FastAPI documents it.

A POST endpoint takes its body as `body`, path and query parameters by name, and `media: Media` if
its answer depends on the format. It returns plain data, numpy arrays included, or None for 204;
its `response_model` only documents that.
"""

import inspect
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, get_type_hints
from urllib.parse import parse_qsl

from fastapi import Header
from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError

from service.errors import ApiError, invalid
from service.http.bodies import JSON, MSGPACK, decode, media_type

Media = Annotated[str, Header(alias="content-type", include_in_schema=False)]


class DirectRoute:
    def __init__(self, route: APIRoute) -> None:
        self.path_regex = route.path_regex
        self.template = route.path_format
        self._endpoint: Callable[..., Awaitable[Any]] = route.endpoint
        documented = (route.openapi_extra or {}).get("requestBody", {}).get("content", {})
        self._media_types = (JSON, MSGPACK) if MSGPACK in documented else (JSON,)
        hints = get_type_hints(route.endpoint, include_extras=True)
        names = inspect.signature(route.endpoint).parameters
        self._takes_media = "media" in names
        self._validators = {n: TypeAdapter(hints[n]).validator for n in names.keys() - {"media"}}
        self._query_names = self._validators.keys() - route.param_convertors.keys() - {"body"}

    def accepted(self, content_type: bytes) -> str:
        media = media_type(content_type)
        if media is None or media not in self._media_types:
            wanted = " or ".join(self._media_types)
            raise ApiError("unsupported_media_type", f"send the header Content-Type: {wanted}")
        return media

    def call(self, values: dict[str, Any], query: bytes, body: bytes, media: str) -> Awaitable[Any]:
        """Validate the endpoint's arguments, and call it. `values` holds the path's parameters."""
        if self._query_names:
            pairs = parse_qsl(query.decode("latin-1"))
            values.update((name, value) for name, value in pairs if name in self._query_names)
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
