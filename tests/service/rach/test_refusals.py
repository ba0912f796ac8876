import json
from datetime import UTC, datetime

import msgspec
import pytest

from harness.cells import post, post_msgpack

GOOD = {"start_slot": 3, "preambles": 54, "succeeded": [9, 11, 7], "collided": [1, 0, 2]}
JSON = {"content-type": "application/json"}
MSGPACK = {"content-type": "application/msgpack"}


def refusal(response):
    error = response.json()["error"]
    assert error["status"] == response.status_code
    return response.status_code, error["message"]


@pytest.mark.parametrize(
    ("change", "status", "named"),
    [
        ({"succeeded": [9, float("nan"), 7]}, 422, "succeeded[1]"),
        ({"succeeded": [9, float("inf"), 7]}, 422, "succeeded[1]"),
        ({"succeeded": [9, -1, 7]}, 422, "succeeded[1]"),
        ({"succeeded": [9, True, 7]}, 422, "succeeded[1]"),
        ({"succeeded": [9, "1", 7]}, 422, "succeeded[1]"),
        ({"succeeded": [9, 10**400, 7]}, 422, "succeeded[1]"),
        ({"succeeded": [9, 256, 7]}, 422, "succeeded[1]"),
        ({"succeeded": "abc"}, 422, "succeeded"),
        ({"collided": [1, 0.5, 2]}, 422, "collided[1]"),
        ({"collided": [1, 44, 2]}, 422, "collided[1] is above preambles"),
        ({"collided": [1, 250, 2]}, 422, "collided[1] is above preambles"),
        ({"collided": [1, 98, 2], "bin_slots": 2}, 422, "preambles x bin_slots"),
        ({"collided": [1]}, 422, "same length"),
        ({"collided": None}, 422, "collided"),
        ({"succeeded": [], "collided": []}, 422, "at least one"),
        ({"occupied": [1, 2, 3]}, 422, "occupied"),
        ({"preambles": 3}, 422, "preambles"),
        ({"preambles": 65}, 422, "preambles"),
        ({"start_slot": -1}, 422, "start_slot"),
        ({"start_slot": 2**64}, 422, "start_slot"),
        ({"start_slot": True}, 422, "start_slot"),
        ({"horizon_slots": 401}, 422, "horizon_slots"),
        ({"slot_ms": float("nan")}, 422, "slot_ms"),
        ({"slot_ms": 0.12}, 422, "slot_ms"),
        ({"slot_ms": 10_241}, 422, "slot_ms"),
        ({"slot_ms": 10_240, "bin_slots": 2001}, 413, "6,000 slots"),
        ({"grants": 0}, 422, "grants"),
        ({"detectable": "14"}, 422, "detectable"),
        ({"backoff": {"in_force_ms": -1}}, 422, "backoff.in_force_ms"),
        ({"backoff": {"max": 960}}, 422, "backoff.max: unknown field"),
        ({"barring": {}}, 422, "barring.pass_probability: this field is required"),
        ({"barring": [1]}, 422, "barring: should be an object"),
        ({"reset": 1}, 422, "reset"),
        ({"coverage": 1}, 422, "coverage"),
        ({"barring": {"pass_probability": 1.5}}, 422, "barring.pass_probability"),
        (dict.fromkeys(map(str, range(99))), 422, "0: unknown field"),
        ({"horizon": 5}, 422, "horizon: unknown field"),
        ({"succeeded": [0] * 60001, "collided": [0] * 60001}, 413, "60,000"),
        ({"bin_slots": 20001}, 413, "60,000"),
        ({"bin_slots": 10**15}, 413, "60,000"),
        ({"bin_slots": 10**30}, 422, "bin_slots"),
        ({"succeeded": [9, 2**63, 7]}, 422, "succeeded[1]"),
        ({"succeeded": [9] * 15 + [False], "collided": [1] * 16}, 422, "succeeded[15]"),
        ({"succeeded": [9, [1], 7]}, 422, "succeeded[1]"),
    ],
)
def test_a_bad_value_is_named_and_changes_nothing(service, new_id, change, status, named):
    cell_id = new_id()
    post(service, cell_id, GOOD | {"start_slot": 0})
    body = GOOD | change
    single = service.post(f"/cells/{cell_id}/slots", content=json.dumps(body), headers=JSON)
    assert refusal(single)[0] == status
    assert named in refusal(single)[1]
    bulk = json.dumps({"updates": [body | {"cell_id": cell_id}]})
    [result] = service.post("/slots", content=bulk, headers=JSON).json()["results"]
    assert result == {"cell_id": cell_id, **single.json()}
    assert service.get(f"/cells/{cell_id}").json()["next_slot"] == 3


