"""Fading channels with interference, and the noisy reports that a scheduler gets of them."""

import numpy as np

from models.repetition.data import Channels
from models.repetition.grants import MAX_ABS_SINR_DB
from models.repetition.link import PRB_SUBCARRIERS, Floats, from_db, prbs, to_db
from models.repetition.simulation.scenarios import PROFILES, Scenario

SUBCARRIER_HZ = 15e3
# Before fading and interference. It runs from a coupling loss of 164 dB on six PRBs, so that a
# table cannot gain by learning where the simulated devices end.
MEAN_SNR_DB = (-30, 2)
INTERFERENCE_OVER_NOISE_DB = (0, 15)
SUBCARRIER_ERROR_DB = 1.5


def fading(rng: np.random.Generator, profile: str, count: int, subcarriers: int) -> Floats:
    """Power gains [count, subcarriers] of Rayleigh taps, with a mean of 1."""
    delays_ns, powers_db = PROFILES[profile]
    powers = from_db(powers_db)
    taps = rng.normal(size=(count, len(powers), 2)) @ [1, 1j] * np.sqrt(powers / powers.sum() / 2)
    turns = np.outer(delays_ns, np.arange(subcarriers)) * SUBCARRIER_HZ * 1e-9
    gains: Floats = np.abs(taps @ np.exp(-2j * np.pi * turns)) ** 2
    return gains


def _interference(rng: np.random.Generator, scenario: Scenario, count: int) -> Floats:
    """Over noise, [count, subcarriers]. Other cells' devices each take a PRB, and fade too."""
    blocks = count * prbs(scenario.subcarriers)
    level = from_db(rng.uniform(*INTERFERENCE_OVER_NOISE_DB, (blocks, 1)))
    busy = rng.random((blocks, 1)) < scenario.interfered_share
    power = busy * level * fading(rng, scenario.profile, blocks, PRB_SUBCARRIERS)
    return power.reshape(count, -1)


def report(rng: np.random.Generator, sinr_db: Floats, error_db: Floats | float) -> Floats:
    """One error that all subcarriers share (calibration, age), and one of each one's own."""
    shared = rng.normal(0, error_db, (len(sinr_db), 1))
    return sinr_db + shared + rng.normal(0, SUBCARRIER_ERROR_DB, sinr_db.shape)


def simulate(
    scenario: Scenario, count: int, error_db: Floats | float, rng: np.random.Generator
) -> Channels:
    width = prbs(scenario.subcarriers) * PRB_SUBCARRIERS
    signal = sum(fading(rng, scenario.profile, count, width) for _ in range(scenario.antennas))
    sinr = from_db(rng.uniform(*MEAN_SNR_DB, (count, 1))) * signal
    sinr /= 1 + _interference(rng, scenario, count)
    measured = sinr.reshape(count, scenario.subcarriers, -1).mean(axis=2)
    both = to_db(sinr), report(rng, to_db(measured), error_db)
    # One fade in some millions is deeper than a file or a request may hold.
    return Channels(*(each.clip(-MAX_ABS_SINR_DB, MAX_ABS_SINR_DB) for each in both))
