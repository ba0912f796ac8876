"""The HTTP protocol's limits on heads and connections, and what it does with upgrades."""

from asyncio import Transport
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from service.errors import ApiError, overloaded
from service.http.bodies import error_response
from service.http.shortcut import ShortcutProtocol

MAX_HEAD_BYTES = 32 * 1024
MAX_HEADERS = 100
_MAX_PIPELINED = 64


class BoundedProtocol(ShortcutProtocol):
    max_connections = 10_000

    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_bytes = 0  # received since the last whole head or piece of body
        self._read_bytes = 0  # of the last read, in which a head may follow another request
        self._refusal: ApiError | None = None
        self.requests = 0
        if len(self.connections) > self.max_connections:
            self._make_room()

    def _make_room(self) -> None:
        """Close the connection that has had no request for longest, which may be this one."""
        connections: set[Any] = self.connections
        free = [one for one in connections if one.free]
        oldest = min(free, key=lambda one: (one is self, one.free_since_s))
        connections.discard(oldest)
        if oldest is self:
            self._refuse(overloaded())
        else:
            oldest.transport.abort()

    def data_received(self, data: bytes | memoryview) -> None:
        if self._refusal:
            return
        self._read_bytes = len(data)
        self._head_bytes += len(data)
        try:
            while data:
                try:
                    self.parser.feed_data(data)
                    break
                except httptools.HttpParserUpgrade as upgrade:
                    data = self._without_upgrade() + data[upgrade.args[0] :]
            if self._head_bytes > MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADERS:
                raise _head_too_large()
        except ApiError as error:
            self._refuse(error)
        except httptools.HttpParserError as error:
            ours = error.__context__  # what a callback raised
            not_http = ApiError("malformed_request", "this is not an HTTP/1.1 request")
            self._refuse(ours if isinstance(ours, ApiError) else not_http)

    def _should_upgrade(self) -> bool:
        """Makes uvicorn pass over a request that offers an upgrade; it is parsed again without."""
        return True

    def _without_upgrade(self) -> bytes:
        """The head of a request that offers h2c, say. httptools would skip that request's body."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            raise ApiError("method_not_allowed", "slotcast is not a proxy")
        self.parser = httptools.HttpRequestParser(self)
        headers = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(headers))

    def on_headers_complete(self) -> None:
        if len(self.headers) > MAX_HEADERS or (
            self._head_bytes + self._read_bytes > MAX_HEAD_BYTES  # these count more than the head
            and len(self.url) + sum(len(k) + len(v) for k, v in self.headers) > MAX_HEAD_BYTES
        ):
            raise _head_too_large()
        if len(self.pipeline) >= _MAX_PIPELINED:
            waiting = f"over {_MAX_PIPELINED} pipelined requests are waiting"
            raise ApiError("overloaded", f"{waiting}; read their answers before sending more")
        # uvicorn checks this too, but would see a request on the shortcut only once it had run.
        hosts = [name for name, _ in self.headers].count(b"host")
        if hosts != 1 and (hosts or self.parser.get_http_version() == "1.1"):
            raise ApiError("malformed_request", "send exactly one Host header")
        self._head_bytes = 0
        self.requests += 1
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def retire(self, within: float) -> None:
        """The replica is stopping. Only streams are chunked, and they would never end."""
        super().retire(within)
        if self.serving and self.serving.chunked_encoding and not self.serving.response_complete:
            self._end(b"0\r\n\r\n")

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._refusal:
            self._refuse(self._refusal)

    def _refuse(self, error: ApiError) -> None:
        """Whole requests that came before are answered first, since they take effect."""
        self._hand_over()
        self._refusal = error.with_traceback(None)
        if self.serving and not (self.serving.response_complete or self.serving.more_body):
            return
        response = error_response(error, {"connection": "close"})
        headers = b"".join(b"%b: %b\r\n" % header for header in response.raw_headers)
        self._end(b"%b%b\r\n%b" % (STATUS_LINE[error.status], headers, bytes(response.body)))

    def _end(self, last_words: bytes) -> None:
        self._abandon()
        if not self.transport.is_closing():
            self.transport.write(last_words)
            self.transport.close()


def _head_too_large() -> ApiError:
    return ApiError("head_too_large", "the URL and headers are over 32 KiB, or over 100 headers")
