"""Places devices in the nearest of the k-means profiles."""

import numpy as np
from numpy.typing import NDArray

from models.devices.gaps import Steps
from models.devices.history import Uplinks
from models.folders.folder import ModelFolder

RADIO = ("sf", "snr_db", "rssi_dbm", "payload_bytes")
TRAITS = (*RADIO, "loss_rate", "gap_s")
LOSS, GAP = TRAITS.index("loss_rate"), TRAITS.index("gap_s")
HIGH_LOSS = 0.2
_OUTAGE_STEPS = 6  # times the counter's usual step


def mean_of_known(values: NDArray[np.floating]) -> NDArray[np.float64]:
    """Along the last axis, and NaN where none is known."""
    known = values == values
    count = known.sum(axis=-1)
    return np.asarray(np.where(known, values, 0).sum(axis=-1) / np.where(count, count, np.nan))


def outages(steps: Steps) -> NDArray[np.bool_]:
    """The runs of lost frames that are too long to be the link's usual loss."""
    if not (steps.frames > _OUTAGE_STEPS).any():
        return np.zeros_like(steps.counted)
    usual = mean_of_known(np.where(steps.counted, np.minimum(steps.frames, _OUTAGE_STEPS), np.nan))
    return np.asarray(steps.frames > _OUTAGE_STEPS * usual[:, None])


def traits_of(uplinks: Uplinks, steps: Steps) -> NDArray[np.float64]:
    """[devices, TRAITS]: means over the uplinks, NaN where a trait was never reported."""
    traits = np.empty((len(uplinks), len(TRAITS)))
    traits[:, :LOSS] = mean_of_known(np.array([uplinks[name] for name in RADIO], np.float32)).T
    counted = steps.counted & ~outages(steps)
    traits[:, LOSS] = 1 - 1 / mean_of_known(np.where(counted, steps.frames, np.nan))
    sent = steps.frames.sum(axis=1)
    seconds = np.where(steps.frames, steps.seconds, 0).sum(axis=1)
    traits[:, GAP] = seconds / np.where(sent, sent, np.nan)
    return traits


def coordinates(traits: NDArray[np.float64]) -> NDArray[np.float64]:
    """Gaps run from seconds to days, so they are compared by their logarithm."""
    points = traits.copy()
    points[:, GAP] = np.log1p(traits[:, GAP])
    return points


def nearest(points: NDArray[np.float64], centres: NDArray[np.float64]) -> NDArray[np.intp]:
    """By the traits that both have."""
    return np.asarray(np.fmax(np.square(points[:, None] - centres), 0).sum(axis=2).argmin(axis=1))


class Profiles:
    def __init__(self, folder: ModelFolder) -> None:
        arrays = folder.arrays("profiles.npz")
        self._scales = arrays["scales"]
        self._centres = arrays["centres"] / self._scales
        described = zip(arrays["descriptions"].tolist(), arrays["high_error"].tolist(), strict=True)
        self.described = [
            {"id": number, "description": words, "high_error": high_error}
            for number, (words, high_error) in enumerate(described)
        ]

    def assign(self, traits: NDArray[np.float64]) -> NDArray[np.intp]:
        return nearest(coordinates(traits) / self._scales, self._centres)
