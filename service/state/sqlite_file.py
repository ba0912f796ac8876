"""One SQLite file in WAL mode, which several replicas may share.

Calls run on the event loop: a commit is an append to the log, cheaper than a thread switch.
Waiting for another process's lock, and mending the file, do not.
"""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from service.state.store import StoreAwayError, StoreSetupError

T = TypeVar("T")

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS records (
    space TEXT NOT NULL, key TEXT NOT NULL, live INTEGER NOT NULL, expires_at REAL NOT NULL,
    record BLOB NOT NULL, UNIQUE (space, key)
);
CREATE INDEX IF NOT EXISTS live_keys ON records (space, key) WHERE live;
CREATE TABLE IF NOT EXISTS deletes (
    space TEXT, key TEXT, deleted_at REAL NOT NULL, PRIMARY KEY (space, key)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_deleted_at ON deletes (space, deleted_at);
CREATE TABLE IF NOT EXISTS deadlines (
    space TEXT, key TEXT, due_at REAL NOT NULL, PRIMARY KEY (space, key)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_due_at ON deadlines (space, due_at);
CREATE TABLE IF NOT EXISTS marks (
    space TEXT, key TEXT, mark TEXT NOT NULL, PRIMARY KEY (space, key)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_mark ON marks (space, mark, key);
CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY, type TEXT NOT NULL, subject TEXT NOT NULL, time REAL NOT NULL,
    data BLOB NOT NULL, UNIQUE (time, subject, type)
);
CREATE INDEX IF NOT EXISTS by_subject ON events (subject);
CREATE INDEX IF NOT EXISTS by_type ON events (type);
CREATE TABLE IF NOT EXISTS counts (space TEXT, name TEXT, n INTEGER, PRIMARY KEY (space, name));
CREATE TABLE IF NOT EXISTS probe (id INTEGER PRIMARY KEY, noise BLOB);
"""
# `counts` spares a scan: each table's rows for which a condition holds, by space and name.
_COUNTED = {
    "records": ("{0}.space, 'streams'", "{0}.live"),
    "deletes": ("{0}.space, 'deletes'", "true"),
    "marks": ("{0}.space, {0}.mark", "true"),
    "events": ("'', 'events'", "true"),
}
_LOCK_POLL_S = 0.001
_OPEN_TIMEOUT_S = 30
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _counting() -> str:
    """Count afresh, as an older release may have written since, and then keep count."""
    script = "BEGIN IMMEDIATE; DELETE FROM counts;"
    for table, (group, condition) in _COUNTED.items():
        script += f"""INSERT INTO counts SELECT {group}, count(*) FROM {table}
            WHERE {condition} GROUP BY 1, 2;""".format(table)
        for change, row, step in (("INSERT", "new", 1), ("DELETE", "old", -1)):
            script += f"""
                CREATE TEMP TRIGGER {table}_{change} AFTER {change} ON {table} WHEN {condition}
                BEGIN INSERT INTO counts VALUES ({group}, {step})
                ON CONFLICT (space, name) DO UPDATE SET n = n + {step}; END;""".format(row)
    return script + "COMMIT;"


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class SqliteFile:
    def __init__(self, folder: Path, timeout_s: float) -> None:
        self.path, self._timeout_s = folder / "state.sqlite3", timeout_s
        self.repairs = 0
        self._db: sqlite3.Connection | None = None

    async def run(self, work: Callable[[sqlite3.Connection], T], writes: bool = True) -> T:
        """Do `work` in a transaction."""
        give_up_at = time.monotonic() + self._timeout_s
        while db := self._db:
            try:
                with db:
                    db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                    return work(db)
            except sqlite3.Error as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                    raise StoreAwayError(str(error)) from error
            await asyncio.sleep(_LOCK_POLL_S)
        raise StoreAwayError("the file is not open")

    async def probe(self) -> None:
        self._db = self._db or await asyncio.to_thread(self._open)
        await self.run(
            lambda db: db.execute("REPLACE INTO probe VALUES (1, ?)", [os.urandom(8192)])
        )

    def _open(self) -> sqlite3.Connection:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            db = sqlite3.connect(
                self.path, _OPEN_TIMEOUT_S, isolation_level=None, check_same_thread=False
            )
            db.executescript(SCHEMA + _counting())
            db.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 16777216;"
                "PRAGMA busy_timeout = 0"
            )
        except (OSError, sqlite3.Error) as error:
            raise StoreSetupError(f"cannot write to {self.path} (--state-dir): {error}") from error
        return db

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None
