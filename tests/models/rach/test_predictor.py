import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cells import storm_counts
from models.folders.folder import ModelFolder
from models.rach import layout
from models.rach.predictor import FreshSlots, Predictor

SLOTS_MS = st.sampled_from([0.125, 1, 5, 10, 40, 160, 640, 10_240])


@pytest.fixture(scope="module", params=["default", "paper"])
def either(request):
    return Predictor(ModelFolder.find("rach", shipped=request.param))


@pytest.fixture(scope="module")
def predictor():
    return Predictor(ModelFolder.find("rach"))


def advance(predictor, states, occupied, collided, preambles=54, **settings):
    conditions = layout.conditions(np.full(len(occupied), preambles), **settings)
    known = collided * settings.get("split_known", True)
    return predictor.update(states, FreshSlots.of_equal_length(occupied, known, conditions))


@given(
    st.lists(st.lists(st.integers(0, 300), min_size=3, max_size=3), min_size=1, max_size=4),
    st.lists(SLOTS_MS, min_size=3, max_size=3),
)
def test_neither_splitting_nor_batching_changes_a_forecast(predictor, rounds, slots_ms):
    counts = storm_counts()[:3, :, 6000:]
    occupied, collided = counts.sum(axis=1), counts[:, 1]
    flat, conditions = (
        np.stack([occupied.ravel(), collided.ravel()]),
        layout.conditions(54, slots_ms),
    )
    states, ends = predictor.blank(3), np.arange(3) * counts.shape[2]
    for slots in np.array(rounds):
        ends = ends + slots
        states, together = predictor.update(states, FreshSlots(flat, ends, slots, conditions))
    for cell, slots in enumerate(np.sum(rounds, axis=0)):
        whole = np.s_[cell, None, :slots]
        _, alone = advance(
            predictor, predictor.blank(1), occupied[whole], collided[whole], slot_ms=slots_ms[cell]
        )
        np.testing.assert_allclose(together.counts(400)[cell], alone.counts(400)[0], atol=0.01)
        assert together.probability(400)[cell] == pytest.approx(alone.probability(400)[0], abs=1e-3)


def test_part_of_a_bin_counts_as_its_share_of_the_sum(predictor):
    conditions = layout.conditions([54], bin_slots=200, split_known=False)
    counts, states = np.array([[1000.0, 3000], [0, 0]]), predictor.blank(1)
    partly, _ = predictor.update(
        states, FreshSlots(counts, np.array([2]), np.array([250]), conditions)
    )
    other = np.array([[1000.0, 3000], [0, 0]])
    for end, slots in ((1, 50), (2, 200)):
        fresh = FreshSlots(other, np.array([end]), np.array([slots]), conditions)
        states, _ = predictor.update(states, fresh)
    np.testing.assert_allclose(partly, states, atol=1e-4)


def test_a_read_repeats_the_last_updates_forecast(either):
    counts = storm_counts()[:2, :, 6000:6437]
    states, made = advance(either, either.blank(2), counts.sum(axis=1), counts[:, 1])
    again = either.forecast(states, layout.conditions([54, 54]))
    assert np.array_equal(made.counts(400), again.counts(400))


@given(
    st.integers(4, 64),
    st.floats(0, 1),
    st.floats(0, 1),
    st.integers(1, 400),
    st.integers(1, 400),
    st.lists(SLOTS_MS, min_size=2, max_size=2),
    st.sampled_from([np.nan, 0.01, 14, 1e9]),
)
def test_any_forecast_is_in_range(
    predictor, preambles, busy, clash, horizon, resolution, slots_ms, limit
):
    occupied = np.full((1, 330), round(busy * preambles))
    states = predictor.blank(1)
    for slot_ms in slots_ms:  # a cell may change its slot length in the middle of a step
        told = {"slot_ms": slot_ms, "grants": limit, "detectable": limit}
        collided = np.floor(occupied * clash)
        states, forecast = advance(predictor, states, occupied, collided, preambles, **told)
    counts = forecast.counts(horizon, resolution).astype(float)
    lower, upper = forecast.interval(0.9, horizon, resolution)
    assert counts.shape == (1, 3, -(-horizon // resolution))
    assert (counts[:, 0] + counts[:, 1] <= preambles).all()
    assert ((lower >= 0) & (lower <= counts) & (counts <= upper) & (upper <= preambles)).all()
    assert 0 <= forecast.probability(horizon) <= forecast.probability(400) <= 1
    if forecast.probability(horizon) >= 0.5:
        assert forecast.starts_in_slots([0])[0] < layout.warning_slots(horizon, forecast.slot_ms)


@pytest.mark.parametrize("preambles", [4, 54])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"split_known": False, "bin_slots": 200},
        {"slot_ms": 0.125, "grants": 1},
        {"slot_ms": 10, "split_known": False, "detectable": 14},
        {"slot_ms": 640},
    ],
)
def test_an_idle_cell_is_never_flagged(predictor, preambles, settings):
    states = predictor.blank(1)
    for values in (1, 9, 90, 100, 1800, predictor.warm_slots(settings.get("slot_ms", 5))):
        zeros = np.zeros((2, 1, values))
        states, forecast = advance(predictor, states, *zeros, preambles, **settings)
        assert forecast.probability(400) < 0.35
    assert forecast.counts(400).max() < 0.05


def test_a_slow_cell_warms_and_is_warned_in_proportion(predictor):
    assert predictor.warm_slots([0.125, 5, 160, 640]).tolist() == [80_000, 2000, 60, 20]
    assert predictor.bridged_gap_slots([0.125, 5, 40, 640]).tolist() == [16_000, 400, 400, 25]
    assert layout.warning_slots(400, [5, 40, 160, 10_240]).tolist() == [400, 400, 100, 8]


def test_a_model_of_25_slot_steps_names_what_it_cannot_use():
    conditions = layout.conditions(
        54, [5, 160, 5, 5], grants=[np.nan, np.nan, 4, np.nan], detectable=[np.nan] * 3 + [14]
    )
    refused = Predictor(ModelFolder.find("rach", shipped="paper")).unusable(conditions)
    assert {row: field for row, (field, _) in refused.items()} == {
        1: "slot_ms",
        2: "grants",
        3: "detectable",
    }
