"""What a replica's subjects share: settings, the store, metrics and the list of models."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from models.folders.folder import Card, ModelFolder
from service.errors import ApiError
from service.metrics import new_registry
from service.settings import Settings
from service.state.engine import Engine
from service.state.kind import StoredKind
from service.state.link import StoreLink
from service.state.metrics import StateMetrics
from service.state.sqlite_store import SqliteStore
from service.state.store import Store, StoreAwayError

State = TypeVar("State")
Request = TypeVar("Request")
Answer = TypeVar("Answer")
log = logging.getLogger(__name__)

_RECONNECT_EVERY_S = 0.25
_TIDY_EVERY_S = 1
_LAST_WRITE_BACK_S = 3


def _open_store(settings: Settings) -> Store:
    if settings.redis_url is None:
        return SqliteStore(settings.state_dir, settings.store_timeout_s)
    from service.state.redis_store import RedisStore  # slow to import

    return RedisStore(settings.redis_url.get_secret_value(), settings.store_timeout_s)


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = new_registry()
        self.link = StoreLink(_open_store(settings), self.registry)
        self.cards: dict[str, Card] = {}
        self.cell_deleters: list[Callable[[str], Awaitable[None]]] = []  # DELETE /cells/{cell_id}
        self.before_scrape: list[Callable[[], Awaitable[None]]] = []
        self._state_metrics = StateMetrics(self.registry)
        self._engines: list[Engine[Any, Any, Any]] = []

    def model_folder(self, subject: str, shipped: str = "default") -> ModelFolder:
        """The subject's model from --model-dir, or a shipped one; `/models` lists it."""
        folder = ModelFolder.find(subject, self.settings.model_dir, shipped)
        self.cards[subject] = folder.card
        return folder

    def engine(
        self, subject: StoredKind[State, Request, Answer], state_size: int = 1
    ) -> Engine[State, Request, Answer]:
        """A state that is `state_size` times a RACH cell's takes that many places in the cache."""
        limits = self.settings.max_streams, max(1, self.settings.cache_streams // state_size)
        engine = Engine(subject, self.link, self._state_metrics, *limits)
        self._engines.append(engine)
        return engine

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep the store connected and tidy; at the end, save whatever is unsaved."""
        try:
            await self.link.reconnect()
            upkeep = asyncio.create_task(self._keep_up())
            yield
            upkeep.cancel()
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

    async def _keep_up(self) -> None:
        next_tidy = 0.0
        while True:
            try:
                await self._recover()
                if time.monotonic() >= next_tidy:
                    next_tidy = time.monotonic() + _TIDY_EVERY_S
                    for engine in self._engines:
                        await engine.tidy()
            except (StoreAwayError, ApiError):
                pass  # away or overloaded: try again on the next turn
            except Exception:
                log.exception("store upkeep failed")
            await asyncio.sleep(_RECONNECT_EVERY_S)
