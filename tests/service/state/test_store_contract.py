"""What every store must do."""

import asyncio

import pytest

from service.state.envelope import seal
from service.state.redis_store import RedisStore, record_keys
from service.state.sqlite_store import SqliteStore

A, B = b"a" * 16, b"b" * 16


def record(token, state="state"):
    return seal(token, 1, 0, state)


@pytest.fixture(params=["sqlite", "redis", "cluster"])
def call(request, tmp_path):
    """Call one of a fresh store's methods, in a space of the test's own."""
    if request.param == "sqlite":
        store = SqliteStore(tmp_path, 20)
    else:
        store = RedisStore(request.getfixturevalue(request.param).url, 20)
    with asyncio.Runner() as runner:
        runner.run(store.probe())
        yield lambda method, *args, space="": runner.run(
            getattr(store, method)(tmp_path.name + space, *args)
        )
        runner.run(store.close())


def test_a_commit_needs_the_current_token(call):
    assert call("commit", [("k", A, record(B))], 60) == {0: b""}
    assert call("commit", [("k", b"", record(A))], 60) == {}
    writes = [("other", b"", record(A)), ("k", b"", record(B))]
    assert call("commit", writes, 60) == {1: record(A)}
    assert call("commit", [("k", A, record(B)), ("other", A, b"")], 60) == {}
    assert call("commit", [("k", A, b""), ("other", B, b"")], 60) == {0: record(B), 1: record(A)}


def test_a_check_writes_nothing_and_spaces_are_apart(call):
    assert call("commit", [("k", b"", b"")], 60) == {}
    call("commit", [("k", b"", record(A))], 60, space="2")
    assert call("page", "", 10) == []


def test_pages_and_counts_leave_out_tombstones(call):
    keys = [f"{n:03}}}:{{" for n in range(50)]
    call("commit", [(key, b"", record(A)) for key in keys], 60)
    call("commit", [(keys[1], A, record(B, None))], 60)
    assert call("page", "", 3) == [(keys[n], record(A)) for n in (0, 2, 3)]
    assert [key for key, _ in call("page", keys[46], 10)] == keys[47:]
    assert call("sweep") == 49
    assert call("commit", [(keys[1], b"", record(A))], 60) == {0: record(B, None)}
    call("commit", [(keys[1], B, record(A))], 60)
    assert call("sweep") == 50


def test_a_page_is_whole_when_its_keys_share_a_hash_tag(call):
    keys = sorted(key for key in map(str, range(2000)) if b"{0}" in record_keys("", [key])[0])
    call("commit", [(key, b"", record(A)) for key in [*keys, *"uvwxyz"]], 60)
    assert [key for key, _ in call("page", "", 20)] == keys[:20]


def test_sweeps_clear_expired_keys_past_live_ones(call):
    call("commit", [(f"a{n}", b"", record(A)) for n in range(1500)], 60)
    call("commit", [(f"b{n}", b"", record(A)) for n in range(100)], 0.001)
    asyncio.run(asyncio.sleep(0.01))
    assert [call("sweep") for _ in range(3)][-1] == 1500
    assert call("commit", [("b0", b"", b"")], 60) == {}
