"""The outermost ASGI app: checks access, bounds each request, routes it, and times it."""

import logging
import re
import time
from collections.abc import Awaitable
from typing import Any
from urllib.parse import unquote

from fastapi import FastAPI, Response
from msgspec import Struct
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from service.errors import ApiError, internal_error
from service.http import bodies
from service.http.access import READ_METHODS, Access
from service.http.admission import (
    SMALL_ANSWER_BYTES,
    SMALL_BODY_BYTES,
    Admission,
    Claim,
    check_size,
)
from service.http.docs import docs_page
from service.http.metrics import Durations
from service.http.routing import GIVES_FUTURE, Route, Routes
from service.page.routes import page
from service.runtime import Runtime

log = logging.getLogger(__name__)

Begun = Awaitable[Any] | None  # an endpoint that has been called

# The keys of the protocol's methods in the ASGI scope's state.
ANSWER_AT_ONCE, HAS_LEFT = "answer_at_once", "has_left"
_CLIENT_LEFT = 499
_UNMATCHED = "other", "other"  # never a user's text, which would be a series each
_PIECE_BYTES = 1024 * 1024
_PLAIN_PATH = re.compile(rb"/[^?#\x80-\xff]*").fullmatch
_ASKING_FOR_THE_KEY = {"/": page, "/docs": docs_page}


class Shortcut(Struct):
    """A small request whose head has passed the checks, to an endpoint that gives a future."""

    route: Route
    values: dict[str, Any]
    media: str
    started_s: float
    body: bytes = b""
    whole: bool = False
    begun: Begun = None


class Gateway:
    def __init__(self, app: FastAPI, runtime: Runtime) -> None:
        self.app = app
        self._routes = Routes(app)
        self._access = Access(runtime.settings)
        self._admission = Admission(runtime.settings.max_wait_s)
        self._durations = Durations(runtime.registry)

    def shortcut(self, url: bytes, head: list[tuple[bytes, bytes]]) -> Shortcut | None:
        """If a POST's URL and headers allow one."""
        if not _PLAIN_PATH(url):
            return None
        path, headers = unquote(url.decode()), dict(head)
        route, values = self._routes.find(GIVES_FUTURE, path)
        if not (route and 0 < int(headers.get(b"content-length", 0)) <= SMALL_BODY_BYTES):
            return None
        try:
            self._access.check("POST", path, headers)
            media = route.accepted(headers.get(b"content-type", b""))
        except ApiError:
            return None
        return Shortcut(route, values, media, time.perf_counter())

    def answered(self, shortcut: Shortcut) -> None:
        labels = "POST", shortcut.route.template, 200
        self._durations.add(labels, time.perf_counter() - shortcut.started_s)

    async def __call__(
        self, scope: Scope, receive: Receive, send: Send, begun: Begun = None, started_s: float = 0
    ) -> None:
        """The last two are of a request that began on a shortcut."""
        if scope["type"] != "http":
            raise ValueError(f"slotcast serves only HTTP, not {scope['type']}")
        started_s, answered_s = started_s or time.perf_counter(), 0.0
        method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
        route, values = self._routes.find(method, path)
        claim = Claim(self._admission)
        try:
            self._access.check(method, path, headers)
            if route and scope["query_string"]:
                values |= route.query(scope["query_string"])
            if route and method == "POST":
                check_size(int(headers.get(b"content-length", 0)))
                media = route.accepted(headers.get(b"content-type", b""))
                if route.direct:
                    status = await _serve_directly(
                        route, values, media, claim, scope, receive, send, begun
                    )
                else:
                    receive = _replaying(await claim.read(receive), receive)
                    status, answered_s = await self._delegate(claim, scope, receive, send)
            else:
                status, answered_s = await self._delegate(claim, scope, receive, send)
        except ClientDisconnect:
            status = _CLIENT_LEFT
        except ApiError as error:
            claim.release()
            status = error.status
            await _refusal(error, path, headers)(scope, receive, send)
        finally:
            claim.release()
        labels = (method, route.template, status) if route else (*_UNMATCHED, status)
        self._durations.add(labels, (answered_s or time.perf_counter()) - started_s)

    async def _delegate(
        self, claim: Claim, scope: Scope, receive: Receive, send: Send
    ) -> tuple[int, float]:
        """Let FastAPI serve it. Gives the status, and when the answer began: a stream goes on."""
        status, answered_s = _CLIENT_LEFT, 0.0
        refusal: ApiError | None = None

        async def watch(message: Message) -> None:
            nonlocal status, answered_s, refusal
            if message["type"] == "http.response.start":
                status = _CLIENT_LEFT if _has_left(scope) else message["status"]
                answered_s = time.perf_counter()
                size_bytes = int(Headers(raw=message["headers"]).get("content-length", 0))
                try:
                    if size_bytes > SMALL_ANSWER_BYTES and scope["method"] in READ_METHODS:
                        claim.expect_answer(size_bytes)  # nothing has changed, so it may refuse
                except ApiError as error:
                    refusal = error
                else:
                    claim.answered(size_bytes)
                    await send(message)
            elif not refusal:
                await _send_body(send, message.get("body", b""), message.get("more_body", False))

        try:
            await self.app(scope, receive, watch)
        except Exception:  # FastAPI has answered it already, and raises it again to be logged
            log.exception("request failed", extra={"method": scope["method"]})
        if refusal:
            raise refusal
        return status, answered_s


