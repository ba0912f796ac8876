"""The states that a replica holds in memory, and what it knows of their stored copies."""

import os
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Generic, TypeVar

State = TypeVar("State")

LINEAGE_BYTES = 8


@dataclass(slots=True)
class Entry(Generic[State]):
    """A write's token is the entry's random lineage, then a counter.

    So a stored token with this lineage is one of this entry's own past states, even if the
    write's acknowledgement was lost, and is safe to overwrite.
    """

    state: State | None = None
    expires_at: float = 0
    stored_token: bytes = b""
    unsaved: bool = False
    lineage: bytes = field(default_factory=lambda: os.urandom(LINEAGE_BYTES))


class Cache(Generic[State]):
    """Evicts the entry least recently written, and never one that the store lacks."""

    def __init__(self, capacity: int) -> None:
        self.entries: OrderedDict[str, Entry[State]] = OrderedDict()
        self.unsaved_keys: set[str] = set()
        self._capacity = capacity

    def has_room_for_unsaved(self, key: str) -> bool:
        return key in self.unsaved_keys or len(self.unsaved_keys) < self._capacity

    def put(self, key: str, entry: Entry[State], written: bool) -> None:
        if entry.state is None:
            self.drop(key)
            return
        self.entries[key] = entry
        if written:
            self.entries.move_to_end(key)
        if entry.unsaved:
            self.unsaved_keys.add(key)
        elif self.unsaved_keys:
            self.unsaved_keys.discard(key)

    def drop(self, key: str) -> None:
        self.entries.pop(key, None)
        self.unsaved_keys.discard(key)

    def trim(self) -> None:
        while len(self.entries) > max(self._capacity, len(self.unsaved_keys)):
            key, entry = self.entries.popitem(last=False)
            if key in self.unsaved_keys:
                self.entries[key] = entry

    def keys(self) -> list[str]:
        """In no order, which is ten times as fast as in theirs."""
        return list(dict.keys(self.entries))

    def written_here(self, keys: list[str], now: float) -> dict[str, State]:
        """Those streams that this replica wrote last, so that each is counted by one replica."""
        return {
            key: entry.state
            for key, entry in zip(keys, map(self.entries.get, keys), strict=True)
            if entry
            and entry.state is not None
            and entry.expires_at > now
            and (entry.unsaved or entry.stored_token.startswith(entry.lineage))
        }
