from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from harness.cells import assert_same_forecast, post, post_bulk, update
from harness.processes import Service, wait_until


@pytest.fixture
def cell(service, new_id):
    """A ready cell whose next slot is 6,500."""
    cell_id = new_id()
    post(service, cell_id, update(0, 6400))
    assert post(service, cell_id, update(6400, 6500))["status"] == "ready"
    return cell_id


def test_a_retry_is_answered_from_the_state(service, cell):
    first = post(service, cell, update(6500, 6600))
    assert post(service, cell, update(6500, 6600)) == first | {"replayed": True}
    assert not first["replayed"]


def test_a_retry_is_known_however_its_numbers_are_spelled(service, cell):
    body = update(6400, 6500)
    assert post(service, cell, body | {"collided": [float(n) for n in body["collided"]]})[
        "replayed"
    ]


def test_an_overlap_applies_only_the_new_slots(service, cell, new_id):
    answer = post(service, cell, update(6463, 6600))
    assert answer["overlap_slots"] == 37
    assert_same_forecast(answer, post(service, new_id(), update(0, 6600)))


@pytest.mark.parametrize(
    "body", [update(6300, 6400), update(6400, 6500, cell=1), update(6499, 6500)]
)
def test_an_update_in_the_past_is_refused(service, cell, body):
    before = service.get(f"/cells/{cell}").json()
    response = service.post(f"/cells/{cell}/slots", json=body)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["next_slot"]) == (409, "stale_update", 6500)
    assert "reset" in error["message"]
    assert service.get(f"/cells/{cell}").json() == before


def test_a_wild_start_slot_needs_reset_and_leaves_the_cell_whole(service, cell):
    wild = update(6500, 6600, start_slot=1_700_000_000)
    response = service.post(f"/cells/{cell}/slots", json=wild)
    assert (response.status_code, response.json()["error"]["next_slot"]) == (409, 6500)
    assert post(service, cell, update(6500, 6600))["status"] == "ready"
    assert post(service, cell, wild | {"reset": True})["next_slot"] == 1_700_000_100


def test_a_short_gap_is_bridged_without_inventing_slots(service, cell, new_id):
    answer = post(service, cell, update(6500, 6600, start_slot=6900))
    assert answer["gap_slots"] == 400
    assert_same_forecast(answer, post(service, new_id(), update(0, 6600, start_slot=400)))


def test_a_long_gap_restarts_the_cell(service, cell, new_id):
    answer = post(service, cell, update(6901, 7001))
    assert (answer["gap_slots"], answer["status"]) == (401, "warming")
    assert_same_forecast(answer, post(service, new_id(), update(6901, 7001)))


@pytest.mark.parametrize("start", [0, 6400, 9000])
def test_reset_starts_afresh_and_its_retry_is_a_retry(service, cell, new_id, start):
    body = update(start, start + 100, reset=True)
    answer = post(service, cell, body)
    assert (answer["replayed"], answer["gap_slots"], answer["overlap_slots"]) == (False, 0, 0)
    assert_same_forecast(answer, post(service, new_id(), body))
    assert post(service, cell, body)["replayed"]


def test_a_read_gives_the_last_answer(service, cell):
    answer = post(service, cell, update(6500, 6600, horizon_slots=50, coverage=0.8))
    read = service.get(f"/cells/{cell}").json()
    assert read.pop("updated_at").startswith("20")
    assert read.pop("risk") >= answer["congestion"]["probability"]
    assert read == answer


def test_delete_forgets_the_cell(service, cell):
    assert service.delete(f"/cells/{cell}").status_code == 204
    assert service.get(f"/cells/{cell}").json()["error"]["code"] == "unknown_cell"
    assert service.delete(f"/cells/{cell}").status_code == 204
    assert post(service, cell, update(0, 100))["status"] == "warming"


def test_bulk_keeps_order_and_a_bad_update_fails_alone(service, new_id):
    a, b = new_id(), new_id()
    results = post_bulk(
        service,
        [
            update(0, 100, cell_id=a),
            update(0, 100, cell_id=b, preambles=4),
            update(100, 200, cell_id=a),
            "text",
            update(0, 100, cell_id=a),
            update(0, 100, cell_id="x" * 129),
            update(200, 300, cell_id=a),
        ],
    )
    summary = [result.get("next_slot") or result["error"]["status"] for result in results]
    assert summary == [100, 422, 200, 422, 409, 413, 300]
    assert [result["cell_id"] for result in results[:4]] == [a, b, a, None]
    assert service.get(f"/cells/{b}").status_code == 404