async def _serve_directly(
    route: Route,
    values: dict[str, Any],
    media: str,
    claim: Claim,
    scope: Scope,
    receive: Receive,
    send: Send,
    begun: Begun,
) -> int:
    assert route.direct
    body = b"" if begun else await claim.read(receive)
    try:
        answer = await (begun or route.direct(values, body, media))
        if type(answer) is not bytes:
            answer = b"" if answer is None else bodies.encode(answer)
    except ApiError:
        raise
    except Exception as error:
        log.exception("request failed", extra={"route": route.template})
        raise internal_error() from error
    if _has_left(scope):
        raise ClientDisconnect
    at_once = "state" in scope and scope["state"].get(ANSWER_AT_ONCE)
    if at_once and 0 < len(answer) <= SMALL_ANSWER_BYTES and at_once(media.encode(), answer):
        return 200
    del body  # only the answer is held, and counted, while the client reads
    values.clear()
    claim.answered(len(answer))
    described = [(b"content-type", media.encode()), (b"content-length", b"%d" % len(answer))]
    status, headers = (200, described) if answer else (204, [])
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await _send_body(send, answer)
    return status


def _has_left(scope: Scope) -> bool:
    return "state" in scope and bool(scope["state"][HAS_LEFT]())


async def _send_body(send: Send, body: bytes, more: bool = False) -> None:
    """Each send waits until the client has taken the piece before. The last is empty, so that an
    unread answer stays counted against the replica's memory."""
    for start in range(0, len(body), _PIECE_BYTES):
        piece = memoryview(body)[start : start + _PIECE_BYTES]
        await send({"type": "http.response.body", "body": piece, "more_body": True})
    if not more:
        await send({"type": "http.response.body", "body": b""})


def _replaying(body: bytes, receive: Receive) -> Receive:
    """Gives FastAPI a body that has been read already, once that is known to be safe to parse."""
    bodies.decode(body, bodies.JSON)
    unread = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _refusal(error: ApiError, path: str, headers: dict[bytes, bytes]) -> Response:
    """A browser cannot send a key with its first request, so a page is its own refusal."""
    browsing = path in _ASKING_FOR_THE_KEY and b"text/html" in headers.get(b"accept", b"")
    if browsing and error.code == "unauthorized":
        return _ASKING_FOR_THE_KEY[path](error.status)
    return bodies.error_response(error)
