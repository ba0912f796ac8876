import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.cells import (
    assert_same_forecast,
    packed,
    post,
    post_bulk,
    post_msgpack,
    storm_counts,
    update,
)
from models.folders.folder import ModelFolder
from models.rach.barring import FACTORS
from models.rach.layout import conditions
from models.rach.predictor import FreshSlots, Predictor


def bulk_as(media, service, updates):
    """Answers to a bulk request in JSON, in MessagePack, or in that with its arrays packed."""
    if media == "json":
        return post_bulk(service, updates)
    sent = [*map(packed, updates)] if media == "packed" else updates
    answers = post_msgpack(service, "/slots", {"updates": sent})["results"]
    for forecast in (answer["forecast"] for answer in answers if media == "packed"):
        for name in forecast.keys() - {"start_slot"}:
            forecast[name] = np.frombuffer(forecast[name], "<f4")
    return answers


@pytest.mark.parametrize("slots", [7, 6500, 6713])
def test_the_served_forecast_is_the_predictors_over_the_whole_history(service, new_id, slots):
    cell_id, told = new_id(), {"slot_ms": 10}
    for start in range(0, slots, 970):
        body = update(start, min(start + 970, slots), horizon_slots=400, **told)
        answer = post(service, cell_id, body)

    succeeded, collided = storm_counts()[:1, :, :slots].swapaxes(0, 1)
    fresh = FreshSlots.of_equal_length(succeeded + collided, collided, conditions([54], **told))
    predictor = Predictor(ModelFolder.find("rach"))
    _, forecast = predictor.update(predictor.blank(1), fresh)
    for name, expected in zip(("succeeded", "collided"), forecast.counts(400)[0], strict=False):
        np.testing.assert_allclose(answer["forecast"][name], expected, atol=0.01)
    assert answer["congestion"]["probability"] == pytest.approx(forecast.probability(400), abs=1e-3)


def test_company_in_a_round_changes_nothing(service, new_id):
    occupied = {"start_slot": 0, "preambles": 12, "occupied": [3, 4, 0, 12] * 20}
    bodies = [
        update(0, 6650),
        update(6000, 6033, cell=1, horizon_slots=7),
        update(6000, 6700, cell=2, resolution_slots=30, slot_ms=10),
        occupied,
        occupied | {"bin_slots": 10, "occupied": [30.5, 41]},
        update(0, 100, barring={"pass_probability": 0.5}),
    ]
    alone = [post(service, new_id(), body) for body in bodies]
    in_bulk = post_bulk(service, [body | {"cell_id": new_id()} for body in bodies])
    with ThreadPoolExecutor(6) as pool:
        at_once = list(pool.map(lambda body: post(service, new_id(), body), bodies))
    for answer, expected in zip(in_bulk + at_once, alone * 2, strict=True):
        assert_same_forecast(answer, expected)


@pytest.mark.parametrize("media", ["json", "msgpack", "packed"])
def test_any_mix_of_options_is_answered_as_each_would_be_alone(service, new_id, media):
    rng = random.Random(media)
    bodies = [
        update(
            5900,
            rng.randint(5901, 6700),
            cell=rng.randrange(4),
            horizon_slots=rng.choice([1, 20, 60, 61, 400]),
            resolution_slots=rng.choice([1, 1, 20]),
            coverage=rng.choice([None, 0.8]),
            barring=rng.choice([None, {"pass_probability": 1, "delay_s": rng.uniform(0, 3)}]),
        )
        for _ in range(60)
    ]
    together = bulk_as(media, service, [body | {"cell_id": new_id()} for body in bodies])
    for body, answer in zip(bodies, together, strict=True):
        alone = post(service, new_id(), body)
        assert_same_forecast(answer, alone)
        assert answer.get("advice") == alone.get("advice")
        assert answer["congestion"]["starts_in_slots"] == alone["congestion"]["starts_in_slots"]