def test_ordinary_requests_are_answered_during_backfills(service, new_id):
    names, bins = [new_id() for _ in range(3)], {"bin_slots": 60_000, "occupied": [1e5]}
    backfill = {"start_slot": 0, "preambles": 54, "horizon_slots": 1, **bins}
    ordinary = [update(0, 100, cell_id=new_id()) for _ in range(50)]
    with ThreadPoolExecutor(3) as pool:
        sent = [[backfill | {"cell_id": f"{name}-{n}"} for n in range(400)] for name in names]
        running = [pool.submit(post_bulk, service, updates) for updates in sent]
        wait_until(lambda: any(service.get(f"/cells/{name}-0").is_success for name in names))
        assert all(answer["durable"] for answer in post_bulk(service, ordinary))
        assert sum(each.done() for each in running) < 2
        assert {answer["status"] for each in running for answer in each.result()} == {"ready"}


def test_listing_pages_through_every_cell_whatever_its_id(start, store):
    service = start(Service(**store))
    ids = ["a/b", "a/slots", "{0}", "x}:y", "ü 🙂", '"<b>\\', "%41", "*", *map(str, range(40))]
    post_bulk(service, [update(0, 10, cell_id=name) for name in [*ids, "gone"]])
    service.delete("/cells/gone")
    listed, cursor = [], ""
    while cursor is not None:
        page = service.get("/cells", params={"cursor": cursor, "limit": 7}).json()
        listed += page["cells"]
        cursor = page["cursor"]
    assert [cell["cell_id"] for cell in listed] == sorted(ids)
    assert not any("forecast" in cell for cell in listed)
    for name in ids[:8]:
        assert post(service, quote(name, safe=""), update(10, 20))["gap_slots"] == 0
        assert service.get(f"/cells/{quote(name, safe='')}").json()["cell_id"] == name
        assert service.metric("slotcast_rach_congestion_probability", cell_id=name) > 0


def test_the_listing_filters_and_stale_cells_are_counted_after_a_restart(start, tmp_path):
    service = start(Service(state_dir=tmp_path, stale_after_s=0.1))
    slow = {"start_slot": 0, "preambles": 54, "bin_slots": 20_000}  # not stale for minutes
    counts = {"North-Calm": 80_000, "south-calm": 80_000, "NORTH-full": 54 * 20_000}
    post(service, "north-silent", {"start_slot": 0, "preambles": 54, "occupied": [54] * 3000})
    post_bulk(service, [slow | {"cell_id": k, "occupied": [n] * 2} for k, n in counts.items()])

    def listed(query):
        return [cell["cell_id"] for cell in service.get(f"/cells?{query}").json()["cells"]]

    wait_until(lambda: listed("status=stale") == ["north-silent"])
    assert listed("flagged=true") == ["NORTH-full"]
    assert listed("q=orth&flagged=false") == ["North-Calm", "north-silent"]
    assert listed("q=CALM&status=ready&limit=1") == ["North-Calm"]
    assert listed("q=CALM&status=ready&cursor=North-Calm") == ["south-calm"]
    assert listed("status=warming") == []
    assert service.get("/cells?status=asleep").status_code == 422
    service.stop()
    service.start()
    wait_until(lambda: service.metric("slotcast_rach_cells", status="stale") >= 1)


def test_a_silent_cell_goes_stale_and_then_expires(start, store):
    service = start(
        Service(**store, stale_after_s=0.1, cell_expiry_hours=1.5 / 3600, max_streams=1)
    )
    post(service, "a", update(0, 100))
    wait_until(lambda: service.get("/cells/a").json().get("status") == "stale")
    wait_until(lambda: service.get("/cells/a").status_code == 404)
    wait_until(lambda: service.metric("slotcast_stored_streams", kind="cell") == 0)
    assert post(service, "b", update(0, 100))["durable"]
