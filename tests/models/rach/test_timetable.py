"""Each cell's timetable, learnt from simulated counts through the served step."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.folders.folder import ModelFolder
from models.rach import bursts, layout, step
from models.rach.predictor import FreshSlots, Predictor
from models.rach.simulation.clocked import burst, steady
from models.rach.simulation.simulator import Cell, Simulator
from models.rach.timetable import Timetable

SLOT_MS, SECONDS, PERIOD_S = 20, 480, 40
SLOTS_PER_S = 1000 // SLOT_MS
PLAIN = Cell((), slot_ms=SLOT_MS, backoff_ms=60)
TURNS_S = np.arange(15, SECONDS, PERIOD_S)
OVERLOAD_AFTER_S = 1.3  # Beta(3, 4) over 8 s, on its way to twice capacity
rng = np.random.default_rng(0)
STORIES = {
    "clocked": TURNS_S,
    "missed a turn": np.delete(TURNS_S, 7),
    "stopped": TURNS_S[:7],
    "moved": TURNS_S + 17 * (np.arange(len(TURNS_S)) > 6),
    "two timetables": [*np.arange(15, SECONDS, 60), *np.arange(45, SECONDS, 60) - 8],
    "every 20 s": np.arange(15, SECONDS, 20),
    "random": np.cumsum(12 + rng.exponential(25, 20)),
    "calm": [],
}
ROW = {name: row for row, name in enumerate(STORIES)}


@pytest.fixture(scope="module")
def predictor():
    return Predictor(ModelFolder.find("rach"))


@pytest.fixture(scope="module")
def occupied():
    def cell(starts_s):
        turns = (
            burst(PLAIN, rng.normal(1.8, 0.15), 8, start_s + rng.normal(0, 0.2))
            for start_s in starts_s
        )
        return replace(PLAIN, groups=(steady(PLAIN, 0.2), *turns))

    counts = Simulator([*map(cell, STORIES.values())], 0).step(SECONDS * SLOTS_PER_S)
    return counts.succeeded + counts.collided


def fresh(occupied, from_s, to_s, bin_slots=1):
    counts = occupied[:, round(from_s * SLOTS_PER_S) : round(to_s * SLOTS_PER_S)]
    counts = counts.reshape(len(counts), -1, bin_slots).sum(axis=2)
    conditions = layout.conditions(np.full(len(counts), 54), SLOT_MS, False, bin_slots)
    return FreshSlots.of_equal_length(counts, 0 * counts, conditions)


@pytest.fixture(scope="module")
def after(predictor, occupied):
    """What was kept and told, by the time of the update."""
    kept, history = step.blank(predictor, len(occupied)), {}
    for now_s in np.arange(0.5, SECONDS + 0.1, 0.5):
        kept, _ = history[now_s] = step.advance(
            predictor, kept, fresh(occupied, now_s - 0.5, now_s)
        )
    return history


def told(after, story, at_s):
    return after[at_s][1].recurring[ROW[story]]


def announces(recurring, in_s):
    return recurring["seen"] > 0 and abs(recurring["starts_in_s"] - in_s - OVERLOAD_AFTER_S) < 1.2


def test_a_burst_is_announced_from_its_sixth_turn_and_is_under_way_while_it_lasts(after):
    assert told(after, "clocked", TURNS_S[2] - 10)["seen"] == 0
    for turn, start_s in enumerate(TURNS_S[5:], 5):
        recurring = told(after, "clocked", start_s - 20)
        assert announces(recurring, 20)
        assert recurring["seen"] == turn
        assert recurring["period_s"] == pytest.approx(PERIOD_S, abs=0.3)
        assert recurring["duration_s"] == pytest.approx(4, abs=1.5)
        assert 0.85 < recurring["probability"] < 1
        assert told(after, "clocked", start_s + 3)["starts_in_s"] == 0
        assert announces(told(after, "clocked", start_s + 8), PERIOD_S - 8)


def test_a_missed_turn_lowers_the_probability_and_is_not_said_to_last(after):
    assert told(after, "missed a turn", TURNS_S[7] + 4)["starts_in_s"] > 30
    before, then, later = (told(after, "missed a turn", s - 10) for s in TURNS_S[7:10])
    assert announces(then, 10)
    assert then["probability"] < later["probability"] < before["probability"]


def test_a_burst_that_stopped_is_dropped_within_three_periods_and_then_forgotten(after):
    assert told(after, "stopped", TURNS_S[8] + 10)["seen"] == 0
    assert after[SECONDS][0].tracking["entries"][ROW["stopped"]] == 0


def test_a_burst_that_moved_is_followed_after_two_turns(after):
    for start_s in STORIES["moved"][9:]:
        assert announces(told(after, "moved", start_s - 10), 10)
    assert after[SECONDS][0].tracking["entries"][ROW["moved"]] == 1


@pytest.mark.parametrize("story", ["two timetables", "every 20 s"])
def test_the_soonest_burst_is_announced(after, story):
    for start_s in sorted(STORIES[story])[12:]:
        assert announces(told(after, story, start_s - 10), 10)


def test_random_bursts_announce_nothing_and_a_calm_cell_stores_nothing(after):
    for kept, outlook in after.values():
        assert not outlook.recurring["seen"][[ROW["random"], ROW["calm"]]].any()
        assert kept.timetables[ROW["calm"]] == b""


def test_the_forecast_its_intervals_and_the_flag_expect_the_burst(predictor, occupied, after):
    errors, covered, row = [], [], ROW["clocked"]
    for now_s in np.arange(TURNS_S[5] - 10, SECONDS - 2, 0.5):
        kept, outlook = after[now_s]
        alone = predictor.forecast(kept.memory, fresh(occupied, 0, 1).conditions)
        came = fresh(occupied, now_s + 1.5, now_s + 2).counts[0].reshape(len(occupied), -1)[row]
        guesses = [each.counts(100)[row, 2, 75:] for each in (outlook.forecast, alone)]
        errors.append([np.square(guess - came).mean() for guess in guesses])
        lower, upper = (bound[row, 2, 75:] for bound in outlook.forecast.interval(0.9, 100))
        covered.append((lower <= came) & (came <= upper))
        assert (outlook.forecast.shares[:, :2].sum(axis=1) < 1 + 1e-5).all()
    with_timetable, without = np.mean(errors, axis=0)
    assert with_timetable < 0.5 * without
    assert np.mean(covered) > 0.87
    for start_s in TURNS_S[6:]:  # nothing shows in the counts yet
        assert after[start_s - 0.5][1].forecast.probability(200)[row] > 0.5
        assert after[start_s - 8][1].forecast.probability(200)[row] < 0.1
    assert after[TURNS_S[7] + 3][1].forecast.probability(200)[ROW["missed a turn"]] < 0.1


def test_a_read_gives_the_last_outlook_and_a_step_changes_nothing_given(predictor, occupied, after):
    for now_s in TURNS_S[6] + np.array([-1, 3, 20]):
        kept, outlook = after[now_s]
        slots, before = fresh(occupied, now_s, now_s + 5), kept.tracking.tobytes()
        step.advance(predictor, kept, slots, np.full(len(occupied), 999))
        assert kept.tracking.tobytes() == before
        again = step.read(predictor, kept, slots.conditions)
        assert again.recurring.tobytes() == outlook.recurring.tobytes()
        np.testing.assert_allclose(again.forecast.shares, outlook.forecast.shares, atol=1e-6)


@pytest.mark.parametrize("bin_slots", [1, SLOTS_PER_S])
def test_a_backfill_and_one_total_a_second_teach_the_timetable_too(predictor, occupied, bin_slots):
    kept = step.blank(predictor, len(occupied))
    for from_s, to_s in pairwise([0, 7, 130, TURNS_S[6] - 15]):
        kept, outlook = step.advance(predictor, kept, fresh(occupied, from_s, to_s, bin_slots))
    assert announces(outlook.recurring[ROW["clocked"]], 15)
    assert (kept.tracking["seen_slots"] == to_s * SLOTS_PER_S).all()


def test_a_timetable_outlives_a_gap_and_new_weights_but_not_a_reset(predictor, occupied, after):
    row, left_s, back_s = ROW["clocked"], TURNS_S[6] + 3, TURNS_S[10] - 12
    kept, slots = after[left_s][0], fresh(occupied, back_s, back_s + 1)
    gap_slots = np.full(len(occupied), (back_s - left_s) * SLOTS_PER_S)
    for served in (predictor, Predictor(ModelFolder.find("rach", shipped="paper"))):
        new, outlook = step.advance(
            served, kept._replace(memory=served.blank(len(occupied))), slots, gap_slots
        )
        assert announces(outlook.recurring[row], 11)
        assert outlook.recurring[row]["probability"] > 0.85  # turns in a gap are not missed
        assert new.tracking["seen_slots"][row] == SLOTS_PER_S
    new, outlook = step.advance(predictor, kept, slots, reset=np.arange(len(occupied)) == row)
    assert (outlook.recurring[row]["seen"], new.timetables[row]) == (0, b"")
    assert outlook.recurring[ROW["every 20 s"]]["seen"]


def reviewed(bursts_s_and_peaks):
    """A timetable that was shown these bursts, through its stored form."""
    timetable = Timetable(b"", 0, 0)
    for start_s, peak in sorted(bursts_s_and_peaks):
        samples = np.zeros(20, bursts.SAMPLE)
        samples["at_s"] = start_s + np.arange(20) / 2
        samples["values"][:, bursts.LOAD] = np.interp(range(20), (0, 6, 14), (0.2, peak, 0.2))
        samples["values"][:, bursts.PASSED] = 1
        stored = bytes(timetable) + samples.tobytes()
        timetable = Timetable(stored, len(timetable.entries), len(timetable.history))
        timetable.review(0.2, layout.conditions(54))
    return timetable


def test_a_daily_burst_is_found_among_hundreds_of_smaller_ones_and_a_quarter_hourly_one():
    random = np.random.default_rng(1)
    daily = [(day * 86400 + 500 + random.normal(0, 2), 4) for day in range(5)]
    quarterly = [(900 * turn + random.normal(0, 0.3), 1.8) for turn in range(4 * 96 + 2)]
    between = [(at_s, 1) for at_s in random.uniform(0, 4 * 86400, 400)]
    timetable = reviewed(daily + quarterly + between)
    periods_s = sorted(entry["period_s"] for entry in timetable.entries if entry["probability"])
    assert periods_s == pytest.approx([900, 86400], rel=1e-3)


@given(
    st.lists(st.tuples(st.sampled_from([20, 20, 20, 21, 40, 33]), st.floats(0.5, 9)), max_size=25)
)
def test_any_bursts_leave_a_bounded_and_finite_timetable(gaps_and_peaks):
    starts_s = np.cumsum([gap_s for gap_s, _ in gaps_and_peaks])
    timetable = reviewed(zip(starts_s, [peak for _, peak in gaps_and_peaks], strict=True))
    assert len(bytes(timetable)) < 5000
    for entry in timetable.entries:
        assert all(np.isfinite(entry[name]).all() for name in entry.dtype.names)
        assert 0 <= entry["probability"] < 1
        assert entry["period_s"] > 15
