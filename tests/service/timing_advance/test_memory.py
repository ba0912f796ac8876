import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.processes import Service, wait_until
from models.timing_advance.observations import Sample
from models.timing_advance.simulation.simulator import Scenario, simulate
from service.state.envelope import seal, unseal
from service.timing_advance.stored import AddSamples, Cell, Cells, Ues

T0 = 1_700_000_000


def observe(service, cell_id, ue_id, ta_index, rsrp_dbm=-91, status=200, **more):
    body = {"cell_id": cell_id, "ue_id": ue_id, "ta_index": ta_index, "rsrp_dbm": rsrp_dbm}
    response = service.post("/ta/observe", json=body | more)
    assert response.status_code == status, response.text
    return response.json()


def observe_all(service, cell_id, rows):
    names = "ue_id", "ta_index", "rsrp_dbm", "time"
    requests = [{"cell_id": cell_id} | dict(zip(names, row, strict=True)) for row in rows]
    answer = service.post("/ta/observe/bulk", json={"requests": requests}).raise_for_status()
    return answer.json()["results"]


def predict(service, cell_id, ue_id=None, **more):
    body = {"rsrp_dbm": -91, "cell_id": cell_id, "ue_id": ue_id} | more
    return service.post("/ta/predict", json=body).raise_for_status().json()


def test_a_kept_history_is_the_given_one_whatever_the_order_and_repeats(service, new_id):
    cell = new_id()
    answers = [
        observe(service, cell, "u", 40 + i, -90 - i, time=T0 + 10 * i, scs_khz=60)
        for i in (2, 0, 1, 0)
    ]
    assert [answer["repeated"] for answer in answers] == [False, False, False, True]
    assert answers[-1] == {
        "durable": True,
        "repeated": True,
        "history_kept": 3,
        "cell_observations": 3,
    }
    given = [{"ta_index": 40 + i, "rsrp_dbm": -90 - i, "age_s": 30 - 10 * i} for i in range(3)]
    kept = predict(service, cell, "u", time="2023-11-14T23:13:50+01:00")
    assert kept == predict(service, cell, history=given)
    assert (kept["scs_khz"], kept["held_ta_index"], kept["history_used"]) == (60, 42, 3)
    assert predict(service, cell, "u", scs_khz=15)["held_ta_index"] == 10
    assert predict(service, cell, "u", time=T0 + 15)["held_ta_index"] == 41  # only the past
    assert predict(service, cell, "u", history=[])["history_used"] == 0
    assert predict(service, cell, "stranger")["held_ta_index"] is None
    assert predict(service, new_id(), "u")["cell_observations"] == 0


def test_a_history_is_bounded_and_a_refused_observation_changes_nothing(service, new_id):
    cell = new_id()
    before = service.metric("slotcast_ta_held_outcomes_total", result="invalid")
    for step in range(20):
        answer = observe(service, cell, "u", 10 * step)
    assert answer["history_kept"] == 16
    assert service.metric("slotcast_ta_held_outcomes_total", result="invalid") == before + 19
    assert observe(service, cell, "u", 65535, status=422)["error"]["message"].startswith("ta_index")
    answer = predict(service, cell, "u")
    assert (answer["held_ta_index"], answer["cell_observations"]) == (190, 20)


def test_a_bulk_is_taken_in_order_and_a_bad_observation_fails_alone(service, new_id):
    cell = new_id()
    rows = [("u", 1, -90, None), ("u", 2, 45, None), ("u", 3, -90, None), *[("v", 4, -90, T0)] * 2]
    first, bad, second, new, again = observe_all(service, cell, rows)
    assert bad["error"]["message"].startswith("rsrp_dbm")
    assert [each["history_kept"] for each in (first, second, new, again)] == [1, 2, 1, 1]
    assert (new["repeated"], again["repeated"], again["cell_observations"]) == (False, True, 3)
    assert predict(service, cell, "u")["held_ta_index"] == 3


