import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from harness.cells import post, storm_counts, update
from models.folders.folder import ModelFolder
from models.rach.data.traces import CellSettings, Trace
from models.rach.evaluation import uncertainty
from models.rach.evaluation.backtest import against_baselines, compare
from models.rach.evaluation.forecasters import Persistence, Prediction, Served
from models.rach.evaluation.scoring import score
from models.rach.evaluation.simulated import traces_of
from models.rach.evaluation.truth import Truth, congestion_of, history_updates, runs
from models.rach.predictor import Predictor
from models.rach.simulation.runs import simulate


@pytest.fixture(scope="module")
def predictor():
    return Predictor(ModelFolder.find("rach"))


def recorded(slots, cell=0):
    succeeded, collided = storm_counts()[cell].take(slots, axis=1)
    return Trace("a", CellSettings(54), np.asarray(slots)[::100], succeeded + collided, collided)


def steady(values, name="a", level=1, **settings):
    return Trace.unbroken(name, CellSettings(54, **settings), np.full(values, level, np.float32))


def test_a_backtest_meets_gaps_as_the_service_does(predictor, service, new_id):
    slots = np.r_[0:500, 1000:4000, 4300:8300, 8400:9000]
    truth, cell_id = Truth([recorded(slots)]), new_id()
    served = Served(truth.timeline, predictor)
    for rows, start in zip(truth.timeline.ticks(), slots[::100].tolist(), strict=True):
        answer = post(service, cell_id, update(start, start + 100))
        ours = served.predict(rows, 1).counts[0, 0, :200]
        np.testing.assert_allclose(ours, answer["forecast"]["succeeded"], atol=0.02)
    made_at = slots[::100][truth.scored] + 100
    assert made_at.tolist() == [*range(7300, 8000, 100), 8500, 8600]


def test_cells_of_any_length_and_time_scale_score_as_they_do_apart(predictor):
    first, second = recorded(range(7300)), recorded(range(8300), 1)
    slow = Trace.unbroken("b", CellSettings(54, 640), first.occupied[:480], first.collided[:480])
    together = compare(predictor, [first, slow, second])["flsp"]
    apart = [compare(predictor, [trace])["flsp"].mse for trace in (first, slow, second)]
    assert together.truth.forecasts().tolist() == [10, 21, 20]
    np.testing.assert_allclose(together.cell_mse, np.mean(apart, axis=1), rtol=1e-3)
    np.testing.assert_allclose(together.mse, np.average(apart, 0, [10, 21, 20]), rtol=1e-3)


@pytest.mark.parametrize(
    ("slot_ms", "slots", "history_slots"),
    [(5, 7000, 6000), (10, 99_000, 3000), (1, 99_000, 30_000), (1, 9500, 6000), (2560, 999, 60)],
)
def test_history_is_a_length_of_time(slot_ms, slots, history_slots):
    trace = steady(slots, slot_ms=slot_ms)
    assert history_updates(trace) * trace.settings.update_slots == history_slots


def test_an_error_against_bins_is_against_each_bins_mean():
    totals = np.tile([0, 400], 30).astype(np.float32)
    truth = Truth([Trace.unbroken("a", CellSettings(54, bin_slots=200), totals)])
    assert score(Persistence(truth.timeline), truth).mse.tolist() == [4, 4, 0, 0]


def test_congestion_comes_from_the_best_that_a_trace_knows():
    blind, storm = steady(2000, slot_ms=10), np.zeros(2000)
    storm[1000:1400] = 1
    assert not congestion_of(blind).any()
    for truth in ({"attempts": 1 + 50 * storm}, {"dropped": 3 * storm}):
        [[start, end]] = runs(congestion_of(replace(blind, **truth)))
        assert (start, end) == pytest.approx((1000, 1400), abs=26)


class Flags:
    """Flags at the ends of these rows."""

    stateless = True

    def __init__(self, rows):
        self.rows = list(rows)

    def predict(self, rows, resolution_slots):
        flags = np.outer(np.isin(rows, self.rows), [1.0, 1.0])
        return Prediction(np.zeros((len(rows), 3, 400), np.float32), flags)


def test_a_drop_counts_only_if_the_flag_was_up_before_it():
    storm = np.zeros(10_000)
    storm[5000:5400] = 1  # updates 100 to 107
    trace = replace(steady(10_000, slot_ms=10), attempts=1 + 4 * storm, dropped=storm)
    truth = Truth([trace])
    columns = score(Flags([*range(101, 110), 150, 151]), truth).flag_columns()
    assert columns["drops_flagged"] == 6 / 8
    assert columns["calm_flagged"] == pytest.approx(2 / (141 - 15), rel=0.02)


def test_the_verdict_names_what_was_not_scored_and_where_the_model_loses():
    burst = steady(8000, "warming")
    burst.occupied[500:1500] = 50
    truth = Truth([burst, steady(8000, "idle", level=0)])
    scores = {
        "flsp": score(Flags([]), truth),
        "persistence": score(Persistence(truth.timeline), truth),
    }
    tables = {table.name: table.rows for table in against_baselines(scores)}
    text = " ".join(row["text"] for row in tables["verdict"])
    assert "No congestion was scored" in text
    assert "1 episode of congestion began in a warm-up and was not scored, the first at 2." in text
    assert "loses to persistence in 1 of 2 cells: warming." in text
    assert (tables["warnings"][0]["missed"], tables["warnings"][0]["not_scored"]) == (0, 1)


def test_memory_follows_the_rows_and_not_the_slots_or_the_longest_cell():
    traces = [steady(5000, bin_slots=200), *(steady(40, bin_slots=200) for _ in range(200))]
    tracemalloc.start()
    truth = Truth(traces)
    score(Persistence(truth.timeline), truth)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6  # padded to the longest and expanded, one array would be 800 MB


def test_intervals_cover_and_probabilities_are_calibrated(predictor):
    traces = traces_of(simulate("storm", 20, 16000, 2))
    intervals, reliability, warnings = uncertainty.study(predictor, traces)
    ours, persistence = intervals.rows
    assert ours["covered"] >= 0.88
    assert ours["interval_score"] < persistence["interval_score"]
    gaps = [abs(row["mean_probability"] - row["came"]) for row in reliability.rows]
    assert np.average(gaps, weights=[row["forecasts"] for row in reliability.rows]) < 0.03
    assert warnings.rows[1]["median_lead_s"] > warnings.rows[3]["median_lead_s"]
