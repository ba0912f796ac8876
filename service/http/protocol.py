"""uvicorn's HTTP protocol, with each response sent in one system call, and no timer after it.

uvicorn writes the head and the body apart, and the second write is a fifth of a small request.
Its keep-alive timer is another twentieth, so the watchdog closes idle connections instead.
"""

from asyncio import Transport
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class _HeldWrites:
    """Stands in for a transport, and passes writes on at `flush`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._held: list[bytes] = []
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        self._held.append(data)
        if data.startswith(b"HTTP/1.1 100 "):  # the client is waiting for this one
            self.flush()

    def flush(self) -> None:
        held, self._held = self._held, []
        if held and not self.is_closing():
            self._transport.writelines(held)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class _NoTimer:
    """Marks a connection as idle. uvicorn takes it away at the next request's first byte."""

    def cancel(self) -> None:
        pass


_IDLE: Any = _NoTimer()


class OneWriteProtocol(HttpToolsProtocol):
    """No route streams its answer, so nothing is lost by holding it until it is whole."""

    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = self._writes = _HeldWrites(transport)  # type: ignore[assignment]

    def on_response_complete(self) -> None:
        self._writes.flush()
        if self.pipeline or self._writes.is_closing():
            super().on_response_complete()
        else:
            self.flow.resume_reading()
            self.timeout_keep_alive_task = _IDLE
