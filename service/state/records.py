"""Opens a kind's stored records, and decides between one and the state in memory."""

import logging
import os
import struct
from typing import Any

from service.errors import ApiError
from service.state import clock, envelope
from service.state.cache import Cache, Entry
from service.state.envelope import NO_TOKEN
from service.state.kind import Kind
from service.state.metrics import KindMetrics

log = logging.getLogger(__name__)

_TOKEN = struct.Struct("<8sd")  # the writer, and when it wrote


class Records[State]:
    def __init__(
        self, kind: Kind[State, Any, Any], cache: Cache[State], metrics: KindMetrics
    ) -> None:
        self._kind, self._cache, self._metrics = kind, cache, metrics
        self.writer = os.urandom(8)
        self._last_stamp = 0.0

    def stamp(self) -> float:
        """The time, and always later than the last."""
        self._last_stamp = max(clock.now(), self._last_stamp + 1e-6)
        return self._last_stamp

    def token(self, stamp: float) -> bytes:
        return _TOKEN.pack(self.writer, stamp)

    def open(self, key: str, record: bytes) -> tuple[State | None, float]:
        """A state and its expiry, which is 0 unless the record is whole and has not expired."""
        if not record:
            return None, 0
        try:
            version, expires_at, payload = envelope.unseal(record)
            if version > self._kind.format_version:
                message = f"a newer release stored this {self._kind.name}; upgrade this replica"
                raise ApiError("newer_snapshot", message)
            if expires_at <= clock.surely_past():
                return None, 0
            return self._kind.decode(payload, version) if payload else None, expires_at
        except ValueError as error:
            self._metrics.damaged.inc()
            details = {"kind": self._kind.name, "id": key, "cause": str(error)}
            log.error("damaged snapshot ignored", extra=details)
            return None, 0

    def reconcile(
        self, key: str, ours: Entry[State], record: bytes, deleted_at: float
    ) -> Entry[State]:
        """The entry to go on from, when the store holds another record than `ours` expected.

        Memory wins over nothing, over its own past, and over a delete that came before it began.
        Otherwise the store wins, and what was unsaved is merged into it unless the stream has
        been deleted since that began. Raises ApiError.
        """
        cache, token = self._cache, envelope.token_of(record)
        events = cache.unsaved.get(key)
        cache.drop(key)
        stored, expires_at = self.open(key, record)
        written_at = expires_at - self._kind.expiry_s
        writer, stamp = _TOKEN.unpack(token)
        own_past = writer == self.writer and stamp >= ours.since
        deleted_before = stored is None and ours.token == NO_TOKEN and written_at < ours.since
        if ours.state is not None and (not expires_at or own_past or deleted_before):
            entry = Entry(ours.since, ours.state, ours.expires_at, token)
            cache.unsaved[key] = events or []
        else:
            entry = Entry(self.stamp(), stored, expires_at, token)
            merges = events is not None and deleted_at < ours.since
            if merges and stored is not None and ours.state is not None:
                entry.state = self._kind.merge(stored, ours.state)
                # Whoever wrote the record has logged its own account up to then.
                later = [event for event in events or () if event.time > written_at]
                later = self._kind.events_after_merge(stored, entry.state, later)
                if later or entry.state is not stored:
                    entry.expires_at = max(expires_at, ours.expires_at)
                    cache.unsaved[key] = later
            if events is not None:
                merged = entry.state is not stored
                (self._metrics.merged if merged else self._metrics.superseded).inc()
        if entry.state is not None:
            cache.entries[key] = entry
        return entry
