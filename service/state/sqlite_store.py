"""The default store: records and the event log in one SQLite file."""

import math
from pathlib import Path
from sqlite3 import Connection

from service.state import clock
from service.state.envelope import HEADER_BYTES, TOKEN_BYTES, token_of
from service.state.sqlite_file import SqliteFile
from service.state.store import (
    CLAIM_S,
    SWEEP_KEYS,
    Counts,
    EventQuery,
    Space,
    StoredEvent,
    Writes,
)

_KEY = "space = ? AND key = ?"
_READ = f"SELECT CAST(record AS BLOB) FROM records WHERE {_KEY}"
# The usual write, which leaves the indexes untouched.
_REWRITE = f"""UPDATE records SET expires_at = ?, record = ?
    WHERE {_KEY} AND live = ? AND substr(record, 1, {TOKEN_BYTES}) = ?"""
_INSERT = "INSERT INTO records (expires_at, record, space, key, live) VALUES (?, ?, ?, ?, ?)"
_PAGE = """SELECT key, CAST(record AS BLOB) FROM records
    WHERE space = ? AND key > ? AND live ORDER BY key LIMIT ?"""
_MARKED_PAGE = """SELECT marks.key, CAST(record AS BLOB)
    FROM marks INDEXED BY by_mark CROSS JOIN records USING (space, key)
    WHERE marks.space = ? AND marks.key > ? AND mark = ? ORDER BY marks.key LIMIT ?"""
_DUE = "SELECT key FROM deadlines WHERE space = ? AND due_at <= ? ORDER BY due_at LIMIT ?"
_SET_DUE = "REPLACE INTO deadlines VALUES (?, ?, ?)"
_EXPIRIES = "SELECT key, expires_at FROM records WHERE space = ? AND key > ? ORDER BY key LIMIT ?"
_OLDEST_DELETES = "SELECT space, key FROM deletes WHERE space = ? ORDER BY deleted_at LIMIT ?"
_APPEND = """INSERT INTO events SELECT max(?, ifnull(max(id), 0) + 1), ?, ?, ?, ? FROM events
    WHERE true ON CONFLICT DO NOTHING"""
_DROP_EVENTS = """DELETE FROM events WHERE id IN
    (SELECT id FROM events WHERE id <= ? ORDER BY id LIMIT ?)"""


def _counted(db: Connection, space: str) -> dict[str, int]:
    return dict(db.execute("SELECT name, n FROM counts WHERE space = ?", [space]))


class SqliteEvents:
    def __init__(self, file: SqliteFile, max_events: int) -> None:
        self._file, self._max_events = file, max_events

    def append(self, db: Connection, events: list[StoredEvent]) -> None:
        now_us = round(clock.now() * 1e6)
        db.executemany(_APPEND, [(now_us, *event) for event in events])
        if (excess := _counted(db, "")["events"] - self._max_events) > 0:
            db.execute(_DROP_EVENTS, (math.inf, excess))

    async def last_id(self) -> int:
        last = "SELECT ifnull(max(id), 0) FROM events"
        return await self._file.run(lambda db: int(db.execute(last).fetchone()[0]), writes=False)

    async def find(self, query: EventQuery) -> list[tuple[int, StoredEvent]]:
        label = "subject = :subject" if query.subject else "type = :type" if query.type else "true"
        select = f"""SELECT * FROM events WHERE {label} AND id > :after AND id <= :until
            ORDER BY id {"DESC" if query.newest_first else ""} LIMIT :limit"""
        rows = await self._file.run(
            lambda db: db.execute(select, query._asdict()).fetchall(), writes=False
        )
        return [(row[0], StoredEvent(*row[1:])) for row in rows]

    async def forget(self, until: int) -> None:
        await self._file.run(lambda db: db.execute(_DROP_EVENTS, (until, SWEEP_KEYS)))