@pytest.mark.parametrize(
    ("path", "content", "headers", "status"),
    [
        ("/cells/a/slots", b"", JSON, 400),
        ("/cells/a/slots", b'{"start_slot": ', JSON, 400),
        ("/cells/a/slots", b'{"\xff": 1}', JSON, 400),
        ("/cells/a/slots", b"[" * 100_000, JSON, 400),
        ("/cells/a/slots", b"[]", JSON, 422),
        ("/cells/a/slots", json.dumps(GOOD), {"content-type": "text/plain"}, 415),
        ("/cells/a/slots", msgspec.msgpack.encode(GOOD), MSGPACK, 415),
        ("/cells/a/slots", b" " * (8 * 2**20 + 1), JSON, 413),
        ("/cells/" + "x" * 129 + "/slots", json.dumps(GOOD), JSON, 413),
        ("/cells/a%07/slots", json.dumps(GOOD), JSON, 422),
        ("/cells/%FF/slots", json.dumps(GOOD), JSON, 422),
        ("/slots", b"\xc1", MSGPACK, 400),
        ("/slots", b"\x91" * 100_000, MSGPACK, 400),
        ("/slots", b"\xdd\xff\xff\xff\xff", MSGPACK, 400),
        ("/slots", b"\x81\x01\x02", MSGPACK, 400),
        ("/slots", b'{"updates": [{"cell_id": "\\ud800"}]}', JSON, 400),
        ("/slots", json.dumps({"updates": [{}] * 2001}), JSON, 413),
        ("/slots", b"{}", JSON, 422),
        ("/slots/columns", b"{}", JSON, 415),
        ("/slots/columns", b"\x90", MSGPACK, 422),
        ("/cells/a/slots", json.dumps(GOOD | {"cell_id": "b"}), JSON, 422),
        ("/nowhere", b"{}", JSON, 404),
        ("/healthz", b"{}", JSON, 405),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_the_usual_error(service, path, content, headers, status):
    assert refusal(service.post(path, content=content, headers=headers))[0] == status


def test_a_chunked_body_is_held_to_the_same_limit(service):
    chunks = (b" " * 2**20 for _ in range(9))
    assert refusal(service.post("/slots", content=chunks, headers=JSON))[0] == 413


def test_the_largest_update_and_bulk_are_taken(service, new_id):
    assert post(service, new_id(), GOOD | {"bin_slots": 20000})["next_slot"] == 60003
    updates = [GOOD | {"cell_id": new_id(), "horizon_slots": 1} for _ in range(2000)]
    results = service.post("/slots", json={"updates": updates}).json()["results"]
    assert [result["cell_id"] for result in results] == [each["cell_id"] for each in updates]
    assert all(result["next_slot"] == 6 for result in results)


def test_a_request_may_be_empty_or_wholly_bad(service):
    assert service.post("/slots", json={"updates": []}).json() == {"results": []}
    results = service.post("/slots", json={"updates": [{}, None]}).json()["results"]
    assert [each["error"]["message"] for each in results] == [
        "start_slot: this field is required",
        "body: should be an object",
    ]
    no_counts = {"cell_id": "a", "start_slot": 0, "preambles": 54}
    for update in (no_counts, no_counts | {"occupied": [datetime.now(UTC)]}):
        [result] = post_msgpack(service, "/slots", {"updates": [update]})["results"]
        assert "occupied" in result["error"]["message"]


def test_a_bad_query_is_named(service):
    assert refusal(service.get("/cells?limit=0")) == (
        422,
        "limit: Input should be greater than or equal to 1",
    )
