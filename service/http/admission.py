"""Bounds the memory and the waiting time of large requests, before any work is spent on them."""

import asyncio
from contextvars import ContextVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from service.errors import ApiError, overloaded
from service.http.bodies import MAX_BODY_BYTES

SMALL_BODY_BYTES = 16 * 1024
SMALL_ANSWER_BYTES = 64 * 1024
MAX_ANSWER_BYTES = 64 * 2**20
_HELD_BYTES = 256 * 2**20  # of bodies and unread answers together
_TURNS = 3  # enough to parse one large body while another waits for the store
_LONG_WORK_S = 0.05
_LONG_PLACES = 4  # one runs, and the others wait for it

_claim: ContextVar[Claim] = ContextVar("claim")


def check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BODY_BYTES:
        raise ApiError("too_large", "the body is over 8 MiB; split it into several requests")


async def admit(answer_bytes: int = 0, work_s: float = 0) -> None:
    """For a route to call once it can estimate its answer and CPU time, before it changes state.

    It may refuse the request. Long work gives up its turn, so that it cannot hold up ordinary
    requests, and waits for other long work instead.
    """
    if answer_bytes > MAX_ANSWER_BYTES:
        raise ApiError(
            "too_large", "the answer would be over 64 MiB; split the request, or ask for less"
        )
    if answer_bytes > SMALL_ANSWER_BYTES:
        _claim.get().expect_answer(answer_bytes)
    if work_s > _LONG_WORK_S:
        await _claim.get().take_long_turn()


class Admission:
    """What a replica's requests share."""

    def __init__(self, max_wait_s: float) -> None:
        self.max_wait_s = max_wait_s
        self.turns = asyncio.Semaphore(_TURNS)
        self.long_places = asyncio.Semaphore(_LONG_PLACES)
        self.long_turn = asyncio.Semaphore(1)
        self.held_bytes = 0


class Claim:
    """What one request holds of them, until `release`."""

    __slots__ = ("_held_bytes", "_shared", "_turns")

    def __init__(self, shared: Admission) -> None:
        self._shared, self._held_bytes = shared, 0
        self._turns: list[asyncio.Semaphore] = []
        _claim.set(self)

    async def read(self, receive: Receive) -> bytes:
        """The body. A large one also waits for its turn."""
        chunks, size, more = [], 0, True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(message["body"])
            size, more = size + len(chunks[-1]), message["more_body"]
            if size > SMALL_BODY_BYTES:
                check_size(size)
                self._reserve(size)
        if size > SMALL_BODY_BYTES:
            await self._take(self._shared.turns, self._shared.max_wait_s)
        return b"".join(chunks)

    def expect_answer(self, size_bytes: int) -> None:
        self._reserve(self._held_bytes + size_bytes)

    async def take_long_turn(self) -> None:
        self._end_turns()
        await self._take(self._shared.long_places, self._shared.max_wait_s)
        await self._take(self._shared.long_turn, None)

    def answered(self, size_bytes: int) -> None:
        """The work is done, and only the answer is held while the client reads it."""
        self._end_turns()
        self._hold(size_bytes)

    def release(self) -> None:
        if self._turns or self._held_bytes:
            self.answered(0)

    def _reserve(self, size_bytes: int) -> None:
        """Leaves twice its size free, so that large requests never crowd out smaller ones."""
        if self._shared.held_bytes - self._held_bytes + 3 * size_bytes > _HELD_BYTES:
            raise overloaded()
        self._hold(size_bytes)

    def _hold(self, size_bytes: int) -> None:
        self._shared.held_bytes += size_bytes - self._held_bytes
        self._held_bytes = size_bytes

    async def _take(self, turns: asyncio.Semaphore, wait_s: float | None) -> None:
        try:
            async with asyncio.timeout(wait_s):
                await turns.acquire()
        except TimeoutError:
            raise overloaded() from None
        self._turns.append(turns)

    def _end_turns(self) -> None:
        while self._turns:
            self._turns.pop().release()
