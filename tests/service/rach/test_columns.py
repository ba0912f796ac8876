import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from harness.cells import (
    as_columns,
    assert_same_forecast,
    post,
    post_bulk,
    post_msgpack,
    update,
)

GOOD = {"cell_id": ["x", "y"], "start_slot": 0, "preambles": 54, "occupied": bytes(6)}


def row_of(columns, row, count):
    """One cell's part of a columnar answer, without the advice that it did not ask for."""
    if type(columns) is bytes:
        return np.frombuffer(columns, "<f4").reshape(count, -1)[row]
    if type(columns) is list:
        assert len(columns) == count
        return columns[row]
    found = {name: row_of(column, row, count) for name, column in columns.items()}
    advice = {name: value for name, value in found.pop("advice", {}).items() if value is not None}
    return found | {"advice": advice} if advice else found


def post_columns(service, updates):
    """As /slots answers."""
    answer = post_msgpack(service, "/slots/columns", as_columns(updates))
    failed = {each.pop("index"): each for each in answer.pop("errors")}
    rows = [row_of(answer, row, len(updates)) for row in range(len(updates))]
    for row in failed:
        assert rows[row]["next_slot"] is None
        assert np.isnan(rows[row]["forecast"]["collided"]).all()
    return [failed.get(row, found) for row, found in enumerate(rows)]


def post_singly(service, updates):
    bodies = [{name: each[name] for name in each.keys() - {"cell_id"}} for each in updates]
    return [
        service.post(f"/cells/{each['cell_id']}/slots", json=body).json()
        for each, body in zip(updates, bodies, strict=True)
    ]


def one_of(*values):
    return st.sampled_from(values)


SHARED = {
    "horizon_slots": one_of(1, 33, 200, 400),
    "resolution_slots": one_of(1, 20),
    "coverage": one_of(None, 0.8),
    "bin_slots": one_of(1, 1, 3),
}
OWN = {
    "cell_id": one_of("a", "b", "c"),
    "start_slot": one_of(0, 0, 50, 100, 100, 200, 900, 10**12, -1),
    "preambles": one_of(54, 54, 54, 64, 12, 3),
    "slot_ms": one_of(5, 5, 0.125, 10, 640),
    "grants": one_of(None, None, 2.5),
    "detectable": one_of(None, None, 14),
    "reset": one_of(False, False, False, True),
    "barring": one_of(None, {"pass_probability": 0.7}, {"pass_probability": 1, "delay_s": 9}, {}),
    "backoff": one_of(None, {"in_force_ms": 20, "max_ms": 1920}),
}


@st.composite
def ticks(draw):
    shared, slots = draw(st.fixed_dictionaries(SHARED)), draw(one_of(1, 100, 100))
    split_known, updates = draw(st.booleans()), []
    for own in draw(st.lists(st.fixed_dictionaries(OWN), min_size=1, max_size=6)):
        first = draw(one_of(0, 6700))
        body = update(first, first + slots) | shared | own
        if not split_known:
            body["occupied"] = np.add(body.pop("succeeded"), body.pop("collided")).tolist()
        updates.append(body)
    # A wrong value for all refuses the whole request, so the last row differs in those fields.
    return [*updates, updates[0] | {"start_slot": 1, "preambles": 55, "barring": None}]


@settings(max_examples=30, phases=[Phase.generate])  # shrinking over HTTP takes minutes
@given(st.lists(ticks(), min_size=1, max_size=2))
def test_the_three_routes_give_the_same_answers(service, history):
    answers = []
    for send in (post_singly, post_bulk, post_columns):
        for name in "abc":
            service.delete(f"/cells/{name}-agrees")
        named = [[each | {"cell_id": each["cell_id"] + "-agrees"} for each in t] for t in history]
        answers.append([answer for tick in named for answer in send(service, tick)])
    for single, *others in zip(*answers, strict=True):
        for other in others:
            if "error" in single:
                assert other["error"] == single["error"]
                continue
            assert_same_forecast(other, single)
            for answer in (other, single):
                answer["congestion"]["probability"] = single["congestion"]["probability"]
            assert other | {"forecast": None} == single | {"forecast": None}


