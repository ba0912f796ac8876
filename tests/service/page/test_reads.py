"""What the page reads, with many cells, several replicas and a store that goes away."""

import pytest

from harness.cells import post, post_bulk, update
from harness.processes import Service, wait_until


def test_the_page_of_any_replica_is_about_all_of_them(start, redis):
    first, second = (start(Service(redis_url=redis.url, stale_after_s=3600)) for _ in "ab")
    for at in range(0, 10_000, 2000):
        post_bulk(first, [update(0, 25, cell_id=f"calm-{at + n}") for n in range(2000)])
    post(second, "storm", update(0, 6700))
    ranking = first.get("/live/ranking", params={"limit": 3}).json()
    assert (ranking["total"], ranking["flagged"], ranking["worst"]) == (10_001, 1, ["storm"])
    assert [cell["cell_id"] for cell in ranking["cells"]] == ["storm", "calm-0", "calm-1"]
    assert first.get("/live/ranking", params={"q": "M-999"}).json()["matching"] == 11

    def predictions(replica):
        return replica.get("/live/timing-advance").json()["predictions"]

    for replica in (first, second, second):
        assert replica.post("/ta/predict", json={"rsrp_dbm": -90, "cell_radius_m": 900}).is_success
    wait_until(lambda: predictions(first) == predictions(second) == 3)

    redis.stop()
    second.wait_for_store("away")
    alone = second.get("/live/ranking").json()
    assert (alone["store"], alone["total"]) == ("away", 1)
    for path in ("devices", "events", "timing-advance"):
        assert second.get(f"/live/{path}").json()["error"]["code"] == "store_away"


@pytest.mark.parametrize("slot_ms", [0.125, 5, 640, 10_240])
def test_the_chart_spans_the_lead_up_and_the_risks_horizon_at_any_pace(service, new_id, slot_ms):
    cell_id, slots = new_id(), max(round(10_500 / slot_ms / 2), 21)
    body = {"start_slot": 0, "preambles": 48, "slot_ms": slot_ms, "occupied": [12] * slots}
    post(service, cell_id, body)
    view = service.get("/live/cell", params={"cell_id": cell_id}).json()
    known = [point for point in view["lead_up"] if point["occupied"] is not None]
    assert [point["occupied"] for point in known] == pytest.approx([12] * len(known), abs=0.2)
    assert -known[0]["at_s"] == pytest.approx(slots * slot_ms / 1000, rel=0.15)
    assert view["horizon_s"] == pytest.approx(max(2, 8 * slot_ms / 1000))
    assert view["forecast"][-1]["at_s"] == pytest.approx(view["horizon_s"], rel=0.1)


def test_only_scripts_and_style_are_served_as_files(service):
    assert service.get("/page/main.js").headers["content-type"].startswith("text/javascript")
    for name in ("index.html", "routes.py", "..%2Froutes.py"):
        assert service.get(f"/page/{name}").status_code == 404