def test_a_storm_is_flagged_before_it_congests_and_not_before_it_begins(service, new_id):
    cell_id = new_id()
    assert not post(service, cell_id, update(0, 6000))["congestion"]["flag"]
    starts = [
        post(service, cell_id, update(start, start + 100, horizon_slots=400))["congestion"][
            "starts_in_slots"
        ]
        for start in range(6000, 9000, 100)
    ]
    flagged = [slots for slots in starts if slots is not None]
    assert flagged[0] > 0
    assert 0 in flagged
    assert starts[-1] is None


def test_resolution_gives_means_and_a_shorter_horizon_a_prefix(service, new_id):
    full, coarse, short = (
        post(service, new_id(), update(6000, 6500, **options))["forecast"]["collided"]
        for options in ({}, {"resolution_slots": 80}, {"horizon_slots": 3})
    )
    means = [np.mean(full[start : start + 80]) for start in (0, 80, 160)]
    np.testing.assert_allclose(coarse, means, atol=0.002)
    np.testing.assert_allclose(short, full[:3], atol=0.002)


def test_options_add_fields_and_are_not_remembered(service, new_id):
    cell_id = new_id()
    barring = {"pass_probability": 1, "time_s": 4, "delay_s": 1.5}
    body = {
        "start_slot": 0,
        "preambles": 54,
        "occupied": [5] * 100,
        "coverage": 0.9,
        "barring": barring,
    }
    answer = post(service, cell_id, body)
    names = [
        f"{s}{end}"
        for s in ("succeeded", "collided", "occupied")
        for end in ("", "_lower", "_upper")
    ]
    assert answer["forecast"].keys() == {"start_slot", *names}
    assert answer["advice"] == {"pass_probability": 1, "time_s": 4}
    plain = post(service, cell_id, update(100, 200))
    assert plain["forecast"].keys() == {"start_slot", "succeeded", "collided"}
    assert "advice" not in plain
    assert plain["recurring"] is None


def test_advice_in_a_storm_is_a_factor_that_3gpp_allows(service, new_id):
    body = update(0, 6600, barring={"pass_probability": 1, "time_s": 4, "delay_s": 0.64})
    assert post(service, new_id(), body)["advice"]["pass_probability"] in FACTORS[1:-1]


def test_each_lever_adds_its_own_advice_and_a_retry_or_a_read_repeats_it(service, new_id):
    barring, backoff = {"barring": {"pass_probability": 0.7}}, {"backoff": {"max_ms": 480}}
    bodies = [update(0, 6700, cell_id=new_id()) | asked for asked in (barring, backoff, {})]
    bodies.append(bodies[0] | backoff | {"cell_id": new_id()})
    advice = [answer.get("advice") for answer in post_bulk(service, bodies)]
    assert [each and set(each) for each in advice] == [
        {"pass_probability", "time_s"},
        {"backoff_ms"},
        None,
        {"pass_probability", "time_s", "backoff_ms"},
    ]
    assert 20 < advice[1]["backoff_ms"] <= 480
    assert [answer.get("advice") for answer in post_bulk(service, bodies)] == advice
    assert [service.get(f"/cells/{b['cell_id']}").json().get("advice") for b in bodies] == advice


def test_bins_are_sums_over_their_slots(service, new_id):
    body = {"start_slot": 0, "preambles": 54, "bin_slots": 200, "occupied": [1000.5, 990] * 10}
    answer = post(service, new_id(), body)
    assert answer["next_slot"] == 4000
    assert np.mean(answer["forecast"]["occupied"]) == pytest.approx(5, abs=0.5)


def test_json_and_messagepack_carry_the_very_same_numbers(service, new_id):
    full = {"start_slot": 0, "preambles": 64, "occupied": [64] * 3000, "coverage": 0.9}
    for body in (update(6000, 6600), full):
        as_json, *others = (
            bulk_as(media, service, [body | {"cell_id": new_id()}])[0]["forecast"]
            for media in ("json", "msgpack", "packed")
        )
        for name, values in as_json.items():
            assert all(np.array_equal(np.float32(values), other[name]) for other in others)
    assert max(as_json["occupied_upper"]) == 64
