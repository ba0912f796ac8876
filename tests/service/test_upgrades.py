"""What a release stored must open in every later one. Add fixtures here; never change one."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness.cells import assert_same_forecast, post, redis_key, update
from harness.processes import Service
from service.state.envelope import seal

FIXTURES = Path(__file__).parents[1] / "fixtures"
OLD_MODEL = FIXTURES / "model-format-1"


@pytest.fixture(params=[1, 2], ids="format {}".format)
def stored(request):
    """A cell's record, its last update, and what was answered then and for the next one."""
    return json.loads((FIXTURES / f"cell-format-{request.param}.json").read_text())


@pytest.fixture
def old_store(store, stored, request):
    """A store that holds cell "a" where, and as, a release put it."""
    record = bytes.fromhex(stored["record_hex"])
    if "redis_url" in store:
        client = request.getfixturevalue("redis").client
        client.set("slotcast:cell:{3}:a", record)
        client.zadd("slotcast:cell:{3}", {"a": 0})
    else:
        with closing(sqlite3.connect(store["state_dir"] / "state.sqlite3")) as db, db:
            db.executescript((FIXTURES / "sqlite-format-1.sql").read_text())
            db.execute("INSERT INTO records VALUES ('cell', 'a', 1, 1e10, ?)", (record,))
    return store


def test_every_format_opens_whole(start, old_store, stored):
    service = start(Service(**old_store, model_dir=OLD_MODEL))
    [listed] = service.get("/cells").json()["cells"]
    for field in ("next_slot", "gap_slots", "updated_at", "model", "advice"):
        assert listed[field] == stored["read"][field]
    assert_same_forecast(service.get("/cells/a").json() | {"status": "ready"}, stored["read"])
    recent = service.get("/live/cell?cell_id=a").json()["recent"]
    assert recent == {name: stored["last_update"][name] for name in ("succeeded", "collided")}
    retry = post(service, "a", stored["last_update"])
    assert retry["replayed"]
    assert_same_forecast(retry, stored["read"])
    assert_same_forecast(post(service, "a", stored["next_update"]), stored["next_answer"])


def test_under_new_weights_a_cell_keeps_its_position_and_warms_again(start, old_store, stored):
    service = start(Service(**old_store))
    retry = post(service, "a", stored["last_update"])
    assert (retry["replayed"], retry["status"], retry["next_slot"]) == (True, "warming", 2138)
    assert service.post("/cells/a/slots", json=update(0, 100)).status_code == 409
    answer = post(service, "a", stored["next_update"])
    assert (answer["gap_slots"], answer["status"]) == (0, "warming")
    assert_same_forecast(answer, post(service, "fresh", stored["next_update"]))


def test_a_newer_format_is_never_overwritten(start, redis):
    record = seal(b"t" * 16, 99, 1e10, b"from a later release")
    redis.client.set(redis_key("a"), record)
    service = start(Service(redis_url=redis.url))
    reset = service.post("/cells/a/slots", json=update(0, 100, reset=True))
    for response in (reset, service.get("/cells/a"), service.delete("/cells/a")):
        assert (response.status_code, response.json()["error"]["code"]) == (503, "newer_snapshot")
    assert redis.client.get(redis_key("a")) == record


def test_a_snapshot_is_under_2_kb(start, redis):
    service = start(Service(redis_url=redis.url))
    post(service, "a", update(0, 6013, coverage=0.9, barring={"pass_probability": 0.5}))
    assert 1000 < redis.client.strlen(redis_key("a")) < 2000
