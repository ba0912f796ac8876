"""Runs a subject's requests against cached states, and commits the results to the store.

The store is the truth. Each answer is computed from memory and then confirmed by a conditional
commit; if the store holds another token, its record is adopted and the answer computed again.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from service.errors import ApiError, overloaded, store_away
from service.state import envelope
from service.state.cache import Cache, Entry
from service.state.envelope import TOKEN_BYTES
from service.state.kind import StoredKind
from service.state.link import StoreLink
from service.state.metrics import StateMetrics
from service.state.rounds import ROUND_COST, Rounds
from service.state.store import StoreAwayError, Write

State = TypeVar("State")
Request = TypeVar("Request")
Answer = TypeVar("Answer")
log = logging.getLogger(__name__)

_ATTEMPTS = 16
_AUDITED_AT_ONCE = 512
_WALKED_AT_ONCE = 4096


class _Chore:
    """The engine's own operations. Not an Enum, whose members are slow to look up."""


_DELETE = _Chore()
_SYNC = _Chore()  # bring memory and the store into line


class Engine(Generic[State, Request, Answer]):
    def __init__(
        self,
        subject: StoredKind[State, Request, Answer],
        link: StoreLink,
        metrics: StateMetrics,
        max_streams: int,
        cache_streams: int,
    ) -> None:
        self._subject, self._link, self._store = subject, link, link.store
        self._max_streams = max_streams
        self._streams = 0
        self._cache: Cache[State] = Cache(cache_streams)
        # Near the limit, a round must know how many streams the one before it has created.
        self._rounds = Rounds(
            self._run_round, lambda: self._streams + 2 * ROUND_COST <= max_streams
        )
        self._write_numbers = itertools.count()
        self._unaudited: list[str] = []
        self._metrics = metrics.of(subject.name, self._cache, lambda: self._streams)

    def run(
        self, keys: Sequence[str], requests: Sequence[Request]
    ) -> Awaitable[list[tuple[Answer | ApiError, bool]]]:
        """Each request's answer or refusal, and whether the store confirmed it (`durable`)."""
        return self._rounds.submit(keys, requests, list(map(self._subject.cost, requests)))

    async def run_one(self, key: str, request: Request) -> tuple[Answer, bool]:
        """As `run`, but a refusal is raised."""
        costs = [self._subject.cost(request)]
        [(answer, durable)] = await self._rounds.submit([key], [request], costs)
        if isinstance(answer, ApiError):
            # Without the store, "unknown" only means "not in this replica's memory".
            raise store_away("looking it up") if answer.status == 404 and not durable else answer
        return answer, durable

    async def delete(self, *keys: str) -> None:
        """Forget streams on every replica."""
        for refusal, _ in await self._do(_DELETE, keys):
            if isinstance(refusal, ApiError):
                raise refusal

    async def page(self, after: str, limit: int) -> tuple[list[tuple[str, State]], str | None]:
        """Stored streams of all replicas in key order, and the cursor of the next page."""
        try:
            records = await self._link.call(self._store.page, self._subject.name, after, limit + 1)
        except StoreAwayError:
            raise store_away("listing") from None
        now, states = time.time(), []
        for key, record in records[:limit]:
            try:
                state, expires_at = self._open(key, record)
            except ApiError:
                continue
            if state is not None and expires_at > now:
                states.append((key, state))
        return states, records[limit - 1][0] if len(records) > limit else None

    async def written_here(self) -> AsyncIterator[dict[str, State]]:
        """The cached streams that this replica was the last to write, a turn of the loop apart."""
        keys = self._cache.keys()
        for start in range(0, len(keys), _WALKED_AT_ONCE):
            yield self._cache.written_here(keys[start : start + _WALKED_AT_ONCE], time.time())
            await asyncio.sleep(0)

    async def write_back(self) -> None:
        """Save what changed while the store was away."""
        unsaved = list(self._cache.unsaved_keys)
        for start in range(0, len(unsaved), ROUND_COST):
            if self._link.up:
                await self._do(_SYNC, unsaved[start : start + ROUND_COST])

    async def tidy(self) -> None:
        """Expire and count stored streams, and check a slice of the cache against the store."""
        self._streams = await self._link.call(self._store.sweep, self._subject.name)
        self._unaudited = self._unaudited or self._cache.keys()
        keys = self._unaudited[-_AUDITED_AT_ONCE:]
        del self._unaudited[-_AUDITED_AT_ONCE:]
        await self._do(_SYNC, keys)

    async def _do(self, chore: _Chore, keys: Sequence[str]) -> list[tuple[Answer | ApiError, bool]]:
        return await self._rounds.submit(keys, [chore] * len(keys), [1] * len(keys))

    async def _run_round(
        self, keys: list[str], operations: list[Request | _Chore]
    ) -> list[tuple[Answer | ApiError, bool]]:
        cached = self._cache.entries
        entries = [cached.get(key) or Entry() for key in keys]
        results = await self._settle(keys, entries, operations, _ATTEMPTS)
        self._cache.trim()
        if type(operations[0]) is not _Chore:
            self._metrics.round_size.observe(len(keys))
        return results

    async def _settle(
        self,
        keys: list[str],
        entries: list[Entry[State]],
        operations: list[Request | _Chore],
        attempts: int,
    ) -> list[tuple[Answer | ApiError, bool]]:
        """Compute, commit, and go round again with the operations that met another record."""
        now = time.time()
        expires_at = now + self._subject.expiry_s
        for entry in entries:
            if entry.expires_at <= now:
                entry.state, entry.unsaved = None, False
        states, asked, answers = self._compute(entries, operations)
        refusals = self._refuse_past_the_limit(entries, states)
        writes = self._writes(keys, entries, states, operations, expires_at)
        try:
            conflicts = await self._link.call(
                self._store.commit, self._subject.name, writes, self._subject.expiry_s
            )
            durable = True
        except StoreAwayError:
            conflicts, durable = {}, False

        # A conflict may show that a stream which seemed new, and took up room, is not.
        again = [i for i in refusals if conflicts and attempts and i not in conflicts]
        put = self._cache.put
        for i, (key, _, record) in enumerate(writes):
            entry, state = entries[i], states[i]
            if i in conflicts:
                resolved = self._resolve(key, entry, conflicts[i])
                if isinstance(resolved, ApiError) or not attempts:
                    refusals[i] = resolved if isinstance(resolved, ApiError) else overloaded()
                else:
                    entries[i] = resolved
                    again.append(i)
                continue
            if durable:
                if record:
                    entry.stored_token, entry.unsaved = record[:TOKEN_BYTES], False
            elif operations[i] is _DELETE:
                refusals[i] = store_away("deleting")
                continue
            elif record and not self._cache.has_room_for_unsaved(key):
                refusals[i] = store_away("memory is full of unsaved streams, so another one")
                continue
            elif record:
                entry.unsaved = True
            changed = state is not entry.state
            if changed:
                if entry.state is None or state is None:
                    self._streams += -1 if state is None else 1
                entry.state, entry.expires_at = state, expires_at
            put(key, entry, changed)

        results: list[tuple[Any, bool]] = [(None, durable)] * len(keys)
        if len(again) < len(keys):
            for i, answer in zip(asked, answers, strict=True):
                results[i] = answer, durable
        for i, refusal in refusals.items():
            results[i] = refusal, durable
        if again:
            retried = await self._settle(
                [keys[i] for i in again],
                [entries[i] for i in again],
                [operations[i] for i in again],
                attempts - 1,
            )
            for i, result in zip(again, retried, strict=True):
                results[i] = result
        return results

    def _compute(
        self, entries: list[Entry[State]], operations: list[Request | _Chore]
    ) -> tuple[list[State | None], list[int], Iterable[Answer | ApiError]]:
        """The new states; the positions of the subject's requests, and their answers."""
        states = [entry.state for entry in entries]
        asked, requests = [], []
        for i, operation in enumerate(operations):
            if not isinstance(operation, _Chore):
                asked.append(i)
                requests.append(operation)
            elif operation is _DELETE:
                states[i] = None
        if not asked:
            return states, asked, ()
        applied, answers = self._subject.apply([states[i] for i in asked], requests)
        for i, state in zip(asked, applied, strict=True):
            states[i] = state
        return states, asked, answers

    def _refuse_past_the_limit(
        self, entries: list[Entry[State]], states: list[State | None]
    ) -> dict[int, ApiError]:
        """Takes the new streams that there is no room for out of `states`."""
        room, refusals = max(self._max_streams - self._streams, 0), {}
        if room < len(states):
            new = [
                i
                for i, entry in enumerate(entries)
                if entry.state is None and states[i] is not None
            ]
            for i in new[room:]:
                states[i] = None
                refusals[i] = ApiError(
                    "too_many_streams",
                    f"the limit of {self._max_streams} {self._subject.name} streams is "
                    "reached; delete some, or raise --max-streams",
                )
        return refusals

    def _writes(
        self,
        keys: list[str],
        entries: list[Entry[State]],
        states: list[State | None],
        operations: list[Request | _Chore],
        expires_at: float,
    ) -> list[Write]:
        seal, version = envelope.seal, self._subject.format_version
        number = next(self._write_numbers).to_bytes(8)
        writes = []
        for key, entry, state, operation in zip(keys, entries, states, operations, strict=True):
            # A delete always leaves its tombstone: another replica may hold what the store lacks.
            changed = state is not entry.state or operation is _DELETE
            record = b""
            if changed or entry.unsaved:
                until = expires_at if changed else entry.expires_at
                record = seal(entry.lineage + number, version, until, state)
            writes.append((key, entry.stored_token, record))
        return writes

    def _resolve(self, key: str, entry: Entry[State], record: bytes) -> Entry[State] | ApiError:
        """Memory wins over nothing and over its own past; otherwise the store wins."""
        self._metrics.conflicts.inc()
        if entry.state is not None and (not record or record.startswith(entry.lineage)):
            entry.stored_token, entry.unsaved = record[:TOKEN_BYTES], True
            return entry
        if entry.unsaved:
            self._metrics.superseded.inc()
        self._cache.drop(key)
        try:
            return Entry(*self._open(key, record), stored_token=record[:TOKEN_BYTES])
        except ApiError as error:
            return error

    def _open(self, key: str, record: bytes) -> tuple[State | None, float]:
        """A state and its expiry. A damaged record holds none, so the next write replaces it."""
        if not record:
            return None, 0
        try:
            version, expires_at, payload = envelope.unseal(record)
            if version > self._subject.format_version:
                message = f"a newer release stored this {self._subject.name}; upgrade this replica"
                raise ApiError("newer_snapshot", message)
            return self._subject.decode(payload, version) if payload else None, expires_at
        except ValueError as error:
            self._metrics.damaged.inc()
            details = {"kind": self._subject.name, "id": key, "cause": str(error)}
            log.error("damaged snapshot ignored", extra=details)
            return None, 0
