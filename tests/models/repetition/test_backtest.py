import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression

from models.folders.folder import ModelFolder
from models.repetition.data import Channels
from models.repetition.evaluation import baselines
from models.repetition.evaluation.backtest import Grant, Trial
from models.repetition.evaluation.calibration import share_of_target
from models.repetition.predictor import Predictor
from models.repetition.simulation.scenarios import SCENARIOS
from models.repetition.simulation.simulator import simulate

PREDICTOR = Predictor(ModelFolder.find("repetition"))


def trial(scenario, count, **grant):
    channels = simulate(SCENARIOS[scenario], count, 1, np.random.default_rng(5))
    return Trial(PREDICTOR, channels, Grant(**grant), ["auto"])


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize(("tbs_bits", "target"), [(160, 0.1), (936, 0.01)])
def test_auto_meets_the_target_on_unseen_channels(scenario, tbs_bits, target):
    tried = trial(scenario, 500, tbs_bits=tbs_bits, target_bler=target)
    assert tried.failed("auto").mean() < target
    assert tried.over_oracle("auto") > 0


def test_auto_is_calibrated_and_beats_tables_of_the_same_bler():
    tried = trial("urban", 10_000)
    bler = tried.failed("auto").mean()
    assert bler < tried.expected_bler.mean() < 1.5 * bler
    for name in tried.tables:
        assert 0.98 * bler < tried.failed(name).mean() <= bler
        assert tried.saving(name) > 0.05
    assert tried.saving("power table") > 0.15


@pytest.mark.parametrize("scenario", ["no-interference", "one-prb"])
@pytest.mark.parametrize(("target", "error_db"), [(0.1, 1), (0.001, 1), (0.001, 3)])
def test_selections_just_under_a_target_meet_it(scenario, target, error_db):
    grant = Grant(target_bler=target, report_error_db=error_db)
    assert 0.3 < share_of_target(PREDICTOR, "auto", SCENARIOS[scenario], grant, 400, 5) < 1


def test_fitted_thresholds_are_where_an_isotonic_fit_crosses_the_target():
    rng = np.random.default_rng(0)
    mean_db = np.sort(rng.uniform(-10, 10, 500))
    bler = 1 / (1 + np.exp(mean_db + rng.normal(0, 2, 500)))
    fit = IsotonicRegression(increasing=False).fit_transform(mean_db, bler)
    hopeless, sure = np.ones(500), np.zeros(500)
    thresholds_db = baselines.fitted_thresholds_db(mean_db, np.c_[hopeless, bler, sure], 0.1)
    assert thresholds_db.tolist() == [np.inf, mean_db[fit > 0.1].max(), -np.inf]


def test_simulated_channels_load_however_deep_their_fades(tmp_path, monkeypatch):
    monkeypatch.setattr("models.repetition.simulation.simulator.MEAN_SNR_DB", (-95, -90))
    simulate(SCENARIOS["urban"], 50, 1, np.random.default_rng(0)).save(tmp_path / "deep.npz")
    assert Channels.load(tmp_path / "deep.npz").sinr_db.min() == -100
