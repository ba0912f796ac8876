"""What every store must do."""

import asyncio
import math
import time

import pytest

from service.state.envelope import NO_TOKEN, seal, tombstone
from service.state.redis_store import record_keys
from service.state.store import CLAIM_S, Counts, EventQuery, Space, StoredEvent, Writes

A, B = b"a" * 16, b"b" * 16
SPACE = Space("thing", 60, ("red", "blue"))
LATER = time.time() + 3600
GONE = tombstone(B, LATER)


def record(token, expires_at=LATER):
    return seal(token, 1, expires_at, "state")


@pytest.fixture
def call(connect, run):
    """Call one of the store's methods on SPACE, or `events`' with that prefix."""
    store = connect(max_events=20)

    def called(method, *args, space=SPACE):
        if method.startswith("events."):
            return run(getattr(store.events, method.removeprefix("events."))(*args))
        return run(getattr(store, method)(space, *args))

    return called


@pytest.fixture
def commit(call):
    def committed(*rows, space=SPACE, **more):
        live = {at: row[2] != GONE for at, row in enumerate(rows) if row[2]}
        writes = Writes(*map(list, zip(*rows, strict=True)), live, **more)
        return call("commit", writes, space=space)

    return committed


def test_a_commit_needs_the_current_token(call, commit):
    assert commit(("k", A, record(B))) == {0: b""}
    assert commit(("k", NO_TOKEN, record(A))) == {}
    assert commit(("other", NO_TOKEN, record(A)), ("k", NO_TOKEN, record(B))) == {1: record(A)}
    assert commit(("k", A, record(B)), ("other", A, b"")) == {}
    assert commit(("k", A, b""), ("other", B, b"")) == {0: record(B), 1: record(A)}
    commit(("checked", NO_TOKEN, b""))
    commit(("elsewhere", NO_TOKEN, record(A)), space=Space("other", 60))
    assert [key for key, _ in call("page", "", 10)] == ["k", "other"]


def test_pages_and_counts_leave_out_tombstones(call, commit):
    keys = [f"{n:03}}}:{{" for n in range(50)]
    commit(*((key, NO_TOKEN, record(A)) for key in keys))
    commit((keys[1], A, GONE))
    assert call("page", "", 3) == [(keys[n], record(A)) for n in (0, 2, 3)]
    assert [key for key, _ in call("page", keys[46], 10)] == keys[47:]
    assert call("count").streams == 49
    assert commit((keys[1], NO_TOKEN, record(A))) == {0: GONE}
    commit((keys[1], B, record(A)))
    assert call("count").streams == 50


def test_a_page_is_whole_when_its_keys_share_a_hash_tag(call, commit):
    keys = sorted(key for key in map(str, range(2000)) if b"{0}" in record_keys("", [key])[0])
    commit(*((key, NO_TOKEN, record(A)) for key in [*keys, *"uvwxyz"]))
    assert [key for key, _ in call("page", "", 20)] == keys[:20]


def test_sweeps_clear_expired_keys_past_live_ones(call, commit):
    commit(*((f"a{n}", NO_TOKEN, record(A)) for n in range(1500)))
    brief, now = SPACE._replace(ttl_s=0.001), time.time()
    commit(*((f"b{n}", NO_TOKEN, record(A)) for n in range(50)), marks={0: "red"}, due_at={0: 5})
    rewritten = Writes([f"b{n}" for n in range(50)], [A] * 50, [record(B, now)] * 50)
    call("commit", rewritten, space=brief)
    asyncio.run(asyncio.sleep(0.01))
    for _ in range(3):
        call("expire", time.time())
    assert call("count") == Counts(1500, {"red": 0, "blue": 0})
    assert commit(("b0", NO_TOKEN, b"")) == {}
    assert call("claim_due", now, 100) == []


def test_tombstones_are_limited_and_the_latest_stay(call, commit):
    commit(("revived", NO_TOKEN, GONE))
    commit(("revived", B, record(A)))
    assert call("deleted_at", ["revived", "never"]) == pytest.approx([time.time(), 0], abs=60)
    keys = list(map(str, range(500)))
    commit(*((key, NO_TOKEN, GONE) for key in keys))
    commit(("latest", NO_TOKEN, GONE))
    call("limit_tombstones", 32)
    assert len(commit(*((key, NO_TOKEN, b"") for key in keys))) == 31
    assert commit(("latest", B, b""), ("revived", A, b"")) == {}


def test_a_row_in_conflict_sets_no_mark_or_deadline_and_logs_nothing(call, commit):
    events = [(row, StoredEvent("t", key, 1.5, b"{}")) for row, key in enumerate("abc")]
    rows = ("a", NO_TOKEN, record(A)), ("b", A, record(B)), ("c", NO_TOKEN, record(A))
    commit(*rows, marks=dict.fromkeys(range(3), "red"), due_at={0: 10, 1: 10, 2: 99}, events=events)
    assert call("page", "a", 10, "red") == [("c", record(A))]
    assert call("claim_due", 20, 100) == ["a"]
    assert call("claim_due", 20, 100) == []
    assert call("claim_due", 20 + CLAIM_S, 100) == ["a"]
    found = call("events.find", EventQuery(0, call("events.last_id"), 10))
    assert sorted(event for _, event in found) == [events[0][1], events[2][1]]

    commit(("a", A, b""), ("c", A, b""), marks={0: "blue", 1: ""}, due_at={0: math.inf})
    assert call("count").marked == {"red": 0, "blue": 1}
    assert call("claim_due", 1000, 100) == ["c"]


def test_the_log_holds_each_event_once_and_only_the_latest(call, commit):
    events = [StoredEvent(f"type{n % 2}", f"cell {n % 3}", n + 0.25, b"{\n}") for n in range(30)]
    for event in events:
        for _ in range(2):
            commit((event.subject, NO_TOKEN, b""), marks={0: ""}, events=[(0, event)])
        end = call("events.last_id")
    ids, found = zip(*call("events.find", EventQuery(0, end, 100)), strict=True)
    assert (list(found), ids[-1]) == (events[10:], end)
    assert list(ids) == sorted(set(ids))

    def find(*args, **filters):
        return [event for _, event in call("events.find", EventQuery(*args, **filters))]

    assert find(ids[0], ids[3], 100) == events[11:14]
    assert find(ids[0], ids[-2], 2, True) == [events[28], events[27]]
    assert find(ids[2], end, 100, subject="cell 0") == events[15::3]
    assert find(0, ids[-3], 2, True, type="type1") == [events[27], events[25]]
    assert find(0, end, 100, subject="cell") == []
    call("events.forget", ids[9])
    assert find(0, end, 100, type="type0") == events[20::2]
