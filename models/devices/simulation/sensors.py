"""Habits of other sensors, so that the shipped model suits fleets unlike the papers'.

Each gives the gaps between one device's frames, in periods.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from models.devices.simulation.senders import Seconds, log_uniform


def _timer(rng: Generator, count: int) -> Seconds:
    """A timer that may be reconfigured, wander with temperature, or add a random delay."""
    gaps = np.ones(count)
    if rng.random() < 0.35:
        settings = np.exp(rng.normal(0, log_uniform(rng, 0.1, 2), rng.integers(2, 6)))
        changes = (rng.random(count) < log_uniform(rng, 0.003, 0.2)).cumsum()
        gaps *= rng.choice(settings, count + 1)[changes]
    if rng.random() < 0.35:
        wander = rng.normal(size=count).cumsum()
        if rng.random() < 0.5:
            wander = 5 * np.sin(np.arange(count) / rng.uniform(3, 40) + rng.uniform(0, 7))
        gaps *= np.exp(wander * log_uniform(rng, 1e-7, 1e-2))
    if rng.random() < 0.35:
        spread = log_uniform(rng, 1e-4, 0.6)
        steps = rng.integers(2, 12) if rng.random() < 0.4 else 10**6
        delays = rng.integers(steps, size=count + 1) / steps * spread
        gaps *= 1 + (np.diff(delays) if rng.random() < 0.5 else delays[1:])
    return gaps


def _interleave(gaps: Seconds, times: Seconds) -> Seconds:
    ticks = np.append(0, gaps.cumsum())
    return np.diff(np.sort(np.append(ticks, times)))[: len(gaps)]


def _timer_and_events(rng: Generator, count: int) -> Seconds:
    gaps, rate = _timer(rng, count), log_uniform(rng, 0.01, 2)
    busy = np.ones(count)
    if rng.random() < 0.5:  # events come in spells
        busy = 3.0 * (rng.random(count) < 0.3)[(rng.random(count) < 0.12).cumsum() % count]
    if rng.random() < 0.4:  # an event restarts the timer
        return np.minimum(gaps, gaps * rng.exponential(1 / rate, count) / (busy + 1e-9))
    hosts = np.arange(count).repeat(rng.poisson(rate * busy))
    shares = rng.random(len(hosts)) if rng.random() < 0.7 else 1 - log_uniform(rng, 0.002, 0.1)
    return _interleave(gaps, gaps.cumsum()[hosts] - gaps[hosts] * shares)


def _two_timers(rng: Generator, count: int) -> Seconds:
    ratio = rng.integers(1, 30) if rng.random() < 0.7 else log_uniform(rng, 1, 30)
    offset = rng.random() if rng.random() < 0.6 else log_uniform(rng, 0.002, 0.1)
    return _interleave(np.ones(count), np.arange(count) * ratio + offset)


def _cycle(rng: Generator, count: int) -> Seconds:
    """A fixed programme: a few distinct gaps in a repeating order, or a batch and a long sleep."""
    length = rng.integers(2, 9) if rng.random() < 0.6 else rng.integers(9, 25)
    values = np.exp(rng.normal(0, log_uniform(rng, 0.2, 3), rng.integers(2, 6)))
    pattern = (
        rng.choice(values, length)
        if rng.random() < 0.5
        else values[np.arange(length) // (length - 1)]
    )
    slips = rng.random(count) < log_uniform(rng, 0.001, 0.05)
    return np.asarray(pattern[(rng.integers(length) + (1 + slips).cumsum()) % length])


def _random(rng: Generator, count: int) -> Seconds:
    """Poisson, steadier or burstier, at a rate that may change."""
    shape = 1 if rng.random() < 0.4 else log_uniform(rng, 0.4, 20)
    gaps = rng.gamma(shape, 1 / shape, count)
    if rng.random() < 0.3:
        gaps = rng.lognormal(0, log_uniform(rng, 0.1, 2), count)
    if rng.random() < 0.4:
        gaps *= rng.lognormal(0, 1.2, count + 1)[(rng.random(count) < 0.08).cumsum()]
    return gaps + (rng.random() < 0.3) * log_uniform(rng, 0.01, 1)


def _tracker(rng: Generator, count: int) -> Seconds:
    """Sends on a timer while in use, and sleeps between uses."""
    asleep = rng.random(count) < log_uniform(rng, 0.01, 0.5)
    sleeps = rng.lognormal(rng.uniform(1, 6), rng.uniform(0.3, 2), count)
    return _timer(rng, count) + asleep * sleeps


def _disturbed(rng: Generator, count: int) -> Seconds:
    """A timer with short spells of other gaps, after which it goes on as before."""
    stay, start = rng.uniform(0, 0.8), log_uniform(rng, 0.01, 0.3)
    lengths = rng.geometric([start, 1 - stay], (count, 2)).ravel()
    spell = np.arange(2 * count).repeat(lengths)[:count]
    levels = rng.normal(rng.normal(-0.5, 1), log_uniform(rng, 0.1, 2), 2 * count)
    other = levels[spell] + rng.normal(0, log_uniform(rng, 0.003, 1.5), count)
    return np.exp(other * (spell % 2))


def _skipping(rng: Generator, count: int) -> Seconds:
    """Wakes on a timer, and sends only if it has news, or has been silent for long."""
    chances = rng.beta(2, 1.5, count + 1)[
        (rng.random(count) < log_uniform(rng, 1e-3, 0.1)).cumsum()
    ]
    return np.asarray(
        np.minimum(rng.geometric(chances.clip(0.02)), rng.integers(2, 30)).astype(float)
    )


def _arbitrary(rng: Generator, count: int) -> Seconds:
    """No programme: gaps drawn from a few sharp or broad modes, with little or no memory."""
    modes = rng.integers(2, 7)
    centres = rng.normal(0, log_uniform(rng, 0.2, 2.5), modes)
    widths = np.exp(rng.uniform(np.log(1e-4), 0, modes) * (rng.random(modes) < 0.7))
    draws = rng.choice(modes, count + 1, p=rng.dirichlet([0.8] * modes))
    chosen = draws[(rng.random(count) > rng.choice([0, rng.uniform(0, 0.7)])).cumsum()]
    return np.asarray(np.exp(rng.normal(centres[chosen], widths[chosen])))


_HABITS: dict[Callable[[Generator, int], Seconds], float] = {
    _timer: 0.24,
    _timer_and_events: 0.17,
    _two_timers: 0.08,
    _cycle: 0.08,
    _random: 0.08,
    _tracker: 0.08,
    _disturbed: 0.11,
    _skipping: 0.05,
    _arbitrary: 0.11,
}


def any_sensor(rng: Generator, count: int, periods_s: tuple[int, int] = (5, 3 * 86400)) -> Seconds:
    """One of the habits above, with a period in that range."""
    habit = list(_HABITS)[rng.choice(len(_HABITS), p=list(_HABITS.values()))]
    gaps = habit(rng, count)
    noise = rng.standard_t(rng.choice([1.5, 3, 30]), count) * log_uniform(rng, 1e-7, 1e-2)
    odd = (rng.random(count) < log_uniform(rng, 3e-4, 0.03)) * rng.normal(0, 2, count)
    period_s = log_uniform(rng, *periods_s)
    return np.asarray(gaps * np.exp(noise.clip(-0.5, 0.5) + odd) * period_s)


def deployed(rng: Generator, count: int) -> Seconds:
    """The times of `count` + 1 frames. Half of such devices are plain timers."""
    gaps_s = any_sensor(rng, count, (120, 3600))
    if rng.random() < 0.5:
        gaps_s = rng.choice([300, 600, 900, 1800, 3600]) + rng.normal(0, 0.5, count)
    return np.append(0, gaps_s.cumsum())
