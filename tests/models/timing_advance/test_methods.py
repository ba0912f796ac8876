from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.folders.folder import ModelFolder
from models.timing_advance import observations, paper, relation, units
from models.timing_advance.evaluation import backtest, scoring
from models.timing_advance.predictor import PREDICTORS, SUBJECT, VALIDATORS, Predictor
from models.timing_advance.queries import COUNT, EXPONENT, MOVEMENT, TOLERANCE, TRAVEL, Queries
from models.timing_advance.simulation.simulator import Scenario, simulate
from models.timing_advance.training import examples

STEP_M = units.step_m(15)


@pytest.fixture(scope="module")
def predictor():
    return Predictor(ModelFolder.find(SUBJECT))


def holding(ta_index, rises_db, radius_m=2500, age_s=None):
    held = np.ones((len(rises_db), 1))
    past = held * units.to_metres(ta_index, STEP_M), held * -90, age_s and held * age_s
    return Queries.of(-90 - np.array(rises_db, float), STEP_M, radius_m, *past).limited(1)


def scores(predictor, scenario, paper_too=False, tolerance_cp=1):
    case = backtest.from_scenario(scenario, 3000, 77).limited(tolerance_cp)
    results = backtest.score(predictor, [case], paper_too)
    return (
        {row["method"]: row for row in rows} for rows in (results.predictors, results.validators)
    )


def test_the_equation_doubles_the_distance_for_k_log_2_and_can_leave_ta_0(predictor):
    queries = holding(10, [0, 9.1, -9.1]).given(EXPONENT, 3)
    assert predictor.predict("equation", queries).tolist() == [10, 21, 5]
    assert predictor.predict("equation", holding(0, [30]).given(EXPONENT, 3)).tolist() == [5]


def test_the_legacy_rule_passes_equality_and_needs_a_running_timer():
    queries = holding(10, [4.1, -4.1, 4.2, -4.2], age_s=5)
    assert paper.legacy(queries, 4.1, np.inf).tolist() == [True, True, False, False]
    assert not paper.legacy(queries, np.inf, 5).any()


@pytest.mark.parametrize(
    ("ta_index", "valid"),
    [(3, [1, 1, 1, 1, 0]), (15, [0, 1, 1, 0, 0]), (30, [0, 0, 1, 1, 1])],
    ids=["near the mast", "mid cell", "near the edge"],
)
def test_algorithm_1_drops_the_bound_that_no_move_can_cross(ta_index, valid):
    # At TA 15 equation 8's bounds are -15.1 and 7.9 dB.
    assert paper.threshold(holding(ta_index, [-40, -15, 7.8, 8, 40]), 40, 0).tolist() == valid


@pytest.mark.parametrize("method", ["l2boost", "svm", "adaboost"])
def test_equation_15_undoes_another_exponent(predictor, method):
    run = predictor.predict if method == "l2boost" else predictor.validate
    rises_db = np.arange(-30, 30.0)
    usual, halved = run(method, holding(15, rises_db)), holding(15, rises_db / 2)
    assert (run(method, halved.given(EXPONENT, 3.908 / 2)) == usual).all()
    assert (run(method, halved) != usual).any()


def test_in_the_papers_cell_auto_beats_the_papers_methods(predictor):
    predicted, validated = scores(predictor, Scenario("uma", 2500), paper_too=True)
    order = [backtest.LEARNED, "auto", "l2boost", "equation", backtest.KEEP]
    fallbacks = [predicted[method]["fallback_percent"] for method in order]
    assert fallbacks == sorted(fallbacks)
    assert fallbacks[0] < 7
    assert predicted[backtest.LEARNED]["calibration_error"] < 0.05
    for method in ("threshold", "svm", "adaboost", "auto", backtest.LEARNED):
        assert validated[method]["specificity_percent"] > 88, method
        assert validated[method]["sensitivity_percent"] > 38, method


@pytest.mark.parametrize(
    "scenario",
    [Scenario("umi", 800, 30, power_offset_db=-20), Scenario("rma", 8000, power_offset_db=15)],
    ids=str,
)
def test_a_learned_cell_is_calibrated_and_safe_in_other_networks(predictor, scenario):
    predicted, validated = scores(predictor, scenario)
    assert predicted[backtest.LEARNED]["calibration_error"] < 0.05
    assert validated[backtest.LEARNED]["specificity_percent"] > 90


@pytest.mark.parametrize("tolerance_cp", [0.5, 1])
@pytest.mark.parametrize(
    "scenario",
    [
        Scenario("umi", 1500),
        Scenario("umi", 2500, power_offset_db=-15),
        Scenario("uma", 2500, power_offset_db=-15),
        Scenario("rma", 5000),
        Scenario("uma", 1500, 60, "driven"),
    ],
    ids=str,
)
def test_nine_in_ten_invalid_tas_are_refused_in_rough_cells_too(predictor, scenario, tolerance_cp):
    _, validated = scores(predictor, scenario, tolerance_cp=tolerance_cp)
    assert validated["auto"]["specificity_percent"] >= 90
    assert validated[backtest.LEARNED]["specificity_percent"] >= 90


