"""Calls a POST route's endpoint without FastAPI's per-request machinery, which costs more than
a forecast. The route is declared as usual, so its signature is still the only schema, and
FastAPI documents it.

A POST endpoint takes its body as `body`, and path and query parameters by name. It returns
plain data, numpy arrays included, or None for 204; its `response_model` only documents that.
"""

import inspect
from typing import Any, get_type_hints
from urllib.parse import parse_qsl

from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError

from service.errors import ApiError, invalid
from service.http.bodies import JSON, MSGPACK, decode, media_type


class DirectRoute:
    def __init__(self, route: APIRoute) -> None:
        self.path_regex = route.path_regex
        self.template = route.path_format
        self.endpoint = route.endpoint
        documented = (route.openapi_extra or {}).get("requestBody", {}).get("content", {})
        self._media_types = (JSON, MSGPACK) if MSGPACK in documented else (JSON,)
        hints = get_type_hints(route.endpoint, include_extras=True)
        names = inspect.signature(route.endpoint).parameters
        self._validators = {name: TypeAdapter(hints[name]).validator for name in names}
        self._query_names = names.keys() - route.param_convertors.keys() - {"body"}

    def accepted(self, content_type: bytes) -> str:
        media = media_type(content_type)
        if media is None or media not in self._media_types:
            wanted = " or ".join(self._media_types)
            raise ApiError("unsupported_media_type", f"send the header Content-Type: {wanted}")
        return media

    def arguments(
        self, values: dict[str, Any], query: bytes, body: bytes, media: str
    ) -> dict[str, Any]:
        """The endpoint's validated arguments. `values` holds the path's parameters."""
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
        return values
