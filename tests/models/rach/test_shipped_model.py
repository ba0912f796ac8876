"""What the shipped networks must do, on simulated cells that they were not trained on."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

from models.folders.folder import ModelFolder
from models.rach import step
from models.rach.evaluation.backtest import compare
from models.rach.evaluation.forecasters import Served
from models.rach.evaluation.scoring import score
from models.rach.evaluation.simulated import traces_of
from models.rach.evaluation.timeline import Timeline
from models.rach.evaluation.truth import Truth, savitzky_golay
from models.rach.predictor import FreshSlots, Predictor
from models.rach.simulation.clocked import steady
from models.rach.simulation.contention import Cell
from models.rach.simulation.runs import run, simulate
from models.rach.simulation.scenarios import NAMED
from models.rach.simulation.traffic import Group


@pytest.fixture(scope="module")
def predictor():
    return Predictor(ModelFolder.find("rach"))


@pytest.fixture(scope="module")
def reference():
    return traces_of(simulate("reference", cells=24, slots=14000, seed=3))


def occupied_alone(traces):
    return [replace(trace, collided=None) for trace in traces]


@pytest.mark.parametrize(("shipped", "share"), [("default", 0.5), ("paper", 0.65)])
def test_it_beats_its_baselines_on_the_reference_cell(reference, shipped, share):
    predictor = Predictor(ModelFolder.find("rach", shipped=shipped))
    flsp, persistence, rolling = compare(predictor, reference, [0]).values()
    assert flsp.mse[0] < 0.85 * persistence.mse[0]
    assert flsp.mse[-1] < share * persistence.mse[-1]
    assert flsp.mse[-1] < 0.85 * rolling.mse[-1]
    assert flsp.f1_columns()["f1_200"] > 0.85


@pytest.mark.parametrize(
    ("scenario", "slots"),
    [("4-grants", 12000), ("blind-receiver", 7000), ("160-ms", 1800), ("nb-iot", 1500)],
)
def test_it_flags_storms_at_any_limit_and_time_scale(predictor, scenario, slots):
    traces = occupied_alone(traces_of(simulate(scenario, 16, slots, seed=1)))
    ours, persistence = compare(predictor, traces).values()
    assert ours.flag_columns()["drops_flagged"] > 0.85
    assert ours.flag_columns()["calm_flagged"] < 0.02
    assert (ours.mse < persistence.mse).all()


@pytest.mark.parametrize(
    ("scenario", "busiest"),
    # A blind receiver's count is the same at half its peak load as in a mild storm.
    [("reference", 0.85), ("4-grants", 0.6), ("160-ms", 0.6), ("blind-receiver", 0.4)],
)
def test_a_healthy_cell_is_never_flagged(predictor, scenario, busiest):
    cell = NAMED[scenario]
    cells = [replace(cell, groups=(steady(cell, load),)) for load in (0.02, 0.1, 0.25, busiest)]
    traces = occupied_alone(traces_of(run(cells, round(30_000 / cell.slot_ms), seed=2)))
    timeline = Timeline(traces)
    served = Served(timeline, predictor)
    assert max(served.forecast(rows).probability(400).max() for rows in timeline.ticks()) < 0.5


def test_it_expects_a_crowd_that_never_gives_up_to_stay(predictor):
    crowd = Group(600, event_s=(0.3, 0.3), first_event_s=3, tick_s=0.003)
    cell = Cell((crowd,), 12, slot_ms=1, max_transmissions=2**30, backoff_ms=0, response_ms=9)
    ours, persistence = compare(predictor, traces_of(run([cell], 9000, 4))).values()
    assert persistence.mse.min() > 5
    assert (ours.mse < 1.02 * persistence.mse).all()


def test_it_beats_persistence_under_any_controller(predictor):
    traces = traces_of(simulate("large-bursts", 16, 9000, seed=5, barred=True), levers_told=True)
    ours, persistence = compare(predictor, traces).values()
    assert (ours.mse < persistence.mse).all()


def test_a_cell_that_has_run_for_a_day_forecasts_like_a_fresh_one(predictor, reference):
    history = [
        np.concatenate([getattr(t, k) for t in reference])[None] for k in ("occupied", "collided")
    ]
    fresh = FreshSlots.of_equal_length(*history, reference[0].conditions()[None])
    state = predictor.blank(1)
    for _ in range(24 * 3600 * 200 // history[0].size):
        state, _ = predictor.update(state, fresh)
    truth = Truth(reference)
    kept = step.blank(predictor, len(reference))._replace(memory=state.repeat(len(reference), 0))
    aged, new = (score(Served(truth.timeline, predictor, k), truth).mse for k in (kept, None))
    np.testing.assert_allclose(aged, new, rtol=0.02)


def test_a_forecast_does_not_depend_on_later_slots(predictor, reference):
    def sixtieth(traces):
        timeline = Timeline(traces)
        served = Served(timeline, predictor)
        ticks = zip(range(60), timeline.ticks(), strict=False)
        return [served.predict(rows, 1).counts for _, rows in ticks][-1]

    assert np.array_equal(sixtieth(reference), sixtieth([trace[:60] for trace in reference]))


def test_the_papers_filter_matches_scipy(reference):
    values = reference[0].occupied.astype(np.float32)
    expected = signal.savgol_filter(values, 97, 2, mode="mirror")
    np.testing.assert_allclose(savitzky_golay(values), expected, atol=1e-3)