def test_nested_fields_may_hold_lists_and_bins_may_be_lists(service, new_id):
    body = {"start_slot": 0, "preambles": 54, "bin_slots": 200}
    counts, passing = [[9000.5, 10_000], [300, 310]], [0.5, 1]
    sent = {"occupied": counts, "barring": {"pass_probability": passing, "delay_s": 3}}
    answer = post_msgpack(
        service, "/slots/columns", body | sent | {"cell_id": [new_id(), new_id()]}
    )
    assert answer.pop("errors") == []
    for row in range(2):
        own = {"occupied": counts[row], "barring": {"pass_probability": passing[row], "delay_s": 3}}
        alone = post(service, new_id(), body | own)
        assert_same_forecast(row_of(answer, row, 2), alone)
        assert row_of(answer, row, 2)["advice"] == alone["advice"]


def test_every_row_may_fail(service):
    results = post_columns(service, [update(0, 9, cell_id=7), update(0, 9, cell_id="")])
    assert [(each["cell_id"], each["error"]["status"]) for each in results] == [
        (None, 422),
        ("", 422),
    ]


def test_a_failed_row_still_has_the_series_that_it_asked_for(service):
    answer = post_msgpack(service, "/slots/columns", GOOD | {"occupied": [[-1], []]})
    assert len(answer["errors"]) == 2
    assert np.isnan(np.frombuffer(answer["forecast"]["occupied"], "<f4")).tolist() == [True] * 400


@pytest.mark.parametrize(
    ("change", "status", "named"),
    [
        ({"cell_id": "x"}, 422, "cell_id"),
        ({"cell_id": []}, 422, "cell_id"),
        ({"cell_id": ["x"] * 2001}, 413, "2000"),
        ({"preambles": [54]}, 422, "preambles: has 1 values for 2 cells"),
        ({"preambles": 65}, 422, "preambles"),
        ({"preambles": None}, 422, "preambles"),
        ({"reset": 1}, 422, "reset"),
        ({"horizon_slots": [1, 2]}, 422, "horizon_slots: should be one value"),
        ({"horizon": 5}, 422, "horizon: unknown field"),
        ({"occupied": bytes(5)}, 422, "occupied"),
        ({"occupied": bytes(5), "bin_slots": 2}, 422, "occupied"),
        ({"occupied": b""}, 422, "at least one value"),
        ({"occupied": "text"}, 422, "occupied"),
        ({"occupied": [1, 2, 3]}, 422, "occupied: has 3 values for 2 cells; send one bin"),
        ({"occupied": np.full((2, 100), 53).tobytes()}, 422, "like int32 or int64"),
        ({"occupied": np.full((2, 32), 1, np.int32).tobytes()}, 422, "like int32 or int64"),
        ({"cell_id": None, "updates": []}, 422, "updates: unknown field"),
        ({"occupied": None, "succeeded": bytes(2), "collided": bytes(4)}, 422, "same length"),
        ({"collided": bytes(6)}, 422, "occupied replaces"),
        ({"barring": {"time_s": 4}}, 422, "barring.pass_probability: this field is required"),
        ({"backoff": {"max": 4}}, 422, "backoff.max: unknown field"),
        ({"backoff": 4}, 422, "backoff: should be an object"),
    ],
)
def test_what_is_wrong_with_every_row_refuses_the_request(service, change, status, named):
    content, headers = (
        msgspec.msgpack.encode(GOOD | change),
        {"content-type": "application/msgpack"},
    )
    response = service.post("/slots/columns", content=content, headers=headers)
    assert response.status_code == status
    assert named in response.json()["error"]["message"]
    assert service.get("/cells/x").status_code == 404


def test_wide_integers_fail_alone_and_sparse_bytes_pass(service, new_id):
    sparse, busy = np.zeros((2, 400), np.uint8)
    sparse[:124:4], busy[::4], busy[1] = 5, 5, 1
    series = [each.tobytes() for each in (sparse, np.full(100, 53), busy)]
    body = GOOD | {"cell_id": [new_id() for _ in series], "occupied": series}
    answer = post_msgpack(service, "/slots/columns", body)
    assert answer["next_slot"] == [400, None, 400]
    assert "uint8" in answer["errors"][0]["error"]["message"]


def test_the_example_runs(service):
    example = Path(__file__).parents[3] / "examples/columns.py"
    done = subprocess.run([sys.executable, example, service.url], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "example-499: 2" in done.stdout
