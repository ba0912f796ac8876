"""Replaces a damaged SQLite file with one that holds all that can still be read of it."""

import logging
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from service.state.sqlite_pages import table_rows
from service.state.sqlite_schema import SCHEMA

log = logging.getLogger(__name__)

_KEEP_LATEST = """INSERT INTO records VALUES (?, ?, ?, ?, ?) ON CONFLICT (space, key) DO UPDATE
    SET (live, expires_at, record) = (excluded.live, excluded.expires_at, excluded.record)
    WHERE excluded.expires_at > expires_at"""
# Waking a stream gives it its deadline and its mark again.
_ALL_DUE = "INSERT INTO deadlines SELECT space, key, 0 FROM records WHERE live"


def repair(path: Path) -> None:
    """The damaged file stays beside the new one."""
    rebuilt = path.with_name("rebuilding.sqlite3")
    for left_over in path.parent.glob(f"{rebuilt.name}*"):
        left_over.unlink()
    with closing(sqlite3.connect(path, isolation_level=None)) as damaged:
        with suppress(sqlite3.Error):  # keeps other replicas from writing to it meanwhile
            damaged.execute("BEGIN IMMEDIATE")
        _copy_rows(path, rebuilt)
        aside = path.with_name(f"damaged-{datetime.now(UTC):%Y%m%dT%H%M%S%f}.sqlite3")
        for suffix in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                Path(f"{path}{suffix}").rename(f"{aside}{suffix}")
        rebuilt.rename(path)
    log.error("damaged store rebuilt", extra={"store": str(path), "kept_as": str(aside)})


def _copy_rows(damaged: Path, rebuilt: Path) -> None:
    with closing(sqlite3.connect(rebuilt)) as db, db:
        db.executescript(SCHEMA)
        for row_id, values in table_rows(damaged):
            match values:
                case [str(), str(), 0 | 1, int() | float(), bytes()]:
                    db.execute(_KEEP_LATEST, values)
                case [None, str(), str(), int() | float(), bytes(data)]:
                    with suppress(ValueError):
                        msgspec.json.decode(data)
                        event = row_id, *values[1:]
                        db.execute("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?)", event)
        db.execute(_ALL_DUE)
