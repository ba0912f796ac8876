"""What a replica's subjects share: settings, the store, events, metrics and each other."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from models.folders.folder import Card, ModelFolder
from service.errors import ApiError
from service.events.log import EVENT_TYPES, EventLog
from service.metrics import new_registry
from service.settings import Settings
from service.state.engine import Engine
from service.state.kind import Kind
from service.state.link import StoreLink
from service.state.metrics import StateMetrics
from service.state.sqlite_store import SqliteStore
from service.state.store import Store, StoreAwayError

Task = Callable[[], Awaitable[None]]
log = logging.getLogger(__name__)

_RECONNECT_EVERY_S = 0.25
_WAKE_EVERY_S = 0.25
_TIDY_EVERY_S = 1
_RESTART_AFTER_S = 1
_SETTLING_S = 2  # after a start or an outage: for feeds to resume, and replicas to write back
_LAST_WRITE_BACK_S = 3


def _open_store(settings: Settings) -> Store:
    limits = settings.store_timeout_s, settings.max_events
    if settings.redis_url is None:
        return SqliteStore(settings.state_dir, *limits)
    from service.state.redis_store import RedisStore  # slow to import

    return RedisStore(settings.redis_url.get_secret_value(), *limits)


async def _repeat(task: Task, rest_s: float) -> None:
    while True:
        try:
            await task()
        except StoreAwayError, ApiError:
            pass  # away or overloaded: try again on the next turn
        except Exception:
            log.exception("background task failed")
        await asyncio.sleep(rest_s)


async def _see_through(task: Task) -> None:
    while True:
        try:
            return await task()
        except Exception:
            log.exception("background task failed")
        await asyncio.sleep(_RESTART_AFTER_S)


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = new_registry()
        self.link = StoreLink(_open_store(settings), self.registry)
        self.events = EventLog(self.link, settings.event_expiry_days * 86400)
        self.stopping = asyncio.Event()  # long responses end when it is set
        self.cards: dict[str, Card] = {}
        self.cell_deleters: list[Callable[[str], Awaitable[None]]] = []  # DELETE /cells/{cell_id}
        self.before_scrape: list[Task] = []
        self._state_metrics = StateMetrics(self.registry)
        for type_name in EVENT_TYPES:  # Prometheus sees a counter's first step only from 0
            self._state_metrics.events.labels(type_name)
        self._engines: list[Engine[Any, Any, Any]] = []
        self._services: dict[Callable[[Runtime], Any], Any] = {}
        self._background: list[Task] = [
            partial(_repeat, self._recover, _RECONNECT_EVERY_S),
            partial(_repeat, self.events.tidy, _TIDY_EVERY_S),
        ]

    def service[Service](self, build: Callable[[Runtime], Service]) -> Service:
        """The one instance of a class that is built from the runtime."""
        if build not in self._services:
            self._services[build] = build(self)
        service: Service = self._services[build]
        return service

    def model_folder(self, subject: str, shipped: str = "default") -> ModelFolder:
        """The subject's model from --model-dir, or a shipped one; `/models` lists it."""
        folder = ModelFolder.find(subject, self.settings.model_dir, shipped)
        self.cards[subject] = folder.card
        return folder

    def engine[State, Requests, Answers](
        self, kind: Kind[State, Requests, Answers], state_size: int = 1
    ) -> Engine[State, Requests, Answers]:
        """A state that is `state_size` times a RACH cell's takes that many places in the cache."""
        limits = self.settings.max_streams, max(1, self.settings.cache_streams // state_size)
        engine = Engine(kind, self.link, self._state_metrics, *limits)
        self._engines.append(engine)
        self._background.append(partial(_repeat, engine.tidy, _TIDY_EVERY_S))
        if kind.deadline_rule:
            for task in (engine.deadlines.wake_due, engine.deadlines.follow_rule):
                self._background.append(
                    partial(_repeat, partial(self._once_settled, task), _WAKE_EVERY_S)
                )
        return engine

    def in_background(self, task: Task) -> None:
        """Run it inside `running`, and again if it fails. Call this while the app is built."""
        self._background.append(partial(_see_through, task))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep the store connected and tidy; at the end, save whatever is unsaved."""
        try:
            await self.link.reconnect(starting=True)
            tasks = [asyncio.ensure_future(task()) for task in self._background]
            try:
                yield
            finally:
                self.stopping.set()
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks, timeout=_LAST_WRITE_BACK_S)
                with suppress(TimeoutError, ApiError):
                    async with asyncio.timeout(_LAST_WRITE_BACK_S):
                        await self._recover()
        finally:
            await self.link.store.close()

    async def _recover(self) -> None:
        if not self.link.up:
            await self.link.reconnect()
        for engine in self._engines:
            await engine.write_back()

    async def _once_settled(self, task: Task) -> None:
        if self.link.up_for_s >= _SETTLING_S:
            await task()
