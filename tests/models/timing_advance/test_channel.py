import numpy as np
import pytest

from models.timing_advance import units
from models.timing_advance.simulation import fading, mobility, simulator
from models.timing_advance.simulation.pathloss import ENVIRONMENTS
from models.timing_advance.simulation.tdl import PROFILES

# From ns-3's test suite for TR 38.901: 5 GHz, at 10, 100, 1000 and 5000 m.
CHECK_VALUES_DB = {
    ("uma", True): [72.9380, 86.2362, 109.7252, 137.6794],
    ("uma", False): [82.5131, 106.1356, 144.7641, 172.0753],
    ("umi", True): [69.8591, 88.4122, 119.3114, 147.2696],
    ("umi", False): [76.7563, 107.9432, 143.1886, 167.8617],
    ("rma", True): [77.3784, 87.2965, 108.5577, 140.3896],  # the last at 10 km
    ("rma", False): [77.3784, 95.7718, 133.5223, 160.5169],
}


@pytest.mark.parametrize(("name", "los"), CHECK_VALUES_DB)
def test_path_loss_matches_the_check_values(name, los):
    distance_m = np.array([10, 100, 1000, 10000 if (name, los) == ("rma", True) else 5000.0])
    loss_db = ENVIRONMENTS[name].loss_db(distance_m, 5, los)
    np.testing.assert_allclose(loss_db, CHECK_VALUES_DB[name, los], atol=1e-3)


def test_a_step_is_78_metres_and_halves_with_each_spacing():
    steps_m = [units.step_m(scs_khz) for scs_khz in units.SPACINGS_KHZ]
    assert steps_m == pytest.approx([78.07, 39.04, 19.52, 9.76], abs=0.005)


@pytest.mark.parametrize(("name", "chance"), [("uma", 0.348), ("umi", 0.231), ("rma", 0.914)])
def test_line_of_sight_at_100_m_is_as_likely_as_the_standard_says(name, chance):
    places = np.full((20000, 2), 100 + 0j)
    *_, los = simulator.large_scale(ENVIRONMENTS[name], places, 0.9, 1, np.random.default_rng(0))
    assert los.mean() == pytest.approx(chance, abs=0.01)
    assert (los[:, 0] == los[:, 1]).all()  # a UE that has not moved sees the same


def test_shadowing_has_the_standard_spread_and_decorrelation():
    places = np.tile([2000 + 0j, 2000 + 50j], (20000, 1))
    _, shadow_db, _ = simulator.large_scale(
        ENVIRONMENTS["uma"], places, 0.9, 0, np.random.default_rng(0)
    )
    assert shadow_db.std() == pytest.approx(6, abs=0.1)
    assert np.corrcoef(shadow_db.T)[0, 1] == pytest.approx(np.exp(-1), abs=0.02)


@pytest.mark.parametrize("name", PROFILES)
def test_each_delay_profile_has_unit_spread(name):
    delays, powers_db = np.array(PROFILES[name]).T
    assert np.cov(delays, aweights=10 ** (powers_db / 10), ddof=0) == pytest.approx(1, abs=0.015)


def test_readings_are_unbiased_and_steadied_by_doppler_a_direct_ray_and_signal():
    def errors_db(mean_dbm=-90.0, los=False, speed_kmh=100.0):
        mean, sight = np.full(4000, mean_dbm), np.full(4000, los)
        setting = np.array(speed_kmh), 0.9, ENVIRONMENTS["rma"], np.random.default_rng(0)
        return fading.measure_dbm(mean, sight, *setting) - mean

    for los in (False, True):
        assert np.mean(10 ** (errors_db(los=los) / 10)) == pytest.approx(1, abs=0.04)
    # Standing still in a nearly flat channel is Rayleigh fading, whose spread is 5.57 dB.
    assert 4.5 < errors_db(speed_kmh=0.0).std() < 5.7
    assert errors_db(los=True).std() < 1 < errors_db().std() < 2.7 < errors_db(-138.0).std()


def test_trajectories_keep_their_shape_their_pace_and_their_cell():
    pattern = np.arange(6).repeat(300)
    ones, rng = np.ones(len(pattern)), np.random.default_rng(0)
    places = mobility.travel(
        pattern, 3000 * ones, ones, np.full((len(pattern), 8), 100.0), 0 * ones, rng
    )
    assert abs(places).max() <= 3000.01
    inside = (abs(places).min(axis=1) > 200) & (abs(places).max(axis=1) < 2800)

    def of(kind):
        return places[inside & (pattern == kind)]

    np.testing.assert_allclose(
        abs(np.diff(places[inside & (pattern != mobility.SCATTERED)])), 100, atol=0.1
    )
    np.testing.assert_allclose(abs(np.diff(abs(of(mobility.RADIAL)))), 100, atol=0.1)
    for kind, sign in ((mobility.COUNTERCLOCKWISE, 1), (mobility.CLOCKWISE, -1)):
        assert abs(np.diff(abs(of(kind)))).max() < 0.1
        assert (sign * np.angle(of(kind)[:, 1:] / of(kind)[:, :-1]) > 0).all()
    hops = np.diff(of(mobility.MANHATTAN))
    assert set(np.angle(hops[:, 1:] / hops[:, :-1], deg=True).round().ravel()) == {-90, 0, 90}
