"""Does one round: computes from memory, commits, and computes again where the store differs.

The store is the truth. Each answer is confirmed by a conditional commit, and a row whose key
holds another token than expected is worked out again from that record.
"""

from collections.abc import Iterable
from typing import Any

from service.errors import ApiError, overloaded, store_away
from service.state import clock
from service.state.batches import Outcome, take
from service.state.cache import Cache, Entry
from service.state.draft import Action, Draft
from service.state.kind import Kind
from service.state.link import StoreLink
from service.state.metrics import KindMetrics
from service.state.records import Records
from service.state.store import Space, StoreAwayError, Writes

_ATTEMPTS = 16
_UNSAVED_EVENTS = 64  # for each stream


class Committer[State]:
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
        applied = action.compute(self._unexpired(keys, entries), requests, now)
        draft = Draft(action, keys, entries, applied, self._cache.unsaved, now)
        if self.streams + len(draft.written) > self._max_streams and not action.deletes:
            self._refuse_past_the_limit(draft)
        token, expires_at = self.records.token(now), action.renews * (now + self._kind.expiry_s)
        writes = draft.writes(self._kind, token, expires_at)
        try:
            found = await self._link.call(self._link.store.commit, self.space, writes)
            deleted_at = await self._deleted_at(keys, found) if found else {}
        except StoreAwayError:
            self._keep(draft, self._note_unsaved(draft), None, expires_at)
            return Outcome(applied.answers, applied.errors | draft.refusals, [False] * len(keys))

        # A commit that was sent twice finds its own record.
        conflicts = found and {row: it for row, it in found.items() if not it.startswith(token)}
        self._keep(draft, self._note_saved(draft, writes, conflicts), token, expires_at)
        outcome = Outcome(applied.answers, applied.errors | draft.refusals, [True] * len(keys))
        if not conflicts:
            return outcome
        if not action.wakes:
            self._metrics.conflicts.inc(len(conflicts))
        again = self._reconcile(draft, conflicts, deleted_at, outcome.errors)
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

    def _unexpired(self, keys: list[str], entries: list[Entry[State]]) -> list[State | None]:
        past = clock.surely_past()
        states = [entry.state if entry.expires_at > past else None for entry in entries]
        if not all(states):
            for row, state in enumerate(states):
                if state is None:
                    entries[row].state = None
                    self._cache.drop(keys[row])
        return states

    def _refuse_past_the_limit(self, draft: Draft[State]) -> None:
        new = [row for row in draft.written if draft.entries[row].state is None]
        message = (
            f"the limit of {self._max_streams} {self._kind.name} streams is reached; "
            "delete some, or raise --max-streams"
        )
        room = max(self._max_streams - self.streams, 0)
        draft.refuse(new[room:], ApiError("too_many_streams", message))

    def _note_saved(
        self, draft: Draft[State], writes: Writes, conflicts: dict[int, bytes]
    ) -> list[int]:
        """The rows to keep. What is noted for one in conflict is thrown away with its entry."""
        entries = draft.entries
        for row, live in writes.live.items():
            if row not in conflicts:
                self.streams += live - (entries[row].state is not None)
                entries[row].mark = None
                self._cache.drop(draft.keys[row])  # saved, or deleted
        for row, due_at in writes.due_at.items():
            entries[row].due_at = due_at
        for row, mark in writes.marks.items():
            entries[row].mark = mark
        for row, event in writes.events:
            if row not in conflicts:
                self._metrics.events.labels(event.type).inc()
        if conflicts:
            return [row for row in draft.written if row not in conflicts]
        return draft.written

    def _note_unsaved(self, draft: Draft[State]) -> list[int]:
        """The rows to keep."""
        if draft.action.wakes:  # another replica may have woken them, and they will fall due again
            return []
        rows, events = [], draft.events()
        for row in draft.written:
            if draft.action.deletes:
                draft.refusals[row] = store_away("deleting")
            elif not self._cache.has_room_for_unsaved(draft.keys[row]):
                draft.refusals[row] = store_away("memory is full of unsaved streams, so another")
            else:
                self._cache.unsaved[draft.keys[row]] = events.get(row, [])[-_UNSAVED_EVENTS:]
                self.streams += draft.entries[row].state is None
                rows.append(row)
        return rows

    def _keep(
        self, draft: Draft[State], rows: list[int], token: bytes | None, expires_at: float
    ) -> None:
        keys, entries, states, cached = draft.keys, draft.entries, draft.states, self._cache.entries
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
        draft: Draft[State],
        conflicts: dict[int, bytes],
        deleted_at: dict[str, float],
        errors: dict[int, ApiError],
    ) -> list[int]:
        """The rows to work out again."""
        # A conflict may show that a stream which seemed new, and took up room, is not.
        again = {*conflicts, *draft.refusals}
        for row, record in conflicts.items():
            key, ours = draft.keys[row], draft.entries[row]
            try:
                draft.entries[row] = self.records.reconcile(
                    key, ours, record, deleted_at.get(key, 0)
                )
            except ApiError as error:
                errors[row] = error
                again.remove(row)
        return sorted(again)