def test_no_method_predicts_out_of_reach_or_refuses_a_ta_that_cannot_be_wrong(predictor):
    queries, _ = examples.draw(1000, np.random.default_rng(6))
    queries = queries[(queries.rows[:, COUNT] >= 9) & (queries.held_age_s >= 0)]
    for speed_mps in (0, 0.01, 1.5, 30):
        asked = queries.limited(0.5, speed_mps)
        auto = predictor.auto(asked)
        for ta_index in (auto.ta_index, *(predictor.predict(m, asked) for m in PREDICTORS[1:])):
            away_m = abs(ta_index - asked.held_index) * asked.step_m
            assert (away_m <= speed_mps * asked.held_age_s * 1.0001).all()
        slow = speed_mps * asked.held_age_s < 3.9 * asked.step_m
        assert (auto.held_probability[slow] == 1).all()
        assert all(predictor.validate(m, asked)[slow].all() for m in VALIDATORS[1:])


def test_a_folder_of_0_1_0_gives_its_own_answers_and_takes_other_tolerances():
    folder = ModelFolder.find(SUBJECT, Path(__file__).parent / "format-1")
    queries = holding(20, np.arange(-20, 20.0), age_s=60)
    old_rows = np.delete(queries.rows, [TOLERANCE, TRAVEL, *np.r_[MOVEMENT]], axis=1)
    [own] = folder.session("auto.onnx").run(None, {"rows": old_rows})
    papers, half = (Predictor(folder).auto(queries.limited(cp)) for cp in (1, 0.5))
    np.testing.assert_allclose(np.transpose(papers[:3]), own[:, :3], atol=1e-3)
    assert (half.confidence < papers.confidence).all()


def test_history_tells_where_a_moving_ue_is_going(predictor):
    scenario = Scenario("rma", 5000, 15, "trajectories", "motorway", 40)
    predicted, _ = scores(predictor, scenario, paper_too=True)
    auto, lstm, kept = (
        predicted[name]["fallback_percent"] for name in ("auto", "lstm", backtest.KEEP)
    )
    assert auto < lstm < kept / 2


def test_answers_are_probabilities_whatever_the_batch_and_never_worse_than_the_held_ta(predictor):
    queries, _ = examples.draw(3000, np.random.default_rng(5), limited=True)
    answer = predictor.auto(queries)
    assert 0 <= answer.ta_index.min() <= answer.ta_index.max() <= units.MAX_TA_INDEX
    assert all(0 <= part.min() <= part.max() <= 1 for part in answer[1:])
    assert (answer.confidence >= answer.held_probability - 0.05).all()
    np.testing.assert_allclose(
        predictor.auto(queries[7:8]).confidence, answer.confidence[7], atol=1e-4
    )


def test_a_few_wild_observations_do_not_move_the_relation():
    tracks = simulate(Scenario(), 500, 2, 3)
    distance_m, rsrp_dbm = tracks.distance_m[:, 0], tracks.rsrp_dbm[:, 0]
    clean = relation.fit(distance_m, rsrp_dbm)
    wild_m, wild_dbm = np.repeat([1e5, 39, 3e5], 5), np.repeat([-45, -150, -190], 5)
    spoilt = relation.fit(np.append(distance_m, wild_m), np.append(rsrp_dbm, wild_dbm))
    assert 37 < clean[relation.SLOPE] < 47
    for part, within in (
        (relation.SLOPE, 1),
        (relation.LEVEL, 1),
        (relation.SPREAD, 0.5),
        (relation.EDGE, 0.03),
    ):
        assert spoilt[part] == pytest.approx(clean[part], abs=within)


def records(rows):
    return np.array(
        [(time_s, ue, ta, 15, -9000 - ta) for time_s, ue, ta in rows], observations.RECORD
    )


@given(st.integers(0, 2**32), st.integers(1, 400), st.integers(1, 40))
def test_the_kept_set_ignores_order_and_repeats(seed, ues, batches):
    rng = np.random.default_rng(seed)
    everything = records(
        zip(range(1500), rng.integers(0, ues, 1500), rng.integers(0, 5, 1500), strict=True)
    )
    kept = everything[:0]
    for batch in np.array_split(rng.permutation(np.tile(np.arange(1500), 2)), batches):
        kept = observations.merge(kept, everything[batch])
    assert len(kept) == observations.CAPACITY
    assert kept.tobytes() == observations.merge(everything[:0], everything).tobytes()


def test_one_talkative_meter_neither_evicts_nor_outweighs_the_others():
    others = records((ue, ue, ue % 30) for ue in range(1, 201))
    kept = observations.merge(records([]), others)
    kept = observations.merge(kept, records((1000 + time_s, 0, 3) for time_s in range(5000)))
    assert np.count_nonzero(kept["ue"]) == 200
    assert observations.fit(kept)[relation.OBSERVATIONS] == 204


def test_observations_dated_in_the_future_give_way_to_the_others():
    kept = observations.merge(records([]), records((9e9 + ue, ue, 1) for ue in range(1024)), 500)
    kept = observations.merge(kept, records((ue, ue, 2) for ue in range(400)), 500)
    assert np.count_nonzero(kept["ta_index"] == 2) == 400


def test_the_measures_on_a_case_worked_by_hand():
    valid = np.array([1, 1, 1, 0, 0], bool)
    accepted = np.array([1, 1, 0, 1, 0], bool)
    expected = [60, 40, 20, 200 / 3, 50]
    assert list(scoring.validation_scores(accepted, valid).values()) == pytest.approx(expected)
    assert scoring.calibration_error(
        np.array([0.95, 0.95, 0.95, 0.95, 0.1]), valid
    ) == pytest.approx(0.18)
    change_db = np.array([1, -5, 9, 2, -6])
    assert scoring.legacy_matching(change_db, accepted, valid).tolist() == [1, 1, 0, 1, 0]
