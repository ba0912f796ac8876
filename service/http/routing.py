"""What the gateway knows of each route, read from FastAPI's declarations."""

from collections import defaultdict
from typing import Any
from urllib.parse import parse_qsl

from fastapi import FastAPI, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute, RouteContext, iter_route_contexts

from service.errors import ApiError
from service.http.bodies import JSON, media_type
from service.http.direct import Direct, DirectCall

GIVES_FUTURE = "POST, by a shortcut"  # stands for a method in `Routes.find`
_PAGES = ("/", "/docs")


class Route:
    def __init__(self, declared: RouteContext, app: FastAPI) -> None:
        endpoint: Any = declared.endpoint
        self.template: str = declared.path_format or ""
        self.match = declared.path_regex.match
        self._query_names = {
            field.alias
            for field in get_flat_params(declared.dependant)
            if isinstance(field.field_info, params.Query)
        }
        marked = Direct.of(endpoint)
        # A page's own script reads its query.
        self._lenient = marked.lenient_query if marked else self.template in _PAGES
        self._media_types = marked.media if marked else (JSON,)
        self.direct = DirectCall(endpoint) if marked else None
        if marked and (declared.dependant.dependencies or app.user_middleware):
            raise TypeError(f"{self.template} is @direct, which would skip its guards")

    def query(self, query_string: bytes) -> dict[str, str]:
        values = dict(parse_qsl(query_string.decode("latin-1"), keep_blank_values=True))
        if not self._lenient and (unknown := values.keys() - self._query_names):
            known = ", ".join(sorted(self._query_names)) or "none"
            message = f"{min(unknown)[:128]}: unknown query parameter; this route takes {known}"
            raise ApiError("invalid_value", message)
        return {name: value for name, value in values.items() if name in self._query_names}

    def accepted(self, content_type: bytes) -> str:
        media = media_type(content_type)
        if media is None or media not in self._media_types:
            wanted = " or ".join(self._media_types)
            raise ApiError("unsupported_media_type", f"send the header Content-Type: {wanted}")
        return media


class Routes:
    def __init__(self, app: FastAPI) -> None:
        self._by_method: dict[str, list[Route]] = defaultdict(list)
        for declared in iter_route_contexts(app.routes):
            if isinstance(declared.original_route, APIRoute):
                for method in declared.methods or ():
                    self._by_method[method].append(Route(declared, app))
        self._by_method["HEAD"] += self._by_method["GET"]
        self._by_method[GIVES_FUTURE] = [
            route for route in self._by_method["POST"] if route.direct and route.direct.gives_future
        ]

    def find(self, method: str, path: str) -> tuple[Route | None, dict[str, Any]]:
        """The route, and its path parameters."""
        for route in self._by_method[method]:
            if match := route.match(path):
                return route, match.groupdict()
        return None, {}