def test_observations_dated_in_the_future_do_not_blind_a_ue(service, new_id):
    cell, now = new_id(), time.time()
    observe(service, cell, "u", 5, time=now - 600)
    observe_all(service, cell, [("u", 90, -90, now + 1800 + step) for step in range(20)])
    assert predict(service, cell, "u")["held_ta_index"] == 5
    assert predict(service, cell, "u", time=now + 2000)["held_ta_index"] == 90  # a simulation
    observe(service, cell, "u", 6)
    assert predict(service, cell, "u")["history_used"] == 2
    assert predict(service, cell, "u", time=now + 2000)["held_ta_index"] == 6


def test_a_cell_learns_that_its_ues_stay_until_some_move(service, new_id):
    cell = new_id()
    question = {"history": [{"ta_index": 20, "rsrp_dbm": -95, "age_s": 86400}]}
    for step in range(3):
        assert not predict(service, cell, **question)["held_ta_valid"] or step == 2
        meters = [(f"m{n}", n % 30, -80 - n % 30 + step, T0 + 900 * step) for n in range(90)]
        observe_all(service, cell, meters)
    answer = predict(service, cell, **question)
    assert (answer["held_ta_valid"], answer["ta_index"]) == (True, 20)
    observe_all(service, cell, [(f"m{n}", 40, -115, T0 + 3000) for n in range(9)])
    assert not predict(service, cell, **question)["held_ta_valid"]


def test_answers_are_checked_against_the_next_observation(service, new_id):
    def missed():
        names = "slotcast_ta_checked_predictions_total", "slotcast_ta_checked_valid_total"
        return [service.metric(name, result="missed") for name in names]

    cell, before = new_id(), missed()
    for ta_index in (5, 6, 30):
        predict(service, cell, "u", max_speed_mps=0, rsrp_dbm=-60)
        observe(service, cell, "u", ta_index)
    assert missed() == [count + 1 for count in before]


def test_a_cell_learns_its_own_power_despite_wild_observations(service, new_id):
    cell, tracks = new_id(), simulate(Scenario(radius_m=5000, power_offset_db=20), 200, 2, 0)
    first = zip(tracks.ta_index[:, 0].tolist(), tracks.rsrp_dbm[:, 0].tolist(), strict=True)
    observe_all(service, cell, [(str(ue), *seen, None) for ue, seen in enumerate(first)])
    question = {"rsrp_dbm": -94, "cell_radius_m": 5000}  # 2 km out, in a cell 20 dB louder
    learned = predict(service, cell, **question)
    assert (
        predict(service, new_id(), **question)["distance_m"] < 1500 < learned["distance_m"] < 2600
    )
    for ue, wild in enumerate([(3846, -40), (1282, -94), (0, -156)] * 2):
        observe(service, cell, f"wild-{ue}", *wild)
    assert abs(predict(service, cell, **question)["ta_index"] - learned["ta_index"]) <= 1


def test_replicas_share_what_they_learn_and_forget_it_together(start, store):
    replicas = [start(Service(**store)) for _ in range(2)]

    def send(i):
        observe(replicas[i % 2], "a", f"u{i // 4}", i % 4, time=T0 + i)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(send, range(80)))
    observe(replicas[0], "a/u0", "u0", 7)
    answer = predict(replicas[0], "a", "u0", time=T0 + 99)
    assert (answer["history_used"], answer["cell_observations"]) == (4, 80)
    assert answer == predict(replicas[1], "a", "u0", time=T0 + 99)

    assert replicas[0].delete("/cells/a").status_code == 204
    assert predict(replicas[1], "a", "u0")["cell_observations"] == 0
    observe(replicas[1], "a", "new", 3)
    for replica in replicas:
        assert predict(replica, "a", "u0")["history_used"] == 0
        assert predict(replica, "a/u0", "u0")["held_ta_index"] == 7
    stored = "slotcast_stored_streams"
    wait_until(lambda: replicas[1].metric(stored, kind="ta_ue") == 2, what="the UEs to be erased")


