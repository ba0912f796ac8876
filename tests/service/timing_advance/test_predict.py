from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.clock import LAST_TIME_S
from models.folders.folder import ModelFolder
from models.timing_advance.predictor import PREDICTORS, SUBJECT, VALIDATORS, Predictor
from models.timing_advance.simulation.simulator import Scenario, simulate


def past(ta_index, rsrp_dbm=-91, **more):
    return {"ta_index": ta_index, "rsrp_dbm": rsrp_dbm} | more


def predict(service, **body):
    response = service.post("/ta/predict", json={"rsrp_dbm": -91} | body)
    assert response.status_code == 200, response.text
    return response.json()


def test_every_pair_of_methods_answers_as_the_backtest_does_even_in_one_round(service):
    pairs = list(product(PREDICTORS, VALIDATORS))
    tracks = simulate(Scenario(movement="driven", scs_khz=30), len(pairs), 10, 0)
    predictor, queries = Predictor(ModelFolder.find(SUBJECT)), tracks.queries(9)

    def ask(ue):
        tas, rsrps = tracks.ta_index[ue].tolist(), tracks.rsrp_dbm[ue].tolist()
        setting = {
            "scs_khz": 30,
            "cell_radius_m": 2500,
            "predictor": pairs[ue][0],
            "validator": pairs[ue][1],
        }
        return predict(
            service,
            rsrp_dbm=rsrps[-1],
            history=list(map(past, tas, rsrps, strict=True))[:-1],
            **setting,
        )

    with ThreadPoolExecutor(10) as pool:
        answers = list(pool.map(ask, range(len(pairs))))
    auto = predictor.auto(queries)
    for ue, ((stap, stav), answer) in enumerate(zip(pairs, answers, strict=True)):
        ta_index = auto.ta_index if stap == "auto" else predictor.predict(stap, queries)
        valid = (
            auto.held_probability >= auto.threshold
            if stav == "auto"
            else predictor.validate(stav, queries)
        )
        assert (answer["ta_index"], answer["held_ta_valid"]) == (ta_index[ue], valid[ue])
        assert answer["confidence"] == (
            pytest.approx(auto.confidence[ue], abs=2e-4) if stap == "auto" else None
        )
        assert (answer["held_ta_valid_probability"] is None) == (stav != "auto")
        assert answer["history_used"] == (9 if "auto" in (stap, stav) or stap == "lstm" else 1)


def test_with_no_history_nothing_is_valid_and_a_weaker_signal_is_farther(service):
    near, far = (predict(service, rsrp_dbm=rsrp, cell_radius_m=5000) for rsrp in (-70, -125))
    assert near["ta_index"] + 20 < far["ta_index"]
    assert (near["held_ta_index"], near["held_ta_valid"], near["history_used"]) == (None, False, 0)


@pytest.mark.parametrize(
    ("ta_index", "radius_m"),
    [(0, 2500), (12, 2500), (25, 1500), (100, 1500), (1282, 500), (3846, None)],
)
def test_a_fresh_ta_stays_valid_even_beyond_the_radius(service, ta_index, radius_m):
    history = [past(ta_index, age_s=age_s) for age_s in (6, 4, 2)]
    for known in (history, history[-1:]):
        answer = predict(service, history=known, cell_radius_m=radius_m)
        assert abs(answer["ta_index"] - ta_index) <= 2
        assert answer["held_ta_valid"]


def test_age_a_changed_signal_and_the_callers_own_threshold_each_void_a_ta(service):
    def ask(age_s, **more):
        return predict(service, history=[past(12, age_s=age_s)], cell_radius_m=5000, **more)

    assert ask(5)["held_ta_valid_probability"] > ask(3600)["held_ta_valid_probability"] + 0.1
    assert not ask(3600, rsrp_dbm=-120)["held_ta_valid"]
    assert ask(5)["held_ta_valid"]
    assert not ask(5, valid_threshold=1)["held_ta_valid"]


def test_half_a_prefix_is_the_default_for_every_method(service):
    question = {"rsrp_dbm": -97, "history": [past(12)], "cell_radius_m": 2500}
    usual, half, papers = (
        predict(service, **question, **more)
        for more in ({}, *({"tolerance_cp": t} for t in (0.5, 1)))
    )
    assert usual == half
    assert usual["confidence"] < papers["confidence"] - 0.1
    question |= {"rsrp_dbm": -94.5, "validator": "threshold"}
    assert predict(service, **question, tolerance_cp=1)["held_ta_valid"]
    assert not predict(service, **question)["held_ta_valid"]


@pytest.mark.parametrize("validator", VALIDATORS)
def test_a_fixed_meters_ta_is_valid_whatever_its_signal_does(service, validator):
    told = {"max_speed_mps": 0, "tolerance_cp": 0.1, "valid_threshold": 1, "validator": validator}
    answer = predict(service, rsrp_dbm=-130, history=[past(12, -70)], **told)
    assert (answer["held_ta_valid"], answer["ta_index"], answer["confidence"]) == (True, 12, 1)


