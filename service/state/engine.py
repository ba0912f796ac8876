"""One kind's streams: update, read, delete and scan them, and keep their store in order."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any

from service.errors import ApiError, store_away
from service.state import clock
from service.state.batches import Outcome
from service.state.cache import Cache
from service.state.committer import Committer
from service.state.deadlines import Deadlines
from service.state.draft import Action
from service.state.kind import Applied, Kind
from service.state.link import StoreLink
from service.state.metrics import StateMetrics
from service.state.rounds import TURN_COST, Rounds
from service.state.store import Counts, StoreAwayError

_SCANNED_AT_ONCE = 500
_AUDITED_AT_ONCE = 512
_WALKED_AT_ONCE = 4096
_CLOCK_TRUSTED_AFTER_S = 10  # a replica may start while its clock is wrong

_READ = Action(lambda states, _requests, _now: Applied(states, states))
_DELETE = Action(
    lambda states, _requests, _now: Applied([None] * len(states), None), renews=True, deletes=True
)


class Engine[State, Requests, Answers]:
    def __init__(
        self,
        kind: Kind[State, Requests, Answers],
        link: StoreLink,
        metrics: StateMetrics,
        max_streams: int,
        cache_streams: int,
    ) -> None:
        self._kind, self._link, self._store = kind, link, link.store
        self._max_streams = max_streams
        self._cache: Cache[State] = Cache(cache_streams)
        self._marked = dict.fromkeys(kind.marks, 0)
        self._metrics = metrics.of(kind.name, kind.marks, self._cache, lambda: self.counts)
        self._committer = committer = Committer(kind, link, self._cache, self._metrics, max_streams)
        self._space = committer.space
        # Near the limit, a round must know how many streams the one before it has created.
        self._rounds = Rounds(
            kind.round_cost, lambda: committer.streams + 2 * kind.round_cost <= max_streams
        )
        self.deadlines = Deadlines(kind, link, self._cache, committer, self._rounds, self.scan)
        self._update = Action(kind.apply, renews=True)
        self._read_round = partial(committer.run, _READ)
        self._delete_round = partial(committer.run, _DELETE)
        self._scanning = asyncio.Lock()
        self._unaudited: list[str] = []
        self._expires_from = time.monotonic() + min(kind.expiry_s, _CLOCK_TRUSTED_AFTER_S)

    def update(
        self, keys: list[str], requests: Requests, costs: Sequence[int] | None = None
    ) -> Awaitable[Outcome[Answers]]:
        """Apply a row of `requests` to each key. A cost of 1, the default, is an ordinary row's."""
        return self._rounds.submit(self._update_round, keys, requests, costs)

    def update_gathered(
        self, keys: list[str], requests: Requests, costs: Sequence[int] | None = None
    ) -> Awaitable[Outcome[Answers]]:
        """As `update`, from a `Batcher`, which has already waited for company."""
        return self._rounds.run_or_submit(self._update_round, keys, requests, costs)

    async def _update_round(self, keys: list[str], requests: Requests) -> Outcome[Answers]:
        outcome = await self._committer.run(self._update, keys, requests)
        self._metrics.round_size.observe(len(keys))
        if not all(outcome.durable):
            self._metrics.not_durable.inc(outcome.durable.count(False))
        return outcome

    def read(self, keys: list[str]) -> Awaitable[Outcome[list[State | None]]]:
        """The states, checked against the store."""
        return self._rounds.submit(self._read_round, keys)

    async def read_one(self, key: str, unknown: ApiError) -> tuple[State, bool]:
        """The state, and whether the store confirmed it."""
        found = (await self.read([key])).check()
        [state], [durable] = found.answers, found.durable
        if state is None:
            # Without the store, "unknown" only means "not in this replica's memory".
            raise unknown if durable else store_away("looking it up")
        return state, durable

    async def delete(self, *keys: str) -> None:
        """Forget streams on every replica."""
        (await self._rounds.submit(self._delete_round, list(keys))).check()
        with suppress(StoreAwayError):  # the next delete catches up
            await self._link.query(self._store.limit_tombstones, self._space, self._max_streams)

    async def scan(
        self, after: str = "", prefix: str = "", mark: str = "", size: int = _SCANNED_AT_ONCE
    ) -> AsyncIterator[tuple[list[str], list[State]]]:
        """The stored streams of all replicas, in pages and in order of key.

        However many scans are running, the event loop turns between one page and the next.
        """
        after, more = max(after, prefix), True
        while more:
            keys, states = [], []
            async with self._scanning:
                await asyncio.sleep(0)
                records = await self._ask("listing", self._store.page, after, size, mark)
                more = len(records) == size
                for after, record in records:
                    if not after.startswith(prefix):
                        more = False
                    elif (state := self._listed(after, record)) is not None:
                        keys.append(after)
                        states.append(state)
            if keys:
                yield keys, states

    def _listed(self, key: str, record: bytes) -> State | None:
        try:
            return self._committer.records.open(key, record)[0]
        except ApiError:  # a newer release's
            return None

    async def page(
        self,
        after: str,
        limit: int,
        mark: str = "",
        keep: Callable[[list[str], list[State]], Sequence[bool]] | None = None,
    ) -> tuple[list[str], list[State], str | None]:
        """The first `limit` streams past `after` that `keep` keeps, and the next page's cursor."""
        keys: list[str] = []
        states: list[State] = []
        size = _SCANNED_AT_ONCE if keep else min(limit + 1, 2 * _SCANNED_AT_ONCE + 1)
        async for found in self.scan(after, mark=mark, size=size):
            kept = keep(*found) if keep else [True] * len(found[0])
            keys += compress(found[0], kept)
            states += compress(found[1], kept)
            if len(keys) > limit:
                return keys[:limit], states[:limit], keys[limit - 1]
        return keys, states, None

    @property
    def counts(self) -> Counts:
        """As `count` gave them, about a second ago."""
        return Counts(self._committer.streams, self._marked)

    async def count(self) -> Counts:
        """The streams of all replicas, and those that bear each mark."""
        counts: Counts = await self._ask("counting", self._store.count)
        self._committer.streams, self._marked = counts
        return counts

    async def written_here(self) -> AsyncIterator[tuple[list[str], list[State]]]:
        """The cached streams that this replica wrote last, so that each is one replica's."""
        cache, writer = self._cache, self._committer.records.writer
        keys = cache.keys()
        for start in range(0, len(keys), _WALKED_AT_ONCE):
            past = clock.surely_past()
            own = {
                key: entry.state
                for key in keys[start : start + _WALKED_AT_ONCE]
                if (entry := cache.entries.get(key))
                and entry.state is not None
                and entry.expires_at > past
                and (entry.token.startswith(writer) or key in cache.unsaved)
            }
            if own:
                yield list(own), list(own.values())
            await asyncio.sleep(0)

    async def _ask(self, doing: str, method: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        try:
            return await self._link.query(method, self._space, *args)
        except StoreAwayError:
            raise store_away(doing) from None

    async def write_back(self) -> None:
        """Save what changed while the store was away, which any round does for its keys."""
        unsaved = list(self._cache.unsaved)
        for start in range(0, len(unsaved), TURN_COST):
            if self._link.up:
                await self.read(unsaved[start : start + TURN_COST])

    async def tidy(self) -> None:
        """Expire and count stored streams, and check a slice of the cache against the store."""
        if time.monotonic() >= self._expires_from:
            await self._link.query(self._store.expire, self._space, clock.surely_past())
        await self.count()
        self._unaudited = self._unaudited or self._cache.keys()
        keys = self._unaudited[-_AUDITED_AT_ONCE:]
        del self._unaudited[-_AUDITED_AT_ONCE:]
        await self.read(keys)
