"""Bounds the memory and the waiting time of large requests, before any work is spent on them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from service.errors import ApiError, overloaded
from service.http.bodies import MAX_BODY_BYTES

T = TypeVar("T")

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

    async def run(self, receive: Receive, handle: Callable[[bytes], Awaitable[T]]) -> T:
        """Read the body and handle it: a small one at once, a large one in its turn."""
        chunks, size, more = [], 0, True
        try:
            while more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                chunks.append(message["body"])
                more = message["more_body"]
                size += len(message["body"])
                self._held_bytes += len(message["body"])
                if size > SMALL_BODY_BYTES:
                    check_size(size)
                    if self._held_bytes > _HELD_BYTES:
                        raise overloaded()
            if size <= SMALL_BODY_BYTES:
                return await handle(b"".join(chunks))
            await self._wait_for_turn()
            try:
                return await handle(b"".join(chunks))
            finally:
                self._turns.release()
        finally:
            self._held_bytes -= size

    async def _wait_for_turn(self) -> None:
        try:
            async with asyncio.timeout(self._max_wait_s):
                await self._turns.acquire()
        except TimeoutError:
            raise overloaded() from None
