"""The outermost ASGI app: checks the key, serves POST routes directly, and times everything."""

import hmac
import logging
import time
from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from service.errors import ApiError, internal_error
from service.http import bodies
from service.http.admission import SMALL_BODY_BYTES, Admission, check_size
from service.http.direct import DirectRoute
from service.http.metrics import Durations
from service.page.routes import page
from service.runtime import Runtime

log = logging.getLogger(__name__)

OPEN_PATHS = ("/healthz", "/readyz")
_CLIENT_LEFT = 499
_UNMATCHED = "other"


class Gateway:
    def __init__(self, app: FastAPI, routes: Sequence[APIRoute], runtime: Runtime) -> None:
        self.app = app
        self._routes = routes
        self._direct = [DirectRoute(route) for route in routes if route.methods == {"POST"}]
        self._admission = Admission(runtime.settings.max_wait_s)
        key = runtime.settings.api_key
        self._key = key.get_secret_value().encode() if key else None
        self._durations = Durations(runtime.registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        started = time.perf_counter()
        headers = dict(scope["headers"])
        route, parameters = self._match_direct(scope)
        try:
            if self._key and scope["path"] not in OPEN_PATHS:
                self._check_key(self._key, headers.get(b"authorization", b""))
            if route:
                status = await self._serve(route, parameters, headers, scope, receive, send)
            else:
                status = await self._delegate(scope, receive, send)
        except ClientDisconnect:
            status = _CLIENT_LEFT
        except ApiError as error:
            status = error.status
            # A browser cannot send a key with its first request, so the refusal is the page itself.
            browsing = scope["path"] == "/" and b"text/html" in headers.get(b"accept", b"")
            refusal = page(status) if browsing else bodies.error_response(error)
            await refusal(scope, receive, send)
        labels = ("POST", route.template, status) if route else (*self._label(scope), status)
        self._durations.add(labels, time.perf_counter() - started)

    def _match_direct(self, scope: Scope) -> tuple[DirectRoute | None, dict[str, Any]]:
        if scope["method"] == "POST":
            for route in self._direct:
                if match := route.path_regex.match(scope["path"]):
                    return route, match.groupdict()
        return None, {}

    def _label(self, scope: Scope) -> tuple[str, str]:
        """Method and route template; never a user's text, which would be a series each."""
        for route in self._routes:
            if scope["method"] in (route.methods or ()) and route.path_regex.match(scope["path"]):
                return scope["method"], route.path_format
        return _UNMATCHED, _UNMATCHED

    @staticmethod
    def _check_key(key: bytes, authorization: bytes) -> None:
        scheme, _, offered = authorization.partition(b" ")
        if not hmac.compare_digest(offered.strip(), key) or scheme.lower() != b"bearer":
            raise ApiError("unauthorized", "send the service's key as Authorization: Bearer <key>")

    async def _serve(
        self,
        route: DirectRoute,
        parameters: dict[str, Any],
        headers: dict[bytes, bytes],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> int:
        check_size(int(headers.get(b"content-length", 0)))
        media = route.accepted(headers.get(b"content-type", b""))
        body = await self._admission.read(receive)
        try:
            if len(body) <= SMALL_BODY_BYTES:
                content = await route.call(parameters, scope["query_string"], body, media)
            else:
                async with self._admission.turn(len(body)):
                    content = await route.call(parameters, scope["query_string"], body, media)
            answer = b"" if content is None else bodies.encode(content, media)
        except ApiError:
            raise
        except Exception as error:
            log.exception("request failed", extra={"route": route.template})
            raise internal_error() from error
        status = 200 if answer else 204
        described = [(b"content-type", media.encode()), (b"content-length", b"%d" % len(answer))]
        await send(
            {
                "type": "http.response.start",
                "status": status,
                "headers": described if answer else [],
            }
        )
        await send({"type": "http.response.body", "body": answer})
        return status

    async def _delegate(self, scope: Scope, receive: Receive, send: Send) -> int:
        status = _CLIENT_LEFT

        async def watch(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, watch)
        except Exception:  # FastAPI has answered it already, and raises it again to be logged
            log.exception("request failed", extra={"route": self._label(scope)[1]})
        return status
