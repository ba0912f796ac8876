import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from harness.cells import storm_counts
from models.folders.folder import ModelFolder
from models.rach import layout
from models.rach.data.traces import Traces
from models.rach.evaluation.backtest import against_baselines, compare
from models.rach.evaluation.forecasters import Flsp
from models.rach.evaluation.scoring import Truth, savitzky_golay, score
from models.rach.predictor import FreshSlots, Predictor
from models.rach.simulation.runs import simulate


@pytest.fixture(scope="module")
def predictor():
    return Predictor(ModelFolder.find("rach"))


@pytest.fixture(scope="module")
def reference():
    return Traces.of(simulate("reference", cells=30, slots=16000, seed=3))


def advance(predictor, states, succeeded, collided, preambles=54, **settings):
    sizes = np.full(len(succeeded), preambles)
    description = layout.describe(sizes, **settings)
    known = collided * settings.get("split_known", True)
    fresh = FreshSlots.of_equal_length(succeeded + collided, known, sizes, description)
    return predictor.update(states, fresh)


@given(st.lists(st.lists(st.integers(0, 400), min_size=3, max_size=3), min_size=1, max_size=5))
def test_neither_splitting_nor_batching_changes_a_forecast(predictor, rounds):
    counts = storm_counts()[:3, :, 6000:]
    flat = np.stack([counts.sum(axis=1).ravel(), counts[:, 1].ravel()])
    states, starts = predictor.blank(3), np.arange(3) * counts.shape[2]
    sizes = np.full(3, 54)
    for lengths in np.array(rounds):
        fresh = FreshSlots(flat, starts, lengths, sizes, layout.describe(sizes))
        states, together = predictor.update(states, fresh)
        starts = starts + lengths
    for cell, slots in enumerate(np.sum(rounds, axis=0)):
        _, alone = advance(predictor, predictor.blank(1), *counts[cell, :, None, :slots])
        np.testing.assert_allclose(together.counts(400)[cell], alone.counts(400)[0], atol=0.005)


@given(
    st.integers(4, 64), st.floats(0, 1), st.floats(0, 1), st.integers(1, 400), st.integers(1, 400)
)
def test_any_forecast_is_in_range(predictor, preambles, busy, clash, horizon, resolution):
    occupied = np.full((1, 330), round(busy * preambles))
    collided = np.floor(occupied * clash)
    _, forecast = advance(predictor, predictor.blank(1), occupied - collided, collided, preambles)
    counts = forecast.counts(horizon, resolution).astype(float)
    lower, upper = forecast.interval(0.9, horizon, resolution)
    assert counts.shape == (1, 3, -(-horizon // resolution))
    assert (counts[:, 0] + counts[:, 1] <= preambles).all()
    assert ((lower >= 0) & (lower <= counts) & (counts <= upper) & (upper <= preambles)).all()
    assert 0 <= forecast.probability(horizon) <= forecast.probability(400) <= 1
    assert forecast.probability(horizon) < 0.5 or forecast.starts_in_slots([0])[0] < horizon


def test_intervals_are_beta_binomial_quantiles(predictor):
    _, forecast = advance(predictor, predictor.blank(4), *storm_counts()[..., :6600].swapaxes(0, 1))
    share, total = forecast.shares[..., 8], 1 / forecast.correlation[..., 8] - 1
    expected = stats.betabinom(54, share * total, (1 - share) * total)
    lower, upper = forecast.interval(0.9, 400)
    assert np.array_equal(lower[..., 200], expected.ppf(0.05))
    assert np.array_equal(upper[..., 200], expected.ppf(0.95))


@pytest.mark.parametrize("preambles", [4, 20, 54, 64])
@pytest.mark.parametrize(
    "settings", [{}, {"split_known": False, "bin_slots": 200}, {"slot_ms": 40}]
)
def test_an_idle_cell_is_never_flagged(predictor, preambles, settings):
    states = predictor.blank(1)
    for slots in (1, 9, 90, 100, 1800, 60000):
        states, forecast = advance(
            predictor, states, *np.zeros((2, 1, slots)), preambles, **settings
        )
        assert forecast.probability(400) < 0.05
    assert np.mean(forecast.counts(400)[0, :2, -100:] ** 2) < 0.05


def test_the_shipped_model_beats_its_baselines_on_the_reference_cell(predictor, reference):
    flsp, persistence, rolling = against_baselines(compare(predictor, reference, [0]))[0].rows
    assert flsp["mse_100"] < 0.8 * persistence["mse_100"]
    assert flsp["mse_400"] < 0.5 * persistence["mse_400"]
    assert flsp["mse_400"] < 0.8 * rolling["mse_400"]
    assert flsp["f1_200"] > 0.88
    assert flsp["onset_f1_400"] > 2 * persistence["onset_f1_400"]


@pytest.mark.parametrize("barred", [False, True])
def test_the_shipped_model_beats_persistence_on_random_cells(predictor, barred):
    traces = Traces.of(simulate("random", 24, 10000, seed=5, barred=barred), barring_told=barred)
    ours, persistence = compare(predictor, traces).values()
    assert (ours.mse < persistence.mse).all()


def test_a_cell_that_has_run_for_a_day_forecasts_like_a_fresh_one(predictor, reference):
    history = reference.succeeded.reshape(1, -1), reference.collided.reshape(1, -1)
    state = predictor.blank(1)
    for _ in range(24 * 3600 * 200 // history[0].size):
        state, _ = advance(predictor, state, *history)
    truth = Truth(reference)
    aged = score(Flsp(reference, predictor, state.repeat(30, axis=0)), truth)
    np.testing.assert_allclose(aged.mse, score(Flsp(reference, predictor), truth).mse, rtol=0.02)


def test_a_forecast_does_not_depend_on_later_slots(predictor, reference):
    cut = Traces(
        reference.succeeded[:, :6000],
        reference.collided[:, :6000],
        reference.preambles,
        reference.slot_ms,
    )
    whole, past = (Flsp(traces, predictor).predict(6000) for traces in (reference, cut))
    assert np.array_equal(whole.counts, past.counts)


def test_the_papers_filter_matches_scipy():
    values = storm_counts()[0].astype(np.float32)
    expected = signal.savgol_filter(values, 97, 2, mode="mirror")
    np.testing.assert_allclose(savitzky_golay(values), expected, atol=1e-3)
