"""The default store: one SQLite file in WAL mode.

Calls run on the event loop: a commit is an append to the log, cheaper than a thread switch.
"""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from service.state.envelope import HEADER_BYTES, TOKEN_BYTES
from service.state.store import SWEEP_KEYS, StoreAwayError, StoreSetupError, Write

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 16777216;
CREATE TABLE IF NOT EXISTS records (
    space TEXT NOT NULL, key TEXT NOT NULL, live INTEGER NOT NULL, expires_at REAL NOT NULL,
    record BLOB NOT NULL, UNIQUE (space, key)
);
CREATE INDEX IF NOT EXISTS live_keys ON records (space, key) WHERE live;
CREATE TABLE IF NOT EXISTS probe (id INTEGER PRIMARY KEY, noise BLOB);
"""
_READ = "SELECT CAST(record AS BLOB) FROM records WHERE space = ? AND key = ?"
# The usual write, which leaves the indexes untouched.
_REWRITE = f"""UPDATE records SET expires_at = ?, record = ?
    WHERE space = ? AND key = ? AND live = ? AND substr(record, 1, {TOKEN_BYTES}) = ?"""
_REPLACE = "REPLACE INTO records (expires_at, record, space, key, live) VALUES (?, ?, ?, ?, ?)"
_PAGE = """SELECT key, CAST(record AS BLOB) FROM records
    WHERE space = ? AND key > ? AND live ORDER BY key LIMIT ?"""
_EXPIRIES = "SELECT key, expires_at FROM records WHERE space = ? AND key > ? ORDER BY key LIMIT ?"


class SqliteStore:
    def __init__(self, folder: Path, timeout_s: float) -> None:
        self.location = str(folder / "state.sqlite3")
        self._swept_to: dict[str, str] = {}
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(self.location, isolation_level=None)
            self._db.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise StoreSetupError(f"cannot open {self.location} (--state-dir): {error}") from error
        self._db.execute(f"PRAGMA busy_timeout = {round(timeout_s * 1000)}")

    @contextmanager
    def _transaction(self, mode: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        try:
            with self._db as db:
                db.execute(f"BEGIN {mode}")
                yield db
        except sqlite3.Error as error:
            raise StoreAwayError(str(error)) from error

    async def commit(self, space: str, writes: Sequence[Write], ttl_s: float) -> dict[int, bytes]:
        conflicts = {}
        expires_at = time.time() + ttl_s
        with self._transaction() as db:
            for position, (key, expected, record) in enumerate(writes):
                row = expires_at, record, space, key, len(record) > HEADER_BYTES
                if record and expected and db.execute(_REWRITE, (*row, expected)).rowcount:
                    continue
                [current] = db.execute(_READ, (space, key)).fetchone() or [b""]
                if current[:TOKEN_BYTES] != expected:
                    conflicts[position] = current
                elif record:
                    db.execute(_REPLACE, row)
        return conflicts

    async def page(self, space: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        with self._transaction("DEFERRED") as db:
            return db.execute(_PAGE, (space, after, limit)).fetchall()

    async def sweep(self, space: str) -> int:
        now = time.time()
        with self._transaction() as db:
            rows = db.execute(
                _EXPIRIES, (space, self._swept_to.get(space, ""), SWEEP_KEYS)
            ).fetchall()
            self._swept_to[space] = rows[-1][0] if len(rows) == SWEEP_KEYS else ""
            expired = [(space, key) for key, expires_at in rows if expires_at < now]
            db.executemany("DELETE FROM records WHERE space = ? AND key = ?", expired)
            count = db.execute("SELECT count(*) FROM records WHERE space = ? AND live", (space,))
            return int(count.fetchone()[0])

    async def probe(self) -> None:
        with self._transaction() as db:
            db.execute("REPLACE INTO probe VALUES (1, ?)", (os.urandom(8192),))

    async def close(self) -> None:
        self._db.close()
