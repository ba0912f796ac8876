"""What devices will do after a given time, from their outlooks.

A device's future is a set of equally likely schedules: its next frame at one of the forecast's
quantiles, then one every period. Frames that should have come by now are taken as lost.
"""

import numpy as np
from numpy.typing import NDArray

from models.devices.forecast import at_levels
from models.devices.gaps import SHORTEST_GAP_S
from models.devices.predictor import Outlooks
from models.devices.profiles import GAP, LOSS

SF_ROWS = 13  # by spreading factor; row 0 is FSK, or not reported
_LEAST_LOSS = 0.01
_STOPPED = 1e-4  # prior probability that a device never sends again


def _schedules(
    outlooks: Outlooks, now: float, count: int
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Seconds until each schedule's first frame after now, its weight, and the gap after it."""
    first_s = at_levels(outlooks["quantiles_s"], (np.arange(count) + 0.5) / count)
    first_s -= np.maximum(now - outlooks["last_at"], 0)[:, None]
    gap_s = outlooks["period_s"][:, None]
    lost = np.maximum(np.ceil(-first_s / gap_s), 0)
    loss = np.fmax(outlooks["traits"][:, LOSS, None], _LEAST_LOSS)
    wait_s = first_s + lost * gap_s + np.maximum(outlooks["last_at"] - now, 0)[:, None]
    return wait_s, loss**lost / count, gap_s


def send_probability(outlooks: Outlooks, now: float, within_s: float) -> NDArray[np.float64]:
    """Of a frame within that time, given the silence so far; NaN while too little is known."""
    wait_s, weights, _ = _schedules(outlooks, now, 200)
    return np.asarray(
        (weights * (wait_s <= within_s)).sum(axis=1) / (weights.sum(axis=1) + _STOPPED)
    )


def hourly_load(outlooks: Outlooks, now: float, hours: int) -> NDArray[np.float64]:
    """Frames and airtime in seconds, [2, SF_ROWS, hours], of devices that have a forecast."""
    wait_s, weights, gap_s = _schedules(outlooks, now, 8)
    weights += 1e-100
    weights /= weights.sum(axis=1, keepdims=True)
    sent_by = np.ceil((3600 * np.arange(hours + 1) - wait_s[..., None]) / gap_s[..., None])
    frames = np.diff((weights[:, None] @ np.maximum(sent_by, 0))[:, 0], axis=1)
    # Extra frames between the periodic ones come at no known time, so they are spread evenly.
    extra_per_s = 1 / np.maximum(outlooks["traits"][:, GAP, None], SHORTEST_GAP_S) - 1 / gap_s
    started = np.clip(np.arange(1, hours + 1) - (weights * wait_s).sum(1)[:, None] / 3600, 0, 1)
    frames += 3600 * np.maximum(extra_per_s, 0) * started
    at_sf = outlooks["sf"] == np.arange(SF_ROWS)[:, None]
    return np.asarray(np.stack([at_sf, at_sf * np.fmax(outlooks["airtime_s"], 0)]) @ frames)
