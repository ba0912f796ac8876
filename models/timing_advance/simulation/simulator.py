"""UEs moving through one cell of the paper's kind (its Table III), and what they measure."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from models.timing_advance import units
from models.timing_advance.data.tracks import Tracks
from models.timing_advance.simulation import fading, mobility
from models.timing_advance.simulation.pathloss import ENVIRONMENTS, Environment
from models.timing_advance.units import Floats

CARRIER_GHZ = 0.9
REFERENCE_DBM = 46 - 10 * np.log10(72)  # 46 dBm over the 72 subcarriers of 1.4 MHz

# "driven" is the paper's Munich test: hops of 200 to 400 m. "trajectories" mixes its four paths.
MOVEMENTS = ("scattered", "driven", "trajectories", *mobility.PATTERNS[:4])

_METER_NOISE_DB = 1.5
_SHARES = np.linspace(1e-6, 1 - 1e-6, 2001)
_NORMAL_QUANTILES = np.array([NormalDist().inv_cdf(share) for share in _SHARES])


@dataclass(frozen=True)
class Scenario:
    environment: str = "uma"
    radius_m: float = 2500
    scs_khz: int = 15
    movement: str = "scattered"
    speed: str = "mixed"
    period_s: float = 20  # between a UE's transmissions on a trajectory
    power_offset_db: float = 0
    fixed_share: float = 0  # of the UEs: meters, which never move

    def __str__(self) -> str:
        power = f", {self.power_offset_db:+g} dB" if self.power_offset_db else ""
        fixed = f", {self.fixed_share:.0%} fixed" if self.fixed_share else ""
        size = f"{self.radius_m / 1000:g} km, {self.scs_khz} kHz"
        return f"{self.movement} {self.environment} {size}{power}{fixed}"


def correlated(
    moved_m: Floats, decorrelation_m: Floats | float, rng: np.random.Generator
) -> Floats:
    """Standard normals [UEs, hops + 1] whose correlation is exp(-moved / decorrelation)."""
    values = rng.standard_normal((moved_m.shape[1] + 1, len(moved_m)))
    for hop, kept in enumerate(np.exp(-moved_m / decorrelation_m).T):
        values[hop + 1] = kept * values[hop] + np.sqrt(1 - kept**2) * values[hop + 1]
    return values.T


def large_scale(
    environment: Environment,
    places: NDArray[np.complex128],
    carrier_ghz: Floats | float,
    los_share: Floats | float,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """Path loss, shadowing and line of sight along tracks [UEs, steps] (7.4.4 and 7.6.3.3)."""
    distance_m, moved_m = abs(places), abs(np.diff(places))
    chance = environment.los_probability(distance_m) * los_share
    limit = _NORMAL_QUANTILES[(chance.clip(0, 1) * (len(_SHARES) - 1)).round().astype(int)]
    los = correlated(moved_m, environment.los_decorrelation_m, rng) < limit
    shadow = correlated(moved_m, np.where(los[:, 1:], *environment.decorrelation_m), rng)
    sigma_db = environment.shadowing_sigma_db(distance_m, carrier_ghz, los)
    return environment.loss_db(distance_m, carrier_ghz, los), shadow * sigma_db, los


def simulate(scenario: Scenario, ues: int, steps: int, seed: int) -> Tracks:
    rng = np.random.default_rng(seed)
    environment = ENVIRONMENTS[scenario.environment]
    speed_kmh = rng.uniform(*mobility.SPEEDS_KMH[scenario.speed], (ues, 1))
    hops_m = speed_kmh / 3.6 * scenario.period_s * rng.uniform(0.8, 1.2, (ues, steps - 1))
    time_s = np.tile(np.arange(steps) * float(scenario.period_s), (ues, 1))
    wobble_rad = np.full(ues, 0.25)
    if scenario.movement == "driven":
        pattern, wobble_rad = np.full(ues, mobility.WANDERING), 2 * wobble_rad
        hops_m = rng.uniform(200, 400, hops_m.shape)
    elif scenario.movement == "trajectories":
        pattern = rng.integers(0, 4, ues)
    else:
        pattern = np.full(ues, mobility.PATTERNS.index(scenario.movement))
    radius_m = np.full(ues, float(scenario.radius_m))
    places = mobility.travel(pattern, radius_m, np.ones(ues), hops_m, wobble_rad, rng)
    loss_db, shadow_db, los = large_scale(environment, places, CARRIER_GHZ, 1, rng)
    mean_dbm = REFERENCE_DBM + scenario.power_offset_db - loss_db + shadow_db
    rsrp_dbm = fading.measure_dbm(mean_dbm, los, speed_kmh, CARRIER_GHZ, environment, rng)
    tracks = Tracks(
        ta_index=units.to_index(abs(places), units.step_m(scenario.scs_khz)),
        rsrp_dbm=rsrp_dbm.clip(units.MIN_RSRP_DBM, units.MAX_RSRP_DBM).round(1),
        distance_m=abs(places),
        time_s=None if scenario.movement in ("scattered", "driven") else time_s,
        radius_m=scenario.radius_m,
        scs_khz=scenario.scs_khz,
    )
    return among_meters(tracks, scenario.fixed_share, _METER_NOISE_DB, rng)


def among_meters(tracks: Tracks, share: float, noise_db: float, rng: np.random.Generator) -> Tracks:
    """With this share of the UEs staying where they end, each reading off by `noise_db`."""
    fixed = rng.random((len(tracks.ta_index), 1)) < share
    if not fixed.any():
        return tracks
    rsrp_dbm = (tracks.rsrp_dbm[:, -1:] + rng.normal(0, noise_db, tracks.rsrp_dbm.shape)).round(1)
    return replace(
        tracks,
        ta_index=np.where(fixed, tracks.ta_index[:, -1:], tracks.ta_index),
        rsrp_dbm=np.where(fixed, np.minimum(rsrp_dbm, units.MAX_RSRP_DBM), tracks.rsrp_dbm),
        distance_m=np.where(fixed, tracks.distance_m[:, -1:], tracks.distance_m),
    )