def test_a_bulk_answers_as_single_questions_do_and_a_bad_one_fails_alone(service):
    good = [{"rsrp_dbm": -80 - n % 40, "history": [past(n % 30)]} for n in range(300)]
    bad = [{"rsrp_dbm": -90, "validator": "svm"}, 7, {"rsrp_dbm": -90, "speed": 1}]
    response = service.post("/ta/predict/bulk", json={"requests": [*bad, *good]})
    results = response.raise_for_status().json()["results"]
    assert [result["error"]["status"] for result in results[:3]] == [422] * 3
    for row in (0, 100, 299):
        assert results[3 + row] == pytest.approx(predict(service, **good[row]), abs=2e-4)
    assert service.post("/ta/predict/bulk", json={"requests": good * 7}).status_code == 413
    assert service.post("/ta/observe/bulk", json={"requests": []}).json() == {"results": []}


@pytest.mark.parametrize(
    ("value", "probably"), [(-11, "uplink"), (45, "index"), (255, "unavailable"), (-955, "tenths")]
)
def test_an_impossible_rsrp_is_refused_with_what_it_probably_is(service, value, probably):
    assert probably in service.post("/ta/predict", json={"rsrp_dbm": value}).text
    assert predict(service, rsrp_dbm=-24)["ta_index"] < 10


def test_the_legacy_rule_takes_the_networks_settings(service):
    def valid(**settings):
        history = [past(12, -85, age_s=8)]
        return predict(service, history=history, validator="legacy", **settings)["held_ta_valid"]

    assert [valid(), valid(rsrp_threshold_db=6), valid(timer_s=10.24)] == [False, True, True]
    assert not valid(rsrp_threshold_db=6, timer_s=5.12)


UNAVAILABLE = (2147483647, 65535, -1)


@pytest.mark.parametrize(
    ("body", "field"),
    [
        *(({"rsrp_dbm": value}, "rsrp_dbm") for value in (*UNAVAILABLE, 0, 97, 255, True, "-90")),
        *(
            ({"history": [past(value)]}, "history[0].ta_index")
            for value in (*UNAVAILABLE, 3847, 1.5)
        ),
        ({"history": [past(1, age=5)]}, "history[0].age"),
        ({"history": [past(1, 5)]}, "history[0].rsrp_dbm"),
        ({"history": [past(1, age_s=-1)]}, "history[0].age_s"),
        ({"history": [past(1, age_s=1), past(1, age_s=9)]}, "history[1].age_s"),
        *(({"tolerance_cp": value}, "tolerance_cp") for value in (0, 2.1, "1")),
        ({"max_speed_mps": -1}, "max_speed_mps"),
        ({"scs_khz": 45}, "scs_khz"),
        ({"ue_id": "a"}, "ue_id"),
        ({"path_loss_exponent": 39}, "path_loss_exponent"),
        *(({"time": value}, "time") for value in (1.8e12, "2026-03-15T10:00:00", "soon", True)),
        ({"validator": "svm"}, "history"),
        ({"predictor": "lstm", "history": [past(1)] * 8}, "history"),
        ({"validator": "legacy", "timer_s": 5, "history": [past(1)]}, "timer_s"),
    ],
)
def test_bad_input_is_refused_by_name(service, body, field):
    response = service.post("/ta/predict", json={"rsrp_dbm": -91} | body)
    assert response.status_code == 422
    assert response.json()["error"]["message"].startswith(field)


rsrps = st.floats(-200, -20)


@given(
    rsrp_dbm=rsrps,
    history=st.lists(st.builds(past, st.integers(0, 3846), rsrps), min_size=9, max_size=14),
    age_s=st.none() | st.floats(0, LAST_TIME_S),
    setting=st.fixed_dictionaries(
        {
            "scs_khz": st.sampled_from([15, 120]),
            "cell_radius_m": st.none() | st.floats(10, 4e5),
            "path_loss_exponent": st.none() | st.floats(1, 8),
            "tolerance_cp": st.floats(0.1, 2),
            "max_speed_mps": st.none() | st.floats(0, 1e4),
            "predictor": st.sampled_from(("auto", *PREDICTORS)),
            "validator": st.sampled_from(VALIDATORS),
        }
    ),
)
def test_any_accepted_input_gets_a_usable_answer(service, rsrp_dbm, history, age_s, setting):
    history[-1]["age_s"] = age_s
    answer = predict(service, rsrp_dbm=rsrp_dbm, history=history, **setting)
    assert 0 <= answer["ta_index"] <= 3846
    if setting["predictor"] == "auto":
        assert 0 <= answer["confidence"] <= 1
