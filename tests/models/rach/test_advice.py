"""Advice in closed loop on simulated cells. Slots of 20 ms keep the simulations short."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.folders.folder import ModelFolder
from models.rach import backoff, barring, layout, step
from models.rach.evaluation import control_study
from models.rach.evaluation.announcements import Announcements
from models.rach.predictor import FreshSlots, Predictor
from models.rach.simulation import clocked
from models.rach.simulation.closed_loop import (
    Advised,
    ControlledCells,
    LongestBackoff,
    Station,
    no_control,
    run,
)
from models.rach.simulation.scenarios import NAMED
from models.rach.simulation.simulator import Cell

PLAIN = Cell((), slot_ms=20, backoff_ms=60)


@pytest.fixture(scope="module")
def predictor():
    return Predictor(ModelFolder.find("rach"))


def advice_over_time(predictor, cells, station, seconds):
    """The cells at the end, and the advice [updates, 2, cells]."""
    controller, given = Advised(predictor, len(cells)), []

    def recorded(controlled):
        given.append(controller(controlled))
        return given[-1]

    return run(ControlledCells(cells, 1, station), recorded, seconds), np.array(given)


def clocked_cell(cell=PLAIN, period_s=45):
    turns = [clocked.burst(cell, 1.6, 8, 12 + turn * period_s) for turn in range(7)]
    return replace(cell, groups=(clocked.steady(cell, 0.2), *turns))


@pytest.mark.parametrize("station", [Station(10), Station(80, bin_slots=50)], ids=str)
def test_barring_is_in_force_when_a_recurring_burst_arrives(predictor, station):
    cells = [clocked_cell(), clocked_cell(replace(PLAIN, grants_per_slot=8))]
    announcements = Announcements(Advised(predictor, len(cells)))
    controlled = run(ControlledCells(cells, 0, station), announcements, 320)
    for cell in np.eye(len(cells), dtype=bool):
        assert controlled.outcome(0, cell)["dropped_percent"] > 8
        assert controlled.outcome(270, cell)["dropped_percent"] < 4
    assert announcements.columns()["announced_percent"] == 100


@pytest.mark.parametrize(("slot_ms", "bin_slots"), [(10, 100), (40, 1), (640, 1)])
def test_a_busy_but_steady_cell_is_left_alone(predictor, slot_ms, bin_slots):
    plain = Cell((), slot_ms=slot_ms, backoff_ms=4 * slot_ms)
    kinds = [plain, replace(plain, preambles=12), replace(plain, grants_per_slot=4)]
    cells = [
        replace(kind, groups=(clocked.steady(kind, load),))
        for kind in kinds
        for load in (0, 0.6, 0.8, 0.9)
    ]
    _, advice = advice_over_time(predictor, cells, Station(1.5, 8192, bin_slots), 40 + slot_ms / 8)
    assert (advice[:, 0] == 1).all()
    assert (advice[:, 1] == plain.backoff_ms).all()


def test_on_reference_cells_either_lever_cuts_drops_for_little_delay(predictor):
    cells = [NAMED["reference"]] * 16

    def outcome(station, controller=None):
        controller = controller or Advised(predictor, len(cells))
        return run(ControlledCells(cells, 1, station), controller, 50).outcome()

    free, barred = outcome(Station(), no_control), outcome(Station())
    assert barred["dropped_percent"] < 0.4 * free["dropped_percent"]
    assert barred["mean_delay_s"] < 0.2
    backed_off, rule = (outcome(Station(None, 1920), each) for each in (None, LongestBackoff(0.3)))
    assert backed_off["dropped_percent"] < 0.03 * free["dropped_percent"]
    assert backed_off["mean_delay_s"] < rule["mean_delay_s"]


def test_a_storm_is_held_back_while_it_lasts_and_the_usual_settings_return(predictor):
    cell = replace(PLAIN, groups=(clocked.steady(PLAIN, 0.1), clocked.burst(PLAIN, 3, 10, 10)))
    _, advice = advice_over_time(predictor, [cell], Station(1.5, 960), 80)
    factors, backoffs_ms = advice[..., 0].T
    assert (factors[:20] == 1).all()
    assert (backoffs_ms[:20] == 60).all()
    assert (factors[26:38] < 1).all()
    assert (backoffs_ms[24:38] == 960).all()
    assert set(backoffs_ms) <= set(backoff.LTE_AND_NR_MS)
    assert (advice[-20:, :, 0] == (1, 60)).all()


def test_an_nb_iot_cell_is_saved_by_its_own_table(predictor):
    plain = Cell((), 48, 640, backoff_ms=2048, response_ms=500)
    cells = [replace(plain, groups=(clocked.steady(plain, 0.2), clocked.burst(plain, 2, 120, 60)))]
    station = Station(None, 524288)
    controlled, advice = advice_over_time(predictor, cells, station, 700)
    free = run(ControlledCells(cells, 1, station), no_control, 700)
    assert controlled.outcome()["dropped_percent"] < 0.1 * free.outcome()["dropped_percent"]
    assert np.isnan(advice[:, 0]).all()
    assert set(advice[:, 1, 0]) <= set(backoff.NB_IOT_MS)
    assert advice[-1, 1, 0] == 2048


def test_the_usual_backoff_is_the_operators_and_never_our_own(predictor):
    kept = step.blank(predictor, 1)

    def advised_ms(occupied, in_force_ms, seconds, reset=False):
        nonlocal kept
        conditions = layout.conditions([54], split_known=False, backoff_ms=in_force_ms)
        counts = np.full((1, 100), occupied)
        fresh = FreshSlots.of_equal_length(counts, 0 * counts, conditions)
        levers = step.Levers(np.array([np.nan]), np.array([960.0]))
        for _ in range(2 * seconds):
            kept, outlook = step.advance(predictor, kept, fresh, None, np.array([reset]), levers)
            reset = False
        return outlook.backoff_ms[0]

    assert advised_ms(4, 20, 5) == 20
    assert advised_ms(4, 25, 1) == 25
    assert advised_ms(54, 25, 3) == 960
    assert advised_ms(4, 960, 30, reset=True) == 25  # a controller that is slow to obey
    assert advised_ms(4, 25, 15) == 25
    assert advised_ms(4, 40, 1) == 40


@pytest.mark.parametrize(
    ("max_ms", "slot_ms", "longest_ms"),
    [
        *[(960, 10, 960), (1920, 5, 1920), (5000, 5, 1920), (512, 5, 480), (960, 160, 960)],
        *[(1024, 40, 1024), (5000, 640, 4096), (4096, 5, 4096), (9, 5, 0)],
    ],
)
def test_the_table_follows_from_the_longest_backoff_and_the_slot(max_ms, slot_ms, longest_ms):
    assert backoff.allowed(*np.array([[1e9], [max_ms], [slot_ms]], float)) == [longest_ms]


@given(st.floats(0, 10), st.floats(0, 1), st.floats(0, 13))
def test_a_factor_is_allowed_holds_still_and_tightens_with_demand(load, in_force, barred_s):
    def factor(demand, held):
        return barring.factor(*np.array([[demand], [demand * 1.1], [0], [held], [barred_s]]))[0]

    advised = factor(load, in_force)
    assert advised in barring.FACTORS[1:]
    assert factor(load, advised) == advised
    assert factor(load * 1.1, in_force) <= advised


def test_the_ledgers_delay_is_the_devices_own():
    controlled = run(ControlledCells([clocked_cell()], 0, Station(0, 960)), LongestBackoff(0.3), 20)
    ours, theirs = controlled.outcome(), controlled.simulator.outcome()
    assert ours["mean_delay_s"] == pytest.approx(theirs.mean_delay_s)
    assert ours["dropped_percent"] == pytest.approx(100 * theirs.dropped_share)


def test_the_study_sets_the_advice_beside_the_best_plain_rule(predictor):
    sweep, compared, _ = control_study.study(predictor, "nb-iot", 4, 500, 0, None, 65536)
    free, rule, advice = compared.rows
    assert [row["control"] for row in compared.rows] == ["none", "backoff", "forecast"]
    assert rule in sweep.rows
    assert advice["dropped_percent"] < free["dropped_percent"]
