"""What can go wrong with the SQLite file."""

import asyncio
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from service.state.envelope import NO_TOKEN, seal
from service.state.sqlite_pages import PAGE_BYTES
from service.state.sqlite_store import SqliteStore
from service.state.store import (
    EventQuery,
    Space,
    StoreAwayError,
    StoredEvent,
    StoreSetupError,
    Writes,
)

SPACE = Space("cell", 3600)
A, B = b"a" * 16, b"b" * 16
KEYS = [f"cell-{n:03}" for n in range(300)]


def records(token):
    """Most as long as a cell's, and some that overflow their page."""
    rng = random.Random(0)
    return [seal(token, 1, 1e10, rng.randbytes(9000 if n % 50 == 7 else 650)) for n in range(300)]


@pytest.fixture
def opened(run, start):
    def open_store(folder, timeout_s=20):
        store = SqliteStore(folder, timeout_s, 1000)
        start(closing(store._file))
        run(store.probe())
        return store

    return open_store


@pytest.fixture
def filled(opened, run, tmp_path):
    store = opened(tmp_path / "filled")
    events = [(0, StoredEvent("cell.back", KEYS[0], 1.5, b"{}"))]
    run(store.commit(SPACE, Writes(KEYS, [NO_TOKEN] * 300, records(A), events=events)))
    run(store.close())
    return tmp_path / "filled"


def zero(folder, page):
    with (folder / "state.sqlite3").open("r+b") as file:
        os.pwrite(file.fileno(), bytes(PAGE_BYTES), (page - 1) * PAGE_BYTES)


def test_a_zeroed_page_costs_only_the_records_on_it(opened, run, filled, tmp_path):
    """Each table's and index's root, the header, and a sample of the rest."""
    with closing(sqlite3.connect(filled / "state.sqlite3")) as db:
        [[pages]] = db.execute("PRAGMA page_count")
    repairs = 0
    for page in (*range(1, 6), *range(6, pages + 1, 7)):
        folder = shutil.copytree(filled, tmp_path / str(page))
        zero(folder, page)
        store = opened(folder)
        lost = run(store.commit(SPACE, Writes(KEYS, [A] * 300, records(B))))
        assert len(lost) <= (0 if page <= 5 else 6), page
        again = Writes(
            [KEYS[row] for row in lost], [NO_TOKEN] * len(lost), [records(B)[row] for row in lost]
        )
        assert run(store.commit(SPACE, again)) == {}
        assert run(store.page(SPACE, "", 999)) == list(zip(KEYS, records(B), strict=True))
        assert run(store.count(SPACE)).streams == 300
        assert len(list(folder.glob("damaged-*.sqlite3"))) == store.repairs
        if page <= 5:
            assert len(run(store.events.find(EventQuery(0, 10**16, 9)))) == 1
        repairs += store.repairs
    assert repairs > 8


def test_a_repair_brings_back_nothing_that_was_deleted(opened, run, tmp_path):
    store = opened(tmp_path)
    events = [(0, StoredEvent("cell.back", KEYS[0], n, b"{}")) for n in range(900)]
    run(store.commit(SPACE, Writes(KEYS[:1], [NO_TOKEN], records(A)[:1], events=events)))
    run(store.events.forget(run(store.events.last_id()) - 1))
    run(store.close())
    zero(tmp_path, 1)
    run(opened(tmp_path).close())
    with closing(sqlite3.connect(tmp_path / "state.sqlite3")) as db:
        assert db.execute("SELECT time FROM events").fetchall() == [(899,)]


def test_a_repair_keeps_the_log_and_other_replicas_follow_it(opened, run, filled):
    first, second = opened(filled), opened(filled)
    run(first.commit(SPACE, Writes(KEYS[:1], [A], records(B)[:1])))  # only in the log so far
    zeroing = f"open('state.sqlite3', 'r+b').write(bytes({2 * PAGE_BYTES}))"
    # In a process of its own, since closing the file here would drop this process's locks.
    subprocess.run([sys.executable, "-Sc", zeroing], cwd=filled, check=True)
    assert len(run(second.page(SPACE, "", 999))) == 300
    assert run(first.commit(SPACE, Writes(KEYS[:2], [B, A], records(B)[:2]))) == {}
    assert run(second.commit(SPACE, Writes(KEYS[:2], [B, B], [b""] * 2))) == {}
    assert (first.repairs, second.repairs) == (0, 1)


def test_a_locked_file_holds_up_only_those_who_write(opened, run, filled):
    patient, hasty = opened(filled), opened(filled, timeout_s=0.01)
    writes = Writes(KEYS[:1], [A], records(B)[:1])

    async def scenario(holder):
        holder.execute("BEGIN IMMEDIATE")
        waiting = asyncio.create_task(patient.commit(SPACE, writes))
        with pytest.raises(StoreAwayError, match="locked"):
            await hasty.commit(SPACE, writes)
        assert (await patient.count(SPACE)).streams == 300
        assert not waiting.done()
        holder.rollback()
        assert await waiting == {}

    with closing(sqlite3.connect(filled / "state.sqlite3")) as holder:
        run(scenario(holder))


def test_counting_reads_no_records_and_sees_what_an_older_release_wrote(opened, run, filled):
    with closing(sqlite3.connect(filled / "state.sqlite3")) as db, db:
        db.execute("REPLACE INTO records VALUES ('cell', 'cell-000', 0, 1e10, x'00')")
    store, steps = opened(filled), []
    store._file._db.set_progress_handler(lambda: steps.append(1), 1)
    assert run(store.count(SPACE)).streams == 299
    assert len(steps) < 100


def test_a_read_only_file_stops_the_start(run, filled):
    with (filled / "state.sqlite3").open("r+b") as file:
        os.pwrite(file.fileno(), b"\3", 18)  # unlike its mode, this makes it read-only to root too
    with pytest.raises(StoreSetupError, match=r"--state-dir.*readonly"):
        run(SqliteStore(filled, 20, 1000).probe())
