"""One SQLite file in WAL mode, which several replicas may share.

Calls run on the event loop: a commit is an append to the log, cheaper than a thread switch.
Waiting for another process's lock, and opening or repairing the file, do not.
"""

import asyncio
import fcntl
import os
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

from service.state.sqlite_repair import repair
from service.state.sqlite_schema import SCHEMA, counting
from service.state.store import StoreAwayError, StoreSetupError

_LOCK_POLL_S = 0.001
_OPENING_S = 3  # calls wait this long for a repair, and after that it is an outage
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_PASSING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
# Some builds of SQLite leave deleted rows in free pages, from which a repair would bring them back.
_SERVING = """PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 16777216;
    PRAGMA secure_delete = ON; PRAGMA busy_timeout = 0"""


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class SqliteFile:
    def __init__(self, folder: Path, timeout_s: float) -> None:
        self.path, self._timeout_s = folder / "state.sqlite3", timeout_s
        self.repairs = 0
        self._db: sqlite3.Connection | None = None
        self._opening: asyncio.Task[sqlite3.Connection] | None = None
        self._inode = 0  # of the file that was opened
        self._damaged = False

    async def run[T](self, work: Callable[[sqlite3.Connection], T], writes: bool = True) -> T:
        """Do `work` in a transaction."""
        give_up_at, reopened = time.monotonic() + self._timeout_s, False
        while True:
            db = self._db or await self._connected(_OPENING_S)
            try:
                with db:
                    db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                    if self._inode_now() == self._inode:  # or another replica has repaired it
                        return work(db)
            except sqlite3.Error as error:
                if _code(error) == sqlite3.SQLITE_BUSY and time.monotonic() < give_up_at:
                    await asyncio.sleep(_LOCK_POLL_S)
                    continue
                if _code(error) not in _DAMAGED:
                    raise StoreAwayError(str(error)) from error
                self._damaged = True
            self.close()
            if reopened:
                raise StoreAwayError("the file was damaged or replaced again")
            reopened = True

    async def probe(self) -> None:
        if not self._db:
            await self._connected(None)
        noise = [os.urandom(8192)]
        await self.run(lambda db: db.execute("REPLACE INTO probe VALUES (1, ?)", noise))

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _inode_now(self) -> int:
        try:
            return self.path.stat().st_ino
        except OSError:
            return 0

    async def _connected(self, timeout_s: float | None) -> sqlite3.Connection:
        opening = self._opening = self._opening or asyncio.create_task(self._open())
        await asyncio.wait([opening], timeout=timeout_s)
        if not opening.done():
            raise StoreAwayError("the file is being repaired")
        return opening.result()

    async def _open(self) -> sqlite3.Connection:
        try:
            self._db = await asyncio.to_thread(self._open_whole)
            return self._db
        except (OSError, sqlite3.Error) as error:
            kind = StoreAwayError if _code(error) in _PASSING else StoreSetupError
            raise kind(f"cannot write to {self.path} (--state-dir): {error}") from error
        finally:
            self._opening = None

    def _open_whole(self) -> sqlite3.Connection:
        """One replica at a time opens the file, and repairs it if that has not been done."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if not (self._damaged and self._inode_now() == self._inode):
                try:
                    return self._connect()
                except sqlite3.Error as error:
                    if _code(error) not in _DAMAGED:
                        raise
            repair(self.path)
            self.repairs += 1
            return self._connect()
        finally:
            os.close(folder)

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(
            self.path, timeout=_OPENING_S, isolation_level=None, check_same_thread=False
        )
        try:
            db.executescript(SCHEMA + counting() + _SERVING)
        except sqlite3.Error:
            db.close()
            raise
        self._inode, self._damaged = self._inode_now(), False
        return db
