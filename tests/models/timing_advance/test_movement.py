from dataclasses import replace

import numpy as np
import pytest

from models.folders.folder import ModelFolder
from models.timing_advance import movement
from models.timing_advance.evaluation import backtest
from models.timing_advance.predictor import SUBJECT, Predictor
from models.timing_advance.simulation.simulator import Scenario, among_meters, simulate

PREDICTOR = Predictor(ModelFolder.find(SUBJECT))


def learned(tracks):
    results = backtest.score(PREDICTOR, [backtest.from_tracks("", tracks, 1)], paper_too=False)
    return results.predictors[-1] | results.validators[-1]


@pytest.mark.parametrize("noise_db", [1, 4])
def test_a_new_meter_keeps_its_ta_where_none_was_seen_to_move(noise_db):
    tracks = simulate(Scenario("umi", power_offset_db=-20), 2000, 4, 1)
    scores = learned(among_meters(tracks, 1, noise_db, np.random.default_rng(0)))
    assert scores["sensitivity_percent"] > 97
    assert scores["mean_error_steps"] < 0.5


@pytest.mark.parametrize("moving", ["scattered", "driven"])
def test_invalid_tas_are_still_refused_where_a_tenth_move(moving):
    tracks = simulate(Scenario("uma", 1500, 60, moving), 8000, 4, 2)
    scores = learned(among_meters(tracks, 0.9, 1.5, np.random.default_rng(0)))
    assert scores["specificity_percent"] >= 90
    assert scores["sensitivity_percent"] > 20


def test_a_moment_without_a_move_says_nothing_of_an_hour():
    tracks = among_meters(simulate(Scenario(), 500, 4, 1), 1, 1, np.random.default_rng(0))
    tracks = replace(tracks, time_s=np.tile([0.0, 1, 2, 3600], (500, 1)))
    case = backtest.from_tracks("", tracks, 1)
    assert case.learned.rows[0, backtest.MOVEMENT][movement.STAYED] == 250
    unwatched = case.learned.given(backtest.MOVEMENT, 0)
    np.testing.assert_array_equal(PREDICTOR.auto(case.learned), PREDICTOR.auto(unwatched))


def test_a_round_of_meters_does_not_wipe_out_the_cars_in_any_order():
    rng = np.random.default_rng(0)
    ues = rng.integers(2**32, size=3000)
    seen = [(n, ue, 600, 9 * (n < 300), 1) for n, ue in enumerate(ues)]  # the cars come first
    records = np.array(seen, movement.RECORD)
    kept = records[:0]
    for batch in np.array_split(records, 30):
        kept = movement.merge(kept, batch)
    assert len(kept) == movement.CAPACITY
    assert 15 < movement.fit(kept)[movement.MOVED] < 40
    assert kept.tobytes() == movement.merge(records[:0], rng.permutation(records)).tobytes()
