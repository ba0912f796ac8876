"""Reads the events that all replicas have committed with their streams' states."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from service.errors import ApiError, store_away
from service.events.shared_cursor import SharedCursor
from service.state import clock
from service.state.link import StoreLink
from service.state.store import EventQuery, StoreAwayError, StoredEvent

EVENT_TYPES = (
    "congestion.started",
    "congestion.ended",
    "burst.expected",
    "cell.silent",
    "cell.back",
    "device.overdue",
    "device.back",
)
_BATCH = 500
_POLL_S = 0.1


class LoggedEvent(msgspec.Struct):
    id: str  # also the cursor of what follows it
    time: str  # RFC 3339
    type: str
    subject: str
    data: dict[str, Any]


def _logged(number: int, event: StoredEvent) -> LoggedEvent:
    when = datetime.fromtimestamp(event.time, UTC).isoformat(timespec="milliseconds")
    data = msgspec.json.decode(event.data)
    return LoggedEvent(str(number), when.replace("+00:00", "Z"), event.type, event.subject, data)


def _position(cursor: str) -> int:
    if not re.fullmatch("[0-9]{0,16}", cursor):
        raise ApiError("invalid_value", "cursor: should be an event's id, or an answer's cursor")
    return int(cursor or 0)


class EventLog:
    """Reads raise ApiError for a bad cursor, and while the store is away."""

    def __init__(self, link: StoreLink, expiry_s: float) -> None:
        self._link, self._store, self._expiry_s = link, link.store.events, expiry_s
        self._started_at = clock.now()
        self._polling = asyncio.Lock()
        self._polled_id, self._polled_at = 0, 0.0

    async def read(
        self, cursor: str = "", limit: int = 100, types: Collection[str] = (), subject: str = ""
    ) -> tuple[list[LoggedEvent], str]:
        """Oldest first, and the cursor to go on from."""
        after = _position(cursor)
        end = await self._ask(self._store.last_id)
        events = await self._find(EventQuery(after, end, limit, subject=subject), types)
        return events, events[-1].id if len(events) == limit else str(max(after, end))

    async def latest(
        self, limit: int, before: str = "", types: Collection[str] = (), subject: str = ""
    ) -> list[LoggedEvent]:
        """Newest first."""
        until = _position(before) - 1 if before else await self._ask(self._store.last_id)
        query = EventQuery(0, until, limit, newest_first=True, subject=subject)
        return await self._find(query, types)

    async def end(self) -> str:
        """The cursor of what comes from now on."""
        return str(await self._ask(self._store.last_id))

    async def follow(
        self, cursor: str, types: Collection[str] = (), subject: str = "", idle_s: float = 15
    ) -> AsyncIterator[list[LoggedEvent]]:
        """Events as they are logged, through outages too; an empty batch after `idle_s` of none.

        Each follower reads at its own pace, so a slow one holds nothing but its cursor.
        """
        after, yielded_at = _position(cursor), time.monotonic()
        while True:
            events = []
            with suppress(ApiError):
                if (end := await self._polled_end()) > after:
                    events = await self._find(EventQuery(after, end, _BATCH, False, subject), types)
                    after = int(events[-1].id) if len(events) == _BATCH else end
            if events or time.monotonic() - yielded_at >= idle_s:
                yield events
                yielded_at = time.monotonic()
            if len(events) < _BATCH:
                await asyncio.sleep(max(self._polled_at + _POLL_S - time.monotonic(), _POLL_S / 10))

    async def _polled_end(self) -> int:
        """However many are following, the store is asked once a poll."""
        async with self._polling:
            if time.monotonic() >= self._polled_at + _POLL_S:
                self._polled_at = time.monotonic()
                self._polled_id = await self._ask(self._store.last_id)
        return self._polled_id

    def shared_cursor(self, name: str, lease_s: float) -> SharedCursor:
        """The first time that it is held, it stands where the log was at this replica's start."""
        return SharedCursor(self._link, name, lease_s, str(round(self._started_at * 1e6) - 1))

    async def tidy(self) -> None:
        await self._link.query(self._store.last_id)
        await self._link.query(self._store.forget, self._expired_id())

    def _expired_id(self) -> int:
        return max(round((clock.surely_past() - self._expiry_s) * 1e6), 0)

    async def _find(self, query: EventQuery, types: Collection[str]) -> list[LoggedEvent]:
        """A store looks events up by their subject or by one type, and the rest is done here."""
        query = query._replace(after=max(query.after, self._expired_id()))
        found: list[tuple[int, StoredEvent]] = []
        if types and query.subject:
            page = query._replace(limit=_BATCH)
            while len(found) < query.limit and (rows := await self._ask(self._store.find, page)):
                found += [row for row in rows if row[1].type in types]
                last = rows[-1][0]
                page = (
                    page._replace(until=last - 1)
                    if query.newest_first
                    else page._replace(after=last)
                )
                await asyncio.sleep(0)
        else:
            for type_name in set(types) or [""]:
                found += await self._ask(self._store.find, query._replace(type=type_name))
        return [_logged(*row) for row in sorted(found, reverse=query.newest_first)[: query.limit]]

    async def _ask[T](self, method: Callable[..., Awaitable[T]], *args: Any) -> T:
        try:
            return await self._link.query(method, *args)
        except StoreAwayError:
            raise store_away("reading events") from None
