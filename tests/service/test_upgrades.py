"""What a release stored must open in every later one. Add fixtures here; never change one."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from harness.cells import assert_same_forecast, post, redis_key, update
from harness.processes import Service, wait_until
from service.state.envelope import seal
from service.state.redis_store import record_keys

FIXTURES = Path(__file__).parents[1] / "fixtures"
OLD_MODEL = FIXTURES / "model-format-1"
# By id: a cell's record, its last update, and what was answered then and for the next one.
CELLS = {
    name: json.loads((FIXTURES / f"{name}.json").read_text())
    for name in ("cell-format-1", "cell-format-2")
}
RECORDS = [
    *json.loads((FIXTURES / "records-0.2.0.json").read_text()),
    *({"space": "cell", "key": name, "live": 1, **cell} for name, cell in CELLS.items()),
]


def fill(store, request):
    """Put the records where, and as, the releases put them."""
    rows = [(it["space"], it["key"], it["live"], bytes.fromhex(it["record_hex"])) for it in RECORDS]
    if "redis_url" in store:
        client = request.getfixturevalue("redis").client
        assert redis_key("a") == b"slotcast:cell:{3}:a"
        for space, key, live, record in rows:
            [name] = record_keys(space, [key])
            client.set(name, record)
            if live:
                client.zadd(name[: name.index(b"}") + 1], {key: 0})
    else:
        with closing(sqlite3.connect(store["state_dir"] / "state.sqlite3")) as db, db:
            db.executescript((FIXTURES / "sqlite-format-1.sql").read_text())
            db.executemany("INSERT INTO records VALUES (?, ?, ?, 1e10, ?)", rows)
    return store


def test_an_old_store_opens_whole(start, store, request):
    service = start(Service(**fill(store, request), model_dir=OLD_MODEL))
    # The releases stored no deadlines, and the cells' silence is noticed all the same.
    wait_until(lambda: len(service.get("/events?type=cell.silent").json()["events"]) == 2)
    listed = {cell["cell_id"]: cell for cell in service.get("/cells").json()["cells"]}
    assert listed.keys() == CELLS.keys()
    for name, stored in CELLS.items():
        for field in ("next_slot", "gap_slots", "updated_at", "model"):
            assert listed[name][field] == stored["read"][field]
        assert stored["read"]["advice"].items() <= listed[name]["advice"].items()
        read = service.get(f"/cells/{name}").json()
        assert_same_forecast(read | {"status": "ready"}, stored["read"])
        retry = post(service, name, stored["last_update"])
        assert retry["replayed"]
        assert_same_forecast(retry, stored["read"])
        assert_same_forecast(post(service, name, stored["next_update"]), stored["next_answer"])
    assert post(service, "deleted", update(0, 100))["durable"]

    seen = {
        "cell_id": "site",
        "ue_id": "meter",
        "ta_index": 12,
        "rsrp_dbm": -94,
        "time": 1.7e9 + 240,
    }
    receipt = service.post("/ta/observe", json=seen).json()
    assert (receipt["repeated"], receipt["history_kept"], receipt["cell_observations"]) == (
        True,
        5,
        5,
    )
    device = service.get("/devices/sensor").json()
    assert (round(device["mean_gap_s"]), device["sf"], device["overdue"]) == (600, 9, True)


def test_new_weights_warm_a_cell_again_and_a_newer_format_is_left_alone(start, redis, request):
    service = start(Service(**fill({"redis_url": redis.url}, request)))
    for name, stored in CELLS.items():
        retry = post(service, name, stored["last_update"])
        assert (retry["replayed"], retry["status"], retry["next_slot"]) == (True, "warming", 2138)
        assert service.post(f"/cells/{name}/slots", json=update(0, 100)).status_code == 409
        answer = post(service, name, stored["next_update"])
        assert (answer["gap_slots"], answer["status"]) == (0, "warming")
        assert_same_forecast(answer, post(service, f"fresh {name}", stored["next_update"]))
        assert 300 < redis.client.strlen(redis_key(name)) <= 700

    record = seal(b"t" * 16, 99, 1e10, b"from a later release")
    redis.client.set(redis_key("a"), record)
    reset = service.post("/cells/a/slots", json=update(0, 100, reset=True))
    for response in (reset, service.get("/cells/a"), service.delete("/cells/a")):
        assert (response.status_code, response.json()["error"]["code"]) == (503, "newer_snapshot")
    assert redis.client.get(redis_key("a")) == record
