"""The papers' traffic. A sender gives the gaps, in seconds, between one device's frames."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

type Seconds = NDArray[np.float64]

METER_PERIOD_S = 720 * 60
_TTI_S = 1.0
_FIELD_M = 100.0
_REACH_M = 8.0


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def water_meter(
    rng: Generator, count: int, punctual: bool = True
) -> tuple[Seconds, NDArray[np.bool_]]:
    """Gaps, and which are regular: runs of 720 min, then the meter's own pair that sums to 720.

    Now and then two or three irregular gaps replace one, with or without the same sum; they are
    about 6% of all. Unless `punctual`, the pair comes at random.
    """
    first_s = rng.uniform(60, 660) * 60
    cycle = rng.integers(3, 15)
    gaps: list[tuple[float, bool]] = []
    turn = rng.integers(cycle)
    while len(gaps) < count:
        turn += 1
        paired = turn % cycle == 0 if punctual else rng.random() < 1 / cycle
        for gap_s in (first_s, METER_PERIOD_S - first_s) if paired else (METER_PERIOD_S,):
            if rng.random() < 0.028:
                total_s = gap_s * (1 if rng.random() < 0.5 else rng.uniform(0.6, 1.4))
                parts = rng.dirichlet([2] * (2 + (rng.random() < 0.25)))
                gaps += [(total_s * part, False) for part in parts]
            else:
                gaps.append((gap_s, True))
    seconds, regular = np.array(gaps[:count]).T
    return np.abs(seconds + rng.normal(0, log_uniform(rng, 0.1, 60), count)), regular > 0


def _active_times(rng: Generator, starts: NDArray[np.int64], stay: float, count: int) -> Seconds:
    """Frame times: one in each TTI of an active time, which goes on with probability `stay`."""
    lengths = rng.geometric(1 - stay, len(starts))
    offsets = np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)
    ttis = np.unique(starts.repeat(lengths) + offsets)
    return np.asarray(ttis[: count + 1] * _TTI_S)


def spatial_events(rng: Generator, devices: int, count: int) -> list[Seconds]:
    """Devices and epicentres lie at random in a field; an event at distance d wakes a device
    with probability exp(-d / 8 m). Neighbours send together, so these are times, not gaps.
    """
    events = 150 * count
    ttis = rng.exponential(20, events).cumsum().astype(np.int64)
    epicentres = rng.uniform(0, _FIELD_M, (2, events))
    fleet = []
    for place in rng.uniform(0, _FIELD_M, (devices, 2, 1)):
        woken = rng.random(events) < np.exp(-np.hypot(*(epicentres - place)) / _REACH_M)
        fleet.append(_active_times(rng, ttis[woken], rng.uniform(0, 0.8), count))
    return fleet


def quasi_periodic(rng: Generator, count: int) -> Seconds:
    """A chance to send in each period, a little off time, taken with the device's probability."""
    period_ttis = log_uniform(rng, 50, 5000)
    chances = np.flatnonzero(rng.random(3 * count) < rng.uniform(0.7, 1))
    starts = (chances + rng.normal(0, log_uniform(rng, 0.001, 0.02), len(chances))) * period_ttis
    return np.diff(_active_times(rng, starts.astype(np.int64), rng.uniform(0, 0.3), count))
