"""Does one round: computes from memory, commits, and computes again where the store differs.

The store is the truth. Each answer is confirmed by a conditional commit, and a row whose key
holds another token than expected is worked out again from that record.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from service.errors import ApiError, overloaded, store_away
from service.state import clock, envelope
from service.state.batches import Outcome, take
from service.state.cache import Cache, Entry
from service.state.kind import Applied, Event, Kind
from service.state.link import StoreLink
from service.state.metrics import KindMetrics
from service.state.records import Records
from service.state.store import Space, StoreAwayError, StoredEvent, Writes

State = TypeVar("State")

_ATTEMPTS = 16
_PUT_OFF_S = 2  # an update moves a stored deadline only when it is this near
_UNSAVED_EVENTS = 64  # for each stream


class Action(NamedTuple):
    """What a round does to its streams."""

    compute: Callable[[list[Any], Any, float], Applied[Any, Any]]  # as `Kind.apply`
    renews: bool = False  # a state that it changes starts its time to live again
    deletes: bool = False
    wakes: bool = False


class _Draft(msgspec.Struct, Generic[State]):
    """A round that has been computed, and not yet committed."""

    entries: list[Entry[State]]
    states: Sequence[State | None]
    written: list[int]  # rows
    token: bytes
    expires_at: float  # 0 if each state keeps its own
    events: dict[int, list[Event]]
    refusals: dict[int, ApiError]


class Committer(Generic[State]):
    def __init__(
        self,
        kind: Kind[State, Any, Any],
        link: StoreLink,
        cache: Cache[State],
        metrics: KindMetrics,
        max_streams: int,
    ) -> None:
        self._kind, self._link, self._cache, self._metrics = kind, link, cache, metrics
        self._max_streams = max_streams
        self.space = Space(kind.name, kind.expiry_s, kind.marks)
        self.records = Records(kind, cache, metrics)
        self.streams = 0  # in the store, as far as this replica knows

    async def run(self, action: Action, keys: list[str], requests: Any) -> Outcome[Any]:
        cached, now = self._cache.entries.get, self.records.stamp()
        entries = [cached(key) or Entry(now) for key in keys]
        outcome = await self._settle(action, keys, entries, requests, now, _ATTEMPTS)
        self._cache.trim()
        return outcome

    async def _settle(
        self,
        action: Action,
        keys: list[str],
        entries: list[Entry[State]],
        requests: Any,
        now: float,
        attempts: int,
    ) -> Outcome[Any]:
        past = clock.surely_past()
        states = [entry.state if entry.expires_at > past else None for entry in entries]
        if not all(states):
            for row, state in enumerate(states):
                if state is None:
                    entries[row].state = None
                    self._cache.drop(keys[row])
        applied = action.compute(states, requests, now)
        draft = self._draft(action, keys, entries, applied, now)
        writes = self._writes(action, keys, draft)
        if self._kind.deadline_rule:
            self._add_deadlines(action, writes, draft, applied, now)
        try:
            found = await self._link.call(self._link.store.commit, self.space, writes)
            deleted_at = await self._deleted_at(keys, found) if found else {}
        except StoreAwayError:
            self._keep_unsaved(action, keys, draft)
            return Outcome(applied.answers, applied.errors | draft.refusals, [False] * len(keys))

        # A commit that was sent twice finds its own record.
        conflicts = {row: it for row, it in found.items() if not it.startswith(draft.token)}
        self._keep_saved(keys, draft, writes, conflicts)
        outcome = Outcome(applied.answers, applied.errors | draft.refusals, [True] * len(keys))
        if not conflicts:
            return outcome
        if not action.wakes:
            self._metrics.conflicts.inc(len(conflicts))
        again = self._reconcile(keys, draft, conflicts, deleted_at, outcome.errors)
        if not attempts:
            outcome.errors |= dict.fromkeys(again, overloaded())
        if not (again and attempts):
            return outcome
        now, attempts = self.records.stamp(), attempts - 1
        if len(again) == len(keys):
            return await self._settle(action, keys, entries, requests, now, attempts)
        some_keys, entries, requests = (take(it, again) for it in (keys, entries, requests))
        retried = await self._settle(action, some_keys, entries, requests, now, attempts)
        rows = list(range(len(keys)))
        for retry, row in enumerate(again, len(keys)):
            rows[row] = retry
        return Outcome.join([outcome, retried]).take(rows)

    def _draft(
        self,
        action: Action,
        keys: list[str],
        entries: list[Entry[State]],
        applied: Applied[State, Any],
        now: float,
    ) -> _Draft[State]:
        states, unsaved = applied.states, self._cache.unsaved
        # A delete always leaves its tombstone: another replica may hold what the store lacks.
        written = [
            row
            for row, state in enumerate(states)
            if state is not entries[row].state or action.deletes or keys[row] in unsaved
        ]
        refusals = {} if action.deletes else self._past_the_limit(entries, written)
        if refusals:
            written = [row for row in written if row not in refusals]
        events: dict[int, list[Event]] = {}
        if unsaved:
            events = {row: [*unsaved[keys[row]]] for row in written if keys[row] in unsaved}
        for row, event in applied.events:
            if row not in refusals:
                events.setdefault(row, []).append(event)
        for own in events.values():
            own[:] = [it if it.time else Event(it.type, it.data, now) for it in own]
        expires_at = now + self._kind.expiry_s if action.renews else 0
        token = self.records.token(now)
        return _Draft(entries, states, written, token, expires_at, events, refusals)

    def _past_the_limit(self, entries: list[Entry[State]], rows: list[int]) -> dict[int, ApiError]:
        room = max(self._max_streams - self.streams, 0)
        if room >= len(rows):
            return {}
        message = (
            f"the limit of {self._max_streams} {self._kind.name} streams is reached; "
            "delete some, or raise --max-streams"
        )
        new = [row for row in rows if entries[row].state is None]
        return dict.fromkeys(new[room:], ApiError("too_many_streams", message))

    def _writes(self, action: Action, keys: list[str], draft: _Draft[State]) -> Writes:
        entries, states, written, token = draft.entries, draft.states, draft.written, draft.token
        version, unsaved = self._kind.format_version, self._cache.unsaved
        if action.deletes:
            records = [envelope.tombstone(token, draft.expires_at)] * len(keys)
        elif action.renews and len(written) == len(keys):
            records = envelope.seal_all(token, version, draft.expires_at, states)
        else:
            records = [b""] * len(keys)
            for row in written:
                expires_at = draft.expires_at or entries[row].expires_at
                records[row] = envelope.seal(token, version, expires_at, states[row])
        live = {
            row: not action.deletes
            for row in written
            if entries[row].state is None or action.deletes or keys[row] in unsaved
        }
        events = [
            (row, StoredEvent(it.type, keys[row], it.time, msgspec.json.encode(it.data)))
            for row, own in draft.events.items()
            for it in own
        ]
        return Writes(keys, [entry.token for entry in entries], records, live, events=events)

    def _add_deadlines(
        self,
        action: Action,
        writes: Writes,
        draft: _Draft[State],
        applied: Applied[State, Any],
        now: float,
    ) -> None:
        """The store's deadline may be early, and so most updates can leave it as it is."""
        entries, rows, due_at, marks = draft.entries, draft.written, applied.due_at, applied.marks
        if action.deletes:
            writes.due_at, writes.marks = dict.fromkeys(rows, math.inf), dict.fromkeys(rows, "")
        elif action.wakes:
            writes.due_at, writes.marks = dict(enumerate(due_at)), dict(enumerate(marks))
        elif not due_at:  # a write-back, which leaves both to the next `wake`
            writes.due_at = dict.fromkeys(rows, now)
        else:
            soon, new = now + _PUT_OFF_S, writes.live
            writes.due_at = {
                row: due_at[row]
                for row in rows
                if not soon <= entries[row].due_at <= due_at[row] or row in new
            }
            writes.marks = {
                row: marks[row]
                for row in (rows if marks else ())
                if marks[row] != entries[row].mark or row in new
            }

    def _keep_saved(
        self, keys: list[str], draft: _Draft[State], writes: Writes, conflicts: dict[int, bytes]
    ) -> None:
        entries = draft.entries
        for row, live in writes.live.items():
            if row not in conflicts:
                self.streams += live - (entries[row].state is not None)
                entries[row].mark = None
                self._cache.drop(keys[row])
        # What is noted here for a row in conflict goes with its entry.
        for row, due_at in writes.due_at.items():
            entries[row].due_at = due_at
        for row, mark in writes.marks.items():
            entries[row].mark = mark
        for row, event in writes.events:
            if row not in conflicts:
                self._metrics.events.labels(event.type).inc()
        rows = (
            [row for row in draft.written if row not in conflicts] if conflicts else draft.written
        )
        self._keep(keys, draft, rows, draft.token)

    def _keep_unsaved(self, action: Action, keys: list[str], draft: _Draft[State]) -> None:
        if action.wakes:  # another replica may have woken them, and they will fall due again
            return
        rows = []
        for row in draft.written:
            if action.deletes:
                draft.refusals[row] = store_away("deleting")
            elif not self._cache.has_room_for_unsaved(keys[row]):
                draft.refusals[row] = store_away("memory is full of unsaved streams, so another")
            else:
                self._cache.unsaved[keys[row]] = draft.events.get(row, [])[-_UNSAVED_EVENTS:]
                self.streams += draft.entries[row].state is None
                rows.append(row)
        self._keep(keys, draft, rows, None)

    def _keep(
        self, keys: list[str], draft: _Draft[State], rows: list[int], token: bytes | None
    ) -> None:
        entries, states, expires_at = draft.entries, draft.states, draft.expires_at
        cached = self._cache.entries
        for row in rows:
            entry = entries[row]
            entry.state, entry.written = states[row], True
            entry.token = token or entry.token
            entry.expires_at = expires_at or entry.expires_at
            if keys[row] not in cached and entry.state is not None:
                cached[keys[row]] = entry

    async def _deleted_at(self, keys: list[str], rows: Iterable[int]) -> dict[str, float]:
        """Of those that are unsaved, so that a merge brings back nothing deleted."""
        if not (unsaved := [keys[row] for row in rows if keys[row] in self._cache.unsaved]):
            return {}
        times = await self._link.call(self._link.store.deleted_at, self.space, unsaved)
        return dict(zip(unsaved, times, strict=True))

    def _reconcile(
        self,
        keys: list[str],
        draft: _Draft[State],
        conflicts: dict[int, bytes],
        deleted_at: dict[str, float],
        errors: dict[int, ApiError],
    ) -> list[int]:
        """The rows to work out again."""
        # A conflict may show that a stream which seemed new, and took up room, is not.
        again = {*conflicts, *draft.refusals}
        for row, record in conflicts.items():
            key, ours = keys[row], draft.entries[row]
            try:
                draft.entries[row] = self.records.reconcile(
                    key, ours, record, deleted_at.get(key, 0)
                )
            except ApiError as error:
                errors[row] = error
                again.remove(row)
        return sorted(again)
