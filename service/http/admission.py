"""Bounds the memory and the waiting time of large requests, before any work is spent on them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from service.errors import ApiError, overloaded
from service.http.bodies import MAX_BODY_BYTES

SMALL_BODY_BYTES = 16 * 1024
_HELD_BYTES = 16 * MAX_BODY_BYTES
_LARGE_AT_ONCE = 3  # enough to parse one while another waits for the store


def check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BODY_BYTES:
        raise ApiError("too_large", "the body is over 8 MiB; split it into several requests")


class Admission:
    def __init__(self, max_wait_s: float) -> None:
        self._max_wait_s = max_wait_s
        self._turns = asyncio.Semaphore(_LARGE_AT_ONCE)
        self._held_bytes = 0

    async def read(self, receive: Receive) -> bytes:
        chunks, size, more = [], 0, True
        try:
            while more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                chunk, more = message["body"], message["more_body"]
                chunks.append(chunk)
                size += len(chunk)
                self._held_bytes += len(chunk)
                if size > SMALL_BODY_BYTES:
                    check_size(size)
                    if self._held_bytes > _HELD_BYTES:
                        raise overloaded()
        finally:
            self._held_bytes -= size
        return b"".join(chunks)

    @asynccontextmanager
    async def turn(self, size_bytes: int) -> AsyncIterator[None]:
        """For handling a body of over SMALL_BODY_BYTES."""
        self._held_bytes += size_bytes
        try:
            await self._wait_for_turn()
            try:
                yield
            finally:
                self._turns.release()
        finally:
            self._held_bytes -= size_bytes

    async def _wait_for_turn(self) -> None:
        try:
            async with asyncio.timeout(self._max_wait_s):
                await self._turns.acquire()
        except TimeoutError:
            raise overloaded() from None
