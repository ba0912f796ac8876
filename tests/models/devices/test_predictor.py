import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from models.clock import LAST_TIME_S
from models.devices import history
from models.devices.activity import hourly_load, send_probability
from models.devices.evaluation import backtest, scoring
from models.devices.evaluation.examples import Examples
from models.devices.forecast import EARLIEST, LATEST, LEVELS, Forecast, of_mixture
from models.devices.history import History, Uplink
from models.devices.predictor import Predictor
from models.devices.simulation.simulator import drifted, simulate
from models.folders.folder import ModelFolder

FOLDER = ModelFolder.find("devices")
PREDICTOR = Predictor(FOLDER)
SERVED = backtest.served(FOLDER)


def outlook(times, counters=None, **radio):
    counters = range(len(times)) if counters is None else counters
    held, _ = History().extended(
        [Uplink(t, n, **radio) for t, n in zip(times, counters, strict=True)]
    )
    return PREDICTOR.outlooks([held])


def test_mixture_quantiles_agree_with_the_logistic_distribution():
    rng = np.random.default_rng(0)
    centres, widths = rng.normal(size=(50, 6)), 10 ** rng.uniform(-6, 0, (50, 6))
    weights = rng.dirichlet([0.5] * 6, 50)
    quantiles = of_mixture(centres, widths, weights).quantiles[..., None]
    below = (expit((quantiles - centres[:, None]) / widths[:, None]) * weights[:, None]).sum(2)
    assert np.abs(below - LEVELS).max() < 0.02


@pytest.mark.parametrize("period_s", [2, 600, 86400, 7 * 86400])
def test_any_period_is_predicted(period_s):
    times = period_s * (np.arange(30) + np.random.default_rng(1).normal(0, 0.001, 30))
    [row] = outlook(1e9 + times)
    assert row["next_s"] == pytest.approx(period_s, rel=0.005)
    assert np.ptp(row["quantiles_s"][[EARLIEST, LATEST]]) < 0.02 * period_s
    assert 2 < (row["overdue_at"] - row["last_at"]) / period_s < 2.5


@given(
    st.lists(
        st.tuples(
            st.floats(0, LAST_TIME_S) | st.floats(0, 1),
            st.integers(0, 9) | st.integers(0, 2**32 - 1) | st.just(np.nan),
        ),
        max_size=60,
    )
)
def test_any_history_gives_an_ordered_forecast_or_none_whatever_its_batch(frames):
    held, _ = History().extended([Uplink(*frame) for frame in frames])
    other, _ = History().extended([Uplink(60.0 * n, n) for n in range(48)])
    [alone], (_, row, _) = (
        PREDICTOR.outlooks([held]),
        PREDICTOR.outlooks([other, held, History()]),
    )
    np.testing.assert_allclose(row["quantiles_s"], alone["quantiles_s"], rtol=1e-3)
    assert np.isnan(row["next_s"]) == (row["profile"] < 0)
    if row["profile"] >= 0:
        assert 0 < row["quantiles_s"][EARLIEST] <= row["next_s"] <= row["quantiles_s"][LATEST]
        assert row["overdue_at"] > row["last_at"]
        assert 0 <= send_probability(row[None], 1e9, 60)[0] <= 1
        assert (hourly_load(row[None], 1e9, 2) >= 0).all()


def test_water_meters_are_right_for_nine_regular_gaps_in_ten():
    examples = Examples.of(simulate("water-meters", 40, 200, seed=3))
    assert 0.92 < examples[examples.exact].regular.mean() < 0.97
    [table, *_] = backtest.compare([SERVED, *backtest.baselines(examples)], examples)
    ours, *baselines = table.rows
    assert ours["within_regular"] >= 0.9
    assert 0.75 <= ours["coverage_80%"] <= 0.88
    assert ours["mae_s"] < min(row["mae_s"] for row in baselines) / 2


def test_a_backtest_asks_what_the_service_would_have_answered():
    log = simulate("water-meters", 1, 90, seed=0)
    [uplinks] = log.devices.values()
    gaps = Examples.of(log).gaps
    held = [uplinks[:end][-history.CAPACITY :].tobytes() for end in range(3, len(uplinks))]
    served_s = PREDICTOR.outlooks(list(map(History, held)))["next_s"]
    np.testing.assert_allclose(np.exp(SERVED.method(gaps).guess) * gaps.median_s, served_s, 1e-4)


def test_scores_of_a_forecast_that_is_known_to_be_off():
    examples = Examples.of(simulate("water-meters", 2, 50, seed=0))

    def off_by(factor):
        guess = examples.target + np.log(factor)
        return Forecast(guess, guess[:, None] + (LEVELS - 0.5) * 1e-6)

    scores = scoring.timing(off_by(1.6), examples)
    assert scores["mae_s"] == pytest.approx(0.6 * examples.next_s.mean())
    assert scores["r"] == pytest.approx(0.8)
    assert scores["within_3.5%"] == scores["coverage_80%"] == 0
    assert scoring.timing(off_by(1.03), examples)["within_3.5%"] == 1
    assert set(scoring.Activity.of(off_by(1), examples).scores().values()) == {1}
    assert scoring.Activity.of(off_by(1.6), examples).scores()["tpr"] < 0.2


def test_a_lossy_device_is_given_longer_and_may_still_send():
    counters = np.flatnonzero(np.random.default_rng(0).random(80) < 0.5)
    lossy, sound = outlook(600.0 * counters, counters), outlook(600.0 * np.arange(40))
    assert (lossy["overdue_at"] - lossy["last_at"] > 5 * 600).all()
    assert PREDICTOR.profiles.described[lossy["profile"][0]]["high_error"]
    assert not PREDICTOR.profiles.described[sound["profile"][0]]["high_error"]
    # Two frames have gone missing, and the third is due in 100 s.
    assert send_probability(lossy, lossy["last_at"][0] + 1700, 200) > 0.9
    assert send_probability(lossy, lossy["last_at"][0] + 1700, 50) < 0.1
    assert send_probability(sound, sound["last_at"][0] + 6000, 600) < 0.01


def test_neighbours_send_together_and_drift_is_bounded():
    log = simulate("events", 30, 100, seed=0)
    gaps_s = np.concatenate([np.diff(each["time"]) for each in log.devices.values()])
    assert 0.2 < np.isclose(gaps_s, 1).mean() < 0.6
    seconds = np.concatenate([each["time"] for each in log.devices.values()]).round()
    assert len(np.unique(seconds)) < 0.95 * len(seconds)
    moved = np.concatenate(
        [np.diff(each["time"]) for each in drifted(log, 0.2, 0).devices.values()]
    )
    assert 0.15 < np.abs(moved / gaps_s - 1).max() < 0.201
