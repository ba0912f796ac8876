"""From devices' histories to all that is said about them, in one batch."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from models.devices import history
from models.devices.forecast import ALL_BUT_SURE, LATEST, LEVELS
from models.devices.gap_models import load_method
from models.devices.gaps import SHORTEST_GAP_S, Gaps, enough, steps_of
from models.devices.profiles import GAP, LOSS, TRAITS, Profiles, mean_of_known, traits_of
from models.folders.folder import ModelFolder

OUTLOOK = np.dtype(
    [
        ("last_at", "<f8"),  # Unix seconds
        ("overdue_at", "<f8"),  # NaN, like the next three, while too little is known
        ("next_s", "<f8"),  # from `last_at`
        ("quantiles_s", "<f8", len(LEVELS)),
        ("period_s", "<f8"),  # the median gap, or the mean if that is longer
        ("traits", "<f8", len(TRAITS)),
        ("airtime_s", "<f8"),  # of an uplink at `sf`
        ("sf", "<i4"),  # of the last uplink; 0 if it had none
        ("profile", "<i4"),  # -1 while too little is known
    ]
)
Outlooks: TypeAlias = NDArray[np.void]

_LONGEST_GAP_S = 1e9
_FALSE_ALARMS = 0.01
_MOST_EXCUSED_FRAMES = 20
_GRACE = 1.1


class Predictor:
    def __init__(self, folder: ModelFolder) -> None:
        self.fingerprint = folder.card.fingerprint
        self.profiles = Profiles(folder)
        self._method = load_method(folder)

    def outlooks(self, histories: Sequence[bytes], joined_at: Sequence[float]) -> Outlooks:
        """One row for each history. `joined_at` is its latest join, or 0."""
        uplinks = history.stack(histories)
        steps = steps_of(uplinks, np.array(joined_at) if any(joined_at) else None)
        gaps, ready = Gaps.of(steps), enough(steps)
        forecast = self._method(gaps)
        median_s = np.where(ready, gaps.median_s, np.nan)
        traits = traits_of(uplinks, steps)
        quantiles_s = _bounded(np.exp(forecast.quantiles) * median_s[:, None])
        last_at = np.fmax.reduce(np.where(steps.fresh, uplinks["time"], np.nan), axis=1)
        sf = np.fmax(uplinks["sf"].astype(np.float32), 0)

        out = np.empty(len(uplinks), OUTLOOK)
        out["last_at"], out["traits"], out["quantiles_s"] = last_at, traits, quantiles_s
        out["next_s"] = _bounded(np.exp(forecast.guess) * median_s)
        out["period_s"] = np.maximum(traits[:, GAP], median_s)
        out["overdue_at"] = last_at + _patience_s(gaps, out)
        out["sf"] = sf[:, -1]
        out["airtime_s"] = mean_of_known(np.where(sf == sf[:, -1:], uplinks["airtime_s"], np.nan))
        out["profile"] = np.where(ready, self.profiles.assign(traits), -1)
        return out


def _bounded(gaps_s: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.minimum(np.maximum(gaps_s, SHORTEST_GAP_S), _LONGEST_GAP_S)


def _patience_s(gaps: Gaps, outlooks: Outlooks) -> NDArray[np.float64]:
    """The silence that neither the device's timing nor its usual losses would explain."""
    quantiles_s, loss = outlooks["quantiles_s"], outlooks["traits"][:, LOSS]
    longest_s = gaps.median_s * np.exp(gaps.log_ratio.max(axis=1))
    # The far tail allows for a pause that the device has never made: that is what to report.
    next_s = np.minimum(quantiles_s[:, ALL_BUT_SURE], 2 * longest_s)
    next_s = np.maximum(next_s, quantiles_s[:, LATEST])
    lost = np.log(_FALSE_ALARMS) // np.log(np.fmax(loss, 1e-9))
    return _bounded(_GRACE * next_s + np.minimum(lost, _MOST_EXCUSED_FRAMES) * outlooks["period_s"])