class SqliteStore:
    def __init__(self, folder: Path, timeout_s: float, max_events: int) -> None:
        self._file = SqliteFile(folder, timeout_s)
        self.location = str(self._file.path)
        self.events = SqliteEvents(self._file, max_events)
        self._swept_to: dict[str, str] = {}

    @property
    def repairs(self) -> int:
        return self._file.repairs

    async def commit(self, space: Space, writes: Writes) -> dict[int, bytes]:
        def work(db: Connection) -> dict[int, bytes]:
            conflicts = self._write_records(db, space, writes)
            deletes = {row: clock.now() for row, live in writes.live.items() if not live}
            for table, values, none in (
                ("deadlines", writes.due_at, math.inf),
                ("marks", writes.marks, ""),
                ("deletes", deletes, None),
            ):
                if values:
                    rows = [
                        (space.name, writes.keys[at], values[at])
                        for at in values.keys() - conflicts
                    ]
                    db.executemany(f"DELETE FROM {table} WHERE {_KEY}", [row[:2] for row in rows])
                    kept = [row for row in rows if row[2] != none]
                    db.executemany(f"INSERT INTO {table} VALUES (?, ?, ?)", kept)
            if events := [event for row, event in writes.events if row not in conflicts]:
                self.events.append(db, events)
            return conflicts

        changes = any(writes.records) or bool(writes.due_at or writes.marks)
        return await self._file.run(work, changes)

    @staticmethod
    def _write_records(db: Connection, space: Space, writes: Writes) -> dict[int, bytes]:
        expires_at = clock.now() + space.ttl_s
        rows = [
            (expires_at, record, space.name, key, len(record) > HEADER_BYTES, token)
            for key, token, record in zip(writes.keys, writes.tokens, writes.records, strict=True)
        ]
        if all(writes.records) and db.executemany(_REWRITE, rows).rowcount == len(rows):
            return {}
        conflicts = {}
        for row, (key, record) in enumerate(zip(writes.keys, writes.records, strict=True)):
            [current] = db.execute(_READ, (space.name, key)).fetchone() or [b""]
            if record and current == record:  # just rewritten
                continue
            if token_of(current) != writes.tokens[row]:
                conflicts[row] = current
            elif record and not db.execute(_REWRITE, rows[row]).rowcount:
                db.execute(f"DELETE FROM records WHERE {_KEY}", (space.name, key))
                db.execute(_INSERT, rows[row][:-1])
        return conflicts

    async def page(
        self, space: Space, after: str, limit: int, mark: str = ""
    ) -> list[tuple[str, bytes]]:
        select, values = (_MARKED_PAGE, (mark, limit)) if mark else (_PAGE, (limit,))
        return await self._file.run(
            lambda db: db.execute(select, (space.name, after, *values)).fetchall(), writes=False
        )

    async def count(self, space: Space) -> Counts:
        counted = await self._file.run(lambda db: _counted(db, space.name), writes=False)
        return Counts(
            counted.get("streams", 0), {mark: counted.get(mark, 0) for mark in space.marks}
        )

    async def claim_due(self, space: Space, now: float, limit: int) -> list[str]:
        def due(db: Connection) -> list[str]:
            return [key for [key] in db.execute(_DUE, (space.name, now, limit))]

        def claim(db: Connection) -> list[str]:
            keys = due(db)
            db.executemany(_SET_DUE, [(space.name, key, now + CLAIM_S) for key in keys])
            return keys

        return await self._file.run(due, writes=False) and await self._file.run(claim)

    async def expire(self, space: Space, now: float) -> None:
        def work(db: Connection) -> None:
            after = self._swept_to.get(space.name, "")
            rows = db.execute(_EXPIRIES, (space.name, after, SWEEP_KEYS)).fetchall()
            expired = [(space.name, key) for key, expires_at in rows if expires_at < now]
            for table in ("records", "deadlines", "marks", "deletes"):
                db.executemany(f"DELETE FROM {table} WHERE {_KEY}", expired)
            self._swept_to[space.name] = rows[-1][0] if len(rows) == SWEEP_KEYS else ""

        await self._file.run(work)

    async def deleted_at(self, space: Space, keys: list[str]) -> list[float]:
        select = f"SELECT total(deleted_at) FROM deletes WHERE {_KEY}"
        return await self._file.run(
            lambda db: [db.execute(select, (space.name, key)).fetchone()[0] for key in keys],
            writes=False,
        )

    async def limit_tombstones(self, space: Space, most: int) -> None:
        def work(db: Connection) -> None:
            excess = _counted(db, space.name).get("deletes", 0) - most
            limit = min(max(excess, 0), 16 * SWEEP_KEYS)
            oldest = db.execute(_OLDEST_DELETES, (space.name, limit)).fetchall()
            db.executemany(f"DELETE FROM records WHERE {_KEY} AND NOT live", oldest)
            db.executemany(f"DELETE FROM deletes WHERE {_KEY}", oldest)

        await self._file.run(work)

    async def probe(self) -> None:
        await self._file.probe()

    async def close(self) -> None:
        self._file.close()
