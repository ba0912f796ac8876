"""RSRP as a UE measures it: over TDL fading with Doppler and noise (TR 38.901 7.7.2).

The UE averages the 8 reference symbols of each of 6 resource blocks coherently, then combines
the powers of the blocks in 4 subframes, 10 ms apart. Simplified: the channel is constant within
one block of one subframe. Taps are Gaussian, so the 4 x 6 gains are drawn from their covariance.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from models.timing_advance.simulation.pathloss import Environment
from models.timing_advance.simulation.tdl import PROFILES
from models.timing_advance.units import Floats

NOISE_DBM = -174 + 10 * np.log10(15e3) + 9  # in one subcarrier, with a noise figure of 9 dB
_SUBFRAMES_S = np.arange(4) * 0.01
_BLOCKS_HZ = np.arange(6) * 180e3
_SYMBOLS_PER_BLOCK = 8
_MAX_DOPPLER_HZ = 500  # subframes are all but independent from here on
_DIRECT_RAY_DOPPLER = 0.7  # of the maximum
_AT_ONCE = 1024  # readings; each takes 2 KB to work out


def _root(covariance: NDArray[np.complex128] | Floats) -> NDArray[np.complex64]:
    values, vectors = np.linalg.eigh(covariance)
    scales = np.sqrt(values.clip(0))[..., None, :]
    return np.asarray(vectors * scales, np.complex64)


@cache
def _across_time() -> NDArray[np.complex64]:
    """[Doppler in Hz, 4, 4]: roots of Jakes' correlation, J0(2 pi f t)."""
    lags_s = _SUBFRAMES_S[:, None] - _SUBFRAMES_S
    phases = 2 * np.pi * np.arange(_MAX_DOPPLER_HZ + 1)[:, None, None] * lags_s
    angles = (np.arange(128) + 0.5) * np.pi / 128
    return _root(np.cos(phases[..., None] * np.cos(angles)).mean(axis=-1))


@cache
def _across_blocks(spreads_ns: tuple[float, ...]) -> tuple[NDArray[np.complex64], Floats]:
    """Roots [profile, spread, 6, 6] of the fading part, and each profile's direct amplitude."""
    roots, direct = [], []
    for name, taps in PROFILES.items():
        delays, powers_db = np.array(taps).T
        powers = 10 ** (powers_db / 10) / (10 ** (powers_db / 10)).sum()
        direct.append(np.sqrt(powers[0]) if name in "DE" else 0)
        powers[0] *= name not in "DE"
        delays_s = np.multiply.outer(spreads_ns, delays) * 1e-9
        response = np.exp(-2j * np.pi * _BLOCKS_HZ[:, None] * delays_s[:, None, :])
        roots.append(_root((response * powers) @ response.conj().swapaxes(1, 2)))
    return np.array(roots), np.array(direct)


def measure_dbm(
    mean_dbm: Floats,
    los: NDArray[np.bool_],
    speed_kmh: Floats,
    carrier_ghz: float,
    environment: Environment,
    rng: np.random.Generator,
) -> Floats:
    """One reading for each local mean power. `los` has its shape; `speed_kmh` broadcasts to it."""
    shape = mean_dbm.shape

    def gaussian(readings: int) -> NDArray[np.complex64]:
        parts = rng.standard_normal((readings, 4, 12), np.float32)
        parts *= np.float32(0.5**0.5)
        return parts.view(np.complex64)

    doppler_hz = np.broadcast_to(speed_kmh / 3.6 * carrier_ghz / 0.3, shape).ravel()
    profile = np.where(los, rng.integers(3, 5, shape), rng.integers(0, 3, shape)).ravel()
    spread, taps = rng.integers(0, 3, mean_dbm.size), gaussian(mean_dbm.size)
    block_roots, direct = _across_blocks(environment.delay_spreads_ns)
    noise = 10 ** ((NOISE_DBM - mean_dbm.ravel()) / 10) / _SYMBOLS_PER_BLOCK
    power = np.empty(mean_dbm.size)
    for start in range(0, mean_dbm.size, _AT_ONCE):
        at = slice(start, start + _AT_ONCE)
        in_time = _across_time()[np.minimum(doppler_hz[at].round(), _MAX_DOPPLER_HZ).astype(int)]
        gains = in_time @ taps[at] @ block_roots[profile[at], spread[at]].swapaxes(-1, -2)
        turning = np.exp(2j * np.pi * _DIRECT_RAY_DOPPLER * doppler_hz[at, None] * _SUBFRAMES_S)
        gains = gains + (direct[profile[at], None] * turning)[..., None]
        received = gains + gaussian(len(gains)) * np.sqrt(noise[at])[:, None, None]
        power[at] = (received.real**2 + received.imag**2).mean(axis=(-1, -2))
    # The UE takes its noise estimate off, and can resolve nothing far below it.
    resolved = np.maximum(power - noise, noise / 10).reshape(shape)
    return np.asarray(mean_dbm + 10 * np.log10(resolved))
