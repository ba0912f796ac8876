import numpy as np
import pytest

from models.repetition import link
from models.repetition.link import emtc_code
from models.repetition.simulation.scenarios import PROFILES, Scenario
from models.repetition.simulation.simulator import fading, simulate


def test_threshold_at_rate_one_half_is_capacity_plus_the_gap():
    # Binary-input AWGN reaches rate 1/2 at Eb/N0 = 0.187 dB, which for QPSK is also Es/N0.
    code = emtc_code(120, [1], 12)
    assert code.threshold_db[0, 0] == pytest.approx(0.187 + link.TURBO_GAP_DB, abs=0.01)


def test_half_the_blocks_fail_at_the_flat_threshold():
    code = emtc_code(328, [2, 8, 64, 2048], 12)
    bler = code.bler(np.repeat(code.flat_threshold_db.T, 12, axis=1))
    assert np.diag(bler) == pytest.approx(0.5, abs=0.01)


def test_estimation_loss_shrinks_the_gain_of_a_doubling():
    gains_db = -np.diff(emtc_code(160, 2 ** np.arange(3, 12), 12).flat_threshold_db[0])
    assert 2.7 < gains_db[0] < 3.01
    assert 1.5 < gains_db[-1] < 2
    assert (np.diff(gains_db) < 0).all()


def test_combining_matches_a_simulated_receiver():
    rng = np.random.default_rng(0)
    sinr, code = 0.02, emtc_code(16, [8], 12)
    channel, noise = rng.normal(size=(2, 200_000, 2)) @ [1, 1j] * np.sqrt(0.5)
    pilot_sinr = sinr * link.PILOTS * 8
    estimate = (channel + noise / np.sqrt(pilot_sinr)) * pilot_sinr / (1 + pilot_sinr)
    left = sinr * np.mean(abs(estimate) ** 2) / (1 + sinr * np.mean(abs(channel - estimate) ** 2))
    assert code.combine(np.array([[sinr]])).item() == pytest.approx(
        left * code.copies.item(), rel=0.02
    )


def test_a_block_that_does_not_fit_fails_at_any_sinr():
    bler = emtc_code(936, [1, 2, 4], 12).bler(np.full((1, 12), 60.0))
    assert bler[0] == pytest.approx([1, 1, 0], abs=1e-9)


def test_a_notch_costs_more_than_its_share_of_the_power():
    code = emtc_code(160, [1], 12)
    notched = link.to_db(np.array([[4.0] * 6 + [1e-3] * 6]))
    flat = np.full((1, 12), 3.0)
    assert code.effective_db(notched) < code.effective_db(flat) - 2


@pytest.mark.parametrize(("profile", "spread_ns"), [("ETU", 991), ("EVA", 357), ("EPA", 43)])
def test_fading_has_its_profiles_delay_spread_and_correlation(profile, spread_ns):
    delays_ns, powers = np.array(PROFILES[profile][0]), link.from_db(PROFILES[profile][1])
    powers /= powers.sum()
    assert np.sqrt(powers @ delays_ns**2 - (powers @ delays_ns) ** 2) == pytest.approx(
        spread_ns, abs=1
    )
    gains = fading(np.random.default_rng(0), profile, 20_000, 25)
    assert (gains.mean(), gains.std()) == pytest.approx((1, 1), abs=0.04)
    expected = abs(powers @ np.exp(2j * np.pi * 360e3 * delays_ns * 1e-9)) ** 2
    assert np.corrcoef(gains[:, 0], gains[:, 24])[0, 1] == pytest.approx(expected, abs=0.03)


def test_reports_carry_a_shared_error_and_one_for_each_subcarrier():
    channels = simulate(Scenario(), 2000, 2, np.random.default_rng(0))
    error_db = channels.reported_db - channels.sinr_db
    assert error_db.mean(axis=1).std() == pytest.approx(2, abs=0.1)
    assert error_db.std(axis=1).mean() == pytest.approx(1.5, abs=0.05)
