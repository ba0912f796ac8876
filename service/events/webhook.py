"""Delivers the log to --webhook-url at least once, from whichever replica holds the lease.

The store keeps a cursor before which everything is delivered, so the log itself is the queue,
and a sender that takes over repeats at most what lies after that cursor.
"""

import asyncio
import itertools
import logging
import random
import time
from datetime import datetime
from typing import NamedTuple

from prometheus_client import Counter, Gauge

from service.events.log import LoggedEvent
from service.events.receiver import NotDeliveredError, Receiver
from service.runtime import Runtime

log = logging.getLogger(__name__)

MAX_UNDELIVERED = 256  # held in memory; later events wait in the log
_CONNECTIONS = 16
_LEASE_S = 5
_RENEW_EVERY_S = 0.5
_FIRST_RETRY_S = 0.5
_LONGEST_RETRY_S = 60
_GIVE_UP_AFTER_S = 3 * 86400
# An event holds up its subject's later ones for this many attempts, about a minute.
_ATTEMPTS_IN_ORDER = 8
_WARN_EVERY_S = 60


class _Undelivered(NamedTuple):
    event: LoggedEvent
    cursor_before: str
    lets_pass: asyncio.Event  # set once the subject's next event may be sent


class Webhook:
    def __init__(self, runtime: Runtime) -> None:
        self._log = runtime.events
        self._shared = runtime.events.shared_cursor("webhook", lease_s=_LEASE_S)
        self._receiver = Receiver(runtime.settings, _CONNECTIONS)
        self._undelivered: dict[str, _Undelivered] = {}  # by id, oldest first
        self._read_to = ""
        self._quiet_until = 0.0

        text = "Attempts to post an event to the webhook."
        attempts = Counter("slotcast_webhook_attempts", text, ["result"], registry=runtime.registry)
        self._delivered, self._failed = attempts.labels("delivered"), attempts.labels("failed")
        text = "Age of the oldest event that this replica has yet to deliver."
        Gauge("slotcast_webhook_lag_seconds", text, registry=runtime.registry).set_function(
            self._lag_s
        )

    async def run(self) -> None:
        async with self._receiver.connected():
            while True:
                if (cursor := await self._shared.hold()) is not None:
                    await self._lead(cursor)
                await asyncio.sleep(_RENEW_EVERY_S)

    async def _lead(self, cursor: str) -> None:
        """Send from `cursor` on, until the lease is lost or the replica stops."""
        self._read_to = cursor
        try:
            async with asyncio.TaskGroup() as tasks:
                sending = tasks.create_task(self._send_all(cursor))
                while await self._shared.advance(self._delivered_to()):  # noqa: ASYNC110
                    await asyncio.sleep(_RENEW_EVERY_S)
                sending.cancel()
        except asyncio.CancelledError:
            if await self._shared.hold() is not None:  # a renewal may have been cut short
                await self._shared.advance(self._delivered_to())
                await self._shared.release()
            raise
        finally:
            self._undelivered.clear()

    def _delivered_to(self) -> str:
        return next((each.cursor_before for each in self._undelivered.values()), self._read_to)

    def _lag_s(self) -> float:
        for each in self._undelivered.values():
            return time.time() - datetime.fromisoformat(each.event.time).timestamp()
        return 0

    async def _send_all(self, cursor: str) -> None:
        room = asyncio.Semaphore(MAX_UNDELIVERED)
        async with asyncio.TaskGroup() as deliveries:
            async for events in self._log.follow(cursor):
                for event in events:
                    await room.acquire()
                    earlier = self._gate(event.subject)
                    entry = _Undelivered(event, self._read_to, asyncio.Event())
                    self._undelivered[event.id], self._read_to = entry, event.id
                    delivery = deliveries.create_task(self._deliver(entry, earlier))
                    delivery.add_done_callback(lambda _: room.release())

    def _gate(self, subject: str) -> asyncio.Event | None:
        """That of the subject's latest undelivered event."""
        latest_first = reversed(self._undelivered.values())
        return next((e.lets_pass for e in latest_first if e.event.subject == subject), None)

    async def _deliver(self, entry: _Undelivered, earlier: asyncio.Event | None) -> None:
        if earlier:
            await earlier.wait()
        give_up_at, wait_s = time.monotonic() + _GIVE_UP_AFTER_S, _FIRST_RETRY_S
        for attempt in itertools.count(1):
            if await self._attempt(entry.event):
                break
            if time.monotonic() > give_up_at:
                log.error("gave up posting an event", extra={"id": entry.event.id})
                break
            if attempt == _ATTEMPTS_IN_ORDER:
                entry.lets_pass.set()
            await asyncio.sleep(wait_s * random.uniform(0.5, 1))
            wait_s = min(2 * wait_s, _LONGEST_RETRY_S)
        del self._undelivered[entry.event.id]
        entry.lets_pass.set()

    async def _attempt(self, event: LoggedEvent) -> bool:
        try:
            await self._receiver.post(event)
        except NotDeliveredError as error:
            self._failed.inc()
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _WARN_EVERY_S
                log.warning("the webhook did not take an event", extra={"cause": str(error)})
            return False
        self._delivered.inc()
        return True
