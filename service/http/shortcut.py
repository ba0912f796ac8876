"""uvicorn's HTTP protocol, with two quicker ways through it for small requests.

It relies on uvicorn's internals, which is why pyproject.toml holds uvicorn to one minor version.
"""

import math
import time
from asyncio import Future, Transport
from functools import partial
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from service.http.gateway import ANSWER_AT_ONCE, HAS_LEFT, Gateway, Shortcut

_HEAD = b"HTTP/1.1 200 OK\r\n%b: %b\r\ncontent-type: %b\r\ncontent-length: %d\r\n\r\n"


class ShortcutProtocol(HttpToolsProtocol):
    """Serves a `Shortcut` with no task and no ASGI, which saves a fifth of a single update.

    That only ever gives a 200, on a connection in its usual state. At anything else, every refusal
    included, the request is handed to uvicorn, before its endpoint has been called or after.
    """

    shortcut: Shortcut | None = None  # a request under way, of which uvicorn knows nothing
    serving: RequestResponseCycle | None = None  # uvicorn's `cycle` is the last that is pipelined

    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {ANSWER_AT_ONCE: self._answer_at_once, HAS_LEFT: self._has_left}
        self._gateway = cast(Gateway, self.config.app)
        self.free_since_s = time.monotonic()
        self.receiving = True  # a request has begun and is not whole, or there has been none

    @property
    def free(self) -> bool:
        """Whether it has answered every request whose head has come."""
        return not self.shortcut and (self.cycle is None or self.cycle.response_complete)

    def on_message_begin(self) -> None:
        self._hand_over()
        self.receiving = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        parser = self.parser
        if (
            self.free
            and self.deadline == math.inf
            and (parser.get_method(), parser.get_http_version()) == (b"POST", "1.1")
            and parser.should_keep_alive()
            and not (self.expect_100_continue or parser.should_upgrade())
        ):
            self.shortcut = self._gateway.shortcut(self.url, self.headers)
        if not self.shortcut:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self.shortcut:
            self.shortcut.body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self.receiving = False
        if not (shortcut := self.shortcut):
            return super().on_message_complete()
        shortcut.whole = True
        direct: Any = shortcut.route.direct
        try:
            shortcut.begun = begun = direct(shortcut.values, shortcut.body, shortcut.media)
        except Exception:  # nothing has changed, and the usual way will say why
            self._hand_over()
        else:
            begun.add_done_callback(self._finish)

    def _finish(self, done: Future[bytes]) -> None:
        if not (shortcut := self.shortcut) or shortcut.begun is not done:
            return
        if done.exception() or not self._write(shortcut.media.encode(), done.result()):
            self._hand_over()
        else:
            self.shortcut = None
            self._gateway.answered(shortcut)
            self.on_response_complete()

    def _hand_over(self) -> None:
        """Replay the shortcut's request to uvicorn, which reads its method from the parser."""
        if shortcut := self.shortcut:
            self.shortcut, usual = None, self.app
            self.app = partial(self._gateway, begun=shortcut.begun, started_s=shortcut.started_s)
            super().on_headers_complete()
            self.app = usual
            super().on_body(shortcut.body)
            if shortcut.whole:
                super().on_message_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self.serving = cycle
        super()._start_asgi_task(cycle, app)

    def _abandon(self) -> None:
        """Nothing more is sent for the request under way, which the gateway counts as left."""
        self._hand_over()
        if self.serving:
            self.serving.disconnected = True
            self.serving.message_event.set()

    def _has_left(self) -> bool:
        return bool(self.serving and self.serving.disconnected)

    def connection_lost(self, exc: Exception | None) -> None:
        self._abandon()
        super().connection_lost(exc)

    def retire(self, within: float) -> None:
        self._hand_over()
        super().retire(within)

    def shutdown(self) -> None:
        self._hand_over()
        super().shutdown()

    def on_response_complete(self) -> None:
        """`watchdog` closes idle connections: uvicorn's timer is a twelfth of a small request."""
        self.free_since_s = time.monotonic()
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.flow.resume_reading()

    def _answer_at_once(self, content_type: bytes, body: bytes) -> bool:
        """For a request that came through ASGI, whose `send` costs a quarter of a small one."""
        cycle = self.cycle
        if not cycle.keep_alive or not self._write(content_type, body):
            return False
        cycle.response_started = cycle.response_complete = True
        self.on_response_complete()
        return True

    def _write(self, content_type: bytes, body: bytes) -> bool:
        """Send a 200 in one system call, if the connection is in its usual state."""
        date = self.server_state.default_headers
        if not date or self.pipeline or self.flow.write_paused:
            return False
        self.transport.write(_HEAD % (*date[0], content_type, len(body)) + body)
        return True
