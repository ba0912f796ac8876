import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.folders.folder import ModelFolder
from models.rach.barring import FACTORS, advise
from models.rach.data.traces import Traces
from models.rach.evaluation import uncertainty
from models.rach.predictor import Predictor
from models.rach.simulation import closed_loop
from models.rach.simulation.runs import simulate
from models.rach.simulation.scenarios import NAMED, tr_cell
from models.rach.simulation.simulator import Cell
from models.rach.simulation.traffic import Group


@pytest.fixture(scope="module")
def predictor():
    return Predictor(ModelFolder.find("rach"))


def advice_over_time(predictor, cell, updates):
    cells, controller = (
        closed_loop.ControlledCells([cell] * 3, 1, 1.5),
        closed_loop.ForecastControl(predictor, 3),
    )
    advice = []
    for _ in range(updates):
        advice.append(controller(cells.step(), cells))
        cells.announce(advice[-1])
    return np.array(advice)


def test_advice_cuts_drops_on_the_reference_cell_for_little_delay(predictor):
    def outcome(controller):
        cells = closed_loop.ControlledCells([NAMED["reference"]] * 30, 1, 1.5)
        return closed_loop.run(cells, controller, 20000).simulator.outcome()

    free, advised = (
        outcome(closed_loop.no_control),
        outcome(closed_loop.ForecastControl(predictor, 30)),
    )
    assert advised.dropped_share < 0.25 * free.dropped_share
    assert advised.mean_delay_s < 0.15


def test_a_busy_but_steady_cell_is_not_barred_into_a_backlog(predictor):
    busy = Cell((Group(round(0.8 * 54 / math.e * 200 * 60), period_s=60),))
    cells = closed_loop.ControlledCells([busy] * 3, 1, 1.5)
    closed_loop.run(cells, closed_loop.ForecastControl(predictor, 3), 20000)
    assert cells.simulator.outcome().mean_delay_s < 0.25


def test_a_quiet_cell_is_never_barred(predictor):
    assert (advice_over_time(predictor, NAMED["quiet"], 100) == 1).all()


def test_a_storm_stays_barred_while_it_lasts_and_is_released_after(predictor):
    advice = advice_over_time(predictor, tr_cell(2, 30000, first_event_s=10), 120)
    assert (advice[:20] == 1).all()
    assert (advice[24:36] < 1).all()
    assert (advice[-40:] == 1).all()


@given(st.floats(0, 10), st.floats(0, 1), st.floats(0, 120), st.floats(0, 13))
def test_advice_is_allowed_holds_still_and_tightens_with_demand(load, in_force, delay_s, barred_s):
    def factor(demand, current):
        return advise(
            np.full((1, 2, 13), np.log(demand + 0.5), np.float32),
            [current],
            np.array([barred_s]),
            delay_s,
        )[0]

    advised = factor(load, in_force)
    assert advised in FACTORS[1:]
    assert factor(load, advised) == advised
    assert factor(load * 1.1, in_force) <= advised


def test_intervals_cover_and_probabilities_are_calibrated(predictor):
    intervals, reliability, warnings = uncertainty.study(
        predictor, Traces.of(simulate("storm", 20, 16000, 2))
    )
    ours, persistence = intervals.rows
    assert ours["covered"] >= 0.88
    assert ours["interval_score"] < persistence["interval_score"]
    gaps = [abs(row["mean_probability"] - row["came"]) for row in reliability.rows]
    assert np.average(gaps, weights=[row["forecasts"] for row in reliability.rows]) < 0.03
    assert warnings.rows[1]["median_lead_s"] > warnings.rows[3]["median_lead_s"]