def test_observations_made_while_the_store_is_away_are_used_and_then_saved(start, redis):
    replica = start(Service(redis_url=redis.url))
    observe(replica, "a", "u", 5)
    redis.stop()
    assert not observe(replica, "a", "u", 6)["durable"]
    assert predict(replica, "a", "u")["held_ta_index"] == 6
    assert replica.delete("/cells/a").status_code == 503
    redis.start()
    wait_until(lambda: not replica.metric("slotcast_unsaved_streams"), what="write-back")
    replica.stop()
    answer = predict(replica.start(), "a", "u")
    assert (answer["held_ta_index"], answer["cell_observations"]) == (6, 2)


def test_what_replicas_accept_without_the_store_is_merged_and_stays_deleted(start, redis):
    ues = [f"u{n}" for n in range(50)]
    restarted, other = (start(Service(redis_url=redis.url)) for _ in range(2))
    observe_all(restarted, "a", [(ue, 1, -90, T0) for ue in ues])
    predict(other, "a")
    redis.stop()
    restarted.stop()
    restarted.start()
    for step, replica in enumerate((restarted, other), 2):
        results = observe_all(replica, "a", [(ue, step, -90, T0 + step) for ue in ues[:25]])
        assert not any(result["durable"] for result in results)
    redis.start()
    for ue in ues:  # as the store returns
        observe(restarted, "a", ue, 4, time=T0 + 4)
    for replica in (restarted, other):
        replica.wait_for_store()
        wait_until(lambda r=replica: not r.metric("slotcast_unsaved_streams"), what="write-back")
    answers = [predict(other, "a", ue) for ue in ues]
    assert [answer["history_used"] for answer in answers] == [4] * 25 + [2] * 25
    assert answers[0]["cell_observations"] == 150

    redis.client.flushall()
    assert restarted.delete("/cells/a").status_code == 204
    answer = predict(other, "a", "u0")
    assert (answer["history_used"], answer["cell_observations"]) == (0, 0)


def test_a_ue_past_the_limit_teaches_its_cell_nothing(start):
    replica = start(Service(max_streams=1))
    observe(replica, "a", "first", 5)
    observe(replica, "a", "second", 5, status=429)
    assert predict(replica, "a")["cell_observations"] == 1


# As the first release stored them.
STORED_UE = bytes.fromhex("92079194cb41d954fc400000000c0fcbc056c00000000000")
STORED_CELL = bytes.fromhex("9207c41100000040fc54d941630000000c000f74dc")


def test_version_1_records_still_open():
    assert Ues(1).decode(STORED_UE, 1).samples == (Sample(T0, 12, 15, -91),)
    cell = Cells(1).decode(STORED_CELL, 1)
    assert (cell.generation, cell.records.tolist()) == (7, [(T0, 99, 12, 15, -9100)])
    assert struct.unpack_from("f", cell.learned) == (1,)
    assert unseal(seal(bytes(16), 1, 0, cell))[2][1:].startswith(STORED_CELL[1:])
    for damaged in (STORED_CELL[:-1], b"\x92\x07\xc4\x01\x00"):
        with pytest.raises(ValueError, match=r"truncated|cut short"):
            Cells(1).decode(damaged, 1)


def test_a_history_of_another_generation_counts_only_once_its_cell_is_merged():
    stored_cell, blind_cell = Cells(1).decode(STORED_CELL, 1), Cell(8, b"")
    addition = AddSamples(blind_cell, [Sample(T0 + 1, 3, 15, -80)])
    [ue] = Ues(1).apply([Ues(1).decode(STORED_UE, 1)], [addition], T0).states
    assert [sample.ta_index for sample in ue.history_in(blind_cell)] == [3]
    merged = Cells(1).merge(stored_cell, blind_cell)
    assert [sample.ta_index for sample in ue.history_in(merged)] == [12, 3]
