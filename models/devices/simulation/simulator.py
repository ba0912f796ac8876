"""Simulated fleets as a network server would log them: with radio values, losses and resets."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from models.devices import airtime
from models.devices.data.log import Log
from models.devices.history import UPLINK, Uplinks
from models.devices.simulation import senders, sensors
from models.devices.simulation.senders import Seconds, log_uniform

_START_S = 1_704_067_200  # 2024-01-01
_NOISE_FLOOR_DBM = -117
_HIGH_ERROR_SHARE = 0.07  # 20 of the paper's 290 meters
_DRIFT_EVERY_UPLINKS = 20


def _transmit(rng: Generator, times_s: Seconds, loss: float) -> Uplinks:
    """Every frame sent. Most lossy devices are distant, and most follow ADR."""
    count = len(times_s)
    uplinks = np.empty(count, UPLINK)
    uplinks["time"] = _START_S + times_s
    uplinks["fcnt"] = np.arange(count)
    level_dbm = rng.normal(-132, 3) if loss > 0.2 and rng.random() < 0.7 else rng.uniform(-128, -65)
    levels_dbm = level_dbm + rng.normal(0, 2.5, count)
    sf = int(np.clip(7 + (-108 - level_dbm) // 3.5, 7, 12))
    if rng.random() < 0.15:
        sf = int(rng.integers(sf, 13))
    payload_bytes = round(log_uniform(rng, 4, 51))
    uplinks["rssi_dbm"] = np.round(
        10 * np.log10(10 ** (levels_dbm / 10) + 10 ** (_NOISE_FLOOR_DBM / 10))
    )
    uplinks["snr_db"] = (
        np.round(4 * np.minimum(levels_dbm - _NOISE_FLOOR_DBM, rng.normal(9, 1, count))) / 4
    )
    uplinks["sf"], uplinks["payload_bytes"] = sf, payload_bytes
    uplinks["airtime_s"] = airtime.usual_s(payload_bytes, sf)
    return uplinks


def _out_of_phase(rng: Generator, gaps_s: Seconds) -> Seconds:
    return np.asarray(rng.uniform(0, gaps_s.mean()) + np.append(0, gaps_s.cumsum()))


def _receive(rng: Generator, times_s: Seconds, lossy_share: float) -> Uplinks:
    loss = rng.uniform(0.25, 0.6) if rng.random() < lossy_share else log_uniform(rng, 0.002, 0.12)
    uplinks = _transmit(rng, times_s, loss)
    heard = rng.random(len(uplinks)) >= loss
    heard[0] = True
    return uplinks[heard]


def _fading(rng: Generator, count: int) -> NDArray[np.bool_]:
    """Which frames get through a link that fades for hours, drops out briefly, and has outages."""
    memory = round(log_uniform(rng, 5, 500))
    kernel = np.exp(-np.arange(4 * memory) / memory) * np.sqrt(2 / memory)
    fade = np.convolve(rng.normal(size=count + len(kernel) - 1), kernel, "valid")
    odds = log_uniform(rng, 0.003, 0.6) * np.exp(rng.uniform(0, 2) * fade)
    heard = rng.random(count) >= odds / (1 + odds)
    for rate, lengths in (
        (log_uniform(rng, 3e-4, 0.02), rng.geometric(rng.uniform(0.3, 0.8), count)),
        (log_uniform(rng, 5e-4, 0.005), rng.lognormal(3.5, 1.3, count).astype(int)),
    ):
        for place in np.flatnonzero(rng.random(count) < rate):
            heard[place : place + lengths[place]] = False
    heard[0] = True
    return np.asarray(heard)


def _in_the_field(rng: Generator, frames: int) -> Uplinks:
    heard = _fading(rng, frames + 1)
    return _transmit(rng, sensors.deployed(rng, frames), 1 - heard.mean())[heard]


def _mishandle(rng: Generator, uplinks: Uplinks) -> Uplinks:
    """What real logs add: outages, resets, late repeats, coarse clocks, or no counter at all."""
    if rng.random() < 0.25:
        place = rng.integers(1, len(uplinks) + 1)
        uplinks = np.delete(uplinks, np.s_[place : place + rng.geometric(0.1)])
    count = len(uplinks)
    if rng.random() < 0.25:
        for place in np.sort(rng.integers(count, size=rng.integers(1, 4))):
            uplinks["fcnt"][place:] -= uplinks["fcnt"][place]
            uplinks["time"][place:] += rng.exponential(np.ptp(uplinks["time"]) / count)
    if rng.random() < 0.1:
        repeats = uplinks[rng.random(count) < log_uniform(rng, 0.02, 0.5)]
        repeats["time"] += rng.uniform(2, 20, len(repeats))
        uplinks = np.append(uplinks, repeats)
    elif rng.random() < 0.15:
        uplinks["fcnt"] = np.nan
    delays = rng.standard_t(rng.choice([1.5, 3, 30]), len(uplinks)).clip(-300, 300)
    uplinks["time"] += np.abs(delays) * log_uniform(rng, 1e-3, 0.3)
    uplinks["time"] = uplinks["time"].round(0 if rng.random() < 0.1 else 3)
    return uplinks[uplinks["time"].argsort(kind="stable")]


def simulate(fleet: str, devices: int, frames: int, seed: int) -> Log:
    """`fleet` is one of `fleets.FLEETS`. Each device sends about `frames`; some are lost."""
    rng = np.random.default_rng(seed)
    log = Log({})
    woken = senders.spatial_events(rng, devices, frames) if fleet == "events" else []
    for index in range(devices):
        name, kind = f"{fleet}-{index}", fleet
        if fleet == "field":
            log.devices[name] = _mishandle(rng, _in_the_field(rng, frames))
            continue
        if fleet == "mixed":
            kind = rng.choice(
                ["sensors", "water-meters", "quasi-periodic", "events"], p=[0.7, 0.22, 0.04, 0.04]
            )
        if kind == "water-meters":
            punctual = fleet == kind or rng.random() < 0.85
            gaps_s, regular = senders.water_meter(rng, frames, punctual)
            times_s = _out_of_phase(rng, gaps_s)
            if fleet == kind:
                log.regular[name] = np.append(False, regular)
        elif kind == "events":
            times_s = woken[index] if woken else senders.spatial_events(rng, 1, frames)[0]
        else:
            send = senders.quasi_periodic if kind == "quasi-periodic" else sensors.any_sensor
            times_s = _out_of_phase(rng, send(rng, frames))
        uplinks = _receive(rng, times_s, 0.15 if fleet == "mixed" else _HIGH_ERROR_SHARE)
        log.devices[name] = _mishandle(rng, uplinks) if fleet == "mixed" else uplinks
    return log


def drifted(log: Log, share: float, seed: int) -> Log:
    """Every 20 uplinks or so, each device's pace is drawn anew within `share` of its own."""
    rng = np.random.default_rng(seed)
    devices = {}
    for name, uplinks in log.devices.items():
        count = len(uplinks)
        spells = (rng.random(count - 1) < 1 / _DRIFT_EVERY_UPLINKS).cumsum()
        paces = 1 + share * rng.uniform(-1, 1, count)[spells]
        devices[name] = uplinks.copy()
        devices[name]["time"][1:] = uplinks["time"][0] + (np.diff(uplinks["time"]) * paces).cumsum()
    return Log(devices, log.regular)
