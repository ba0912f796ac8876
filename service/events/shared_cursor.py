"""A place in the event log that is kept in the store, and moved by one replica at a time."""

import os
from contextlib import suppress
from typing import NamedTuple

from service.state import clock
from service.state.link import StoreLink
from service.state.shared import SharedValue
from service.state.store import StoreAwayError


class _Lease(NamedTuple):
    cursor: str
    holder: str
    ends_at: float


class SharedCursor:
    def __init__(self, link: StoreLink, name: str, lease_s: float, start: str) -> None:
        self._lease = SharedValue(link, name, _Lease)
        self._lease_s, self._holder = lease_s, os.urandom(8).hex()
        self._cursor = start  # the latest known, which stands in if the store has none

    async def hold(self) -> str | None:
        """Take or renew the lease. None if another replica has it, or the store is away."""
        try:
            lease = await self._lease.get()
        except StoreAwayError:
            return None
        if lease:
            self._cursor = lease.cursor
            if lease.holder != self._holder and lease.ends_at > clock.now():
                return None
        return self._cursor if await self.advance(self._cursor) else None

    async def advance(self, cursor: str) -> bool:
        """Move on and renew, after `hold`. False if the lease was lost, or the store is away."""
        with suppress(StoreAwayError):
            if await self._lease.replace(_Lease(cursor, self._holder, clock.now() + self._lease_s)):
                self._cursor = cursor
                return True
        return False

    async def release(self) -> None:
        """Let another replica go on at once."""
        with suppress(StoreAwayError):
            if (lease := await self._lease.get()) and lease.holder == self._holder:
                await self._lease.replace(lease._replace(ends_at=0))
