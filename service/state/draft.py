"""A round that has been computed and not yet committed, and what it asks of the store."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from service.errors import ApiError
from service.state import envelope
from service.state.cache import Entry
from service.state.kind import Applied, Event, Kind
from service.state.store import StoredEvent, Writes

_PUT_OFF_S = 2  # an update moves a stored deadline only when it is this near


class Action(NamedTuple):
    """What a round does to its streams."""

    compute: Callable[[list[Any], Any, float], Applied[Any, Any]]  # as `Kind.apply`
    renews: bool = False  # a state that it changes starts its time to live again
    deletes: bool = False
    wakes: bool = False


class Draft[State]:
    def __init__(
        self,
        action: Action,
        keys: list[str],
        entries: list[Entry[State]],
        applied: Applied[State, Any],
        unsaved: dict[str, list[Event]],
        now: float,
    ) -> None:
        self.action, self.keys, self.entries = action, keys, entries
        self._applied, self._unsaved, self._now = applied, unsaved, now
        self.states = applied.states
        self.refusals: dict[int, ApiError] = {}
        # A delete always leaves its tombstone: another replica may hold what the store lacks.
        self.written = [
            row
            for row, state in enumerate(self.states)
            if state is not entries[row].state or action.deletes or keys[row] in unsaved
        ]

    def refuse(self, rows: list[int], error: ApiError) -> None:
        self.refusals |= dict.fromkeys(rows, error)
        self.written = [row for row in self.written if row not in self.refusals]

    def events(self) -> dict[int, list[Event]]:
        """By row: those that have waited for the store, and then the new ones."""
        keys, unsaved = self.keys, self._unsaved
        waiting = [row for row in self.written if keys[row] in unsaved] if unsaved else ()
        events = {row: [*unsaved[keys[row]]] for row in waiting}
        for row, event in self._applied.events:
            if row not in self.refusals:
                dated = Event(event.type, event.data, event.time or self._now)
                events.setdefault(row, []).append(dated)
        return events

    def writes(self, kind: Kind[State, Any, Any], token: bytes, expires_at: float) -> Writes:
        """With an `expires_at` of 0, each state keeps its own."""
        keys, entries, written = self.keys, self.entries, self.written
        deletes, unsaved, version = self.action.deletes, self._unsaved, kind.format_version
        if deletes:
            records = [envelope.tombstone(token, expires_at)] * len(keys)
        elif expires_at and len(written) == len(keys):
            records = envelope.seal_all(token, version, expires_at, self.states)
        else:
            records = [b""] * len(keys)
            for row in written:
                until = expires_at or entries[row].expires_at
                records[row] = envelope.seal(token, version, until, self.states[row])
        live = {
            row: not deletes
            for row in written
            if entries[row].state is None or deletes or keys[row] in unsaved
        }
        writes = Writes(keys, [entry.token for entry in entries], records, live)
        if unsaved or self._applied.events:
            writes.events = [
                (row, StoredEvent(it.type, keys[row], it.time, msgspec.json.encode(it.data)))
                for row, events in self.events().items()
                for it in events
            ]
        if kind.deadline_rule:
            writes.due_at, writes.marks = self._deadlines_and_marks(live)
        return writes

    def _deadlines_and_marks(
        self, live: dict[int, bool]
    ) -> tuple[dict[int, float], dict[int, str]]:
        """The store's deadline may be early, and so most updates can leave it as it is."""
        entries, rows = self.entries, self.written
        due_at, marks = self._applied.due_at, self._applied.marks
        if self.action.deletes:
            return dict.fromkeys(rows, math.inf), dict.fromkeys(rows, "")
        if self.action.wakes:
            return dict(enumerate(due_at)), dict(enumerate(marks))
        if not due_at:  # a write-back, which leaves both to the next `wake`
            return dict.fromkeys(rows, self._now), {}
        soon = self._now + _PUT_OFF_S
        moved = {
            row: due_at[row]
            for row in rows
            if not soon <= entries[row].due_at <= due_at[row] or row in live
        }
        marked = {
            row: marks[row]
            for row in (rows if marks else ())
            if marks[row] != entries[row].mark or row in live
        }
        return moved, marked
