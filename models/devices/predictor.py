"""From devices' histories to all that is said about them, in one batch."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from models.devices import alarms, history
from models.devices.forecast import LEVELS
from models.devices.gap_models import load_method
from models.devices.gaps import SHORTEST_GAP_S, Gaps, enough, period_since_change, steps_of
from models.devices.history import History
from models.devices.profiles import GAP, TRAITS, Profiles, mean_of_known, traits_of
from models.devices.silences import Silences
from models.folders.folder import ModelFolder

OUTLOOK = np.dtype(
    [
        ("last_at", "<f8"),  # Unix seconds
        ("overdue_at", "<f8"),
        ("next_s", "<f8"),  # from `last_at`; NaN, like the next two, while too little is known
        ("quantiles_s", "<f8", len(LEVELS)),
        ("period_s", "<f8"),  # the median gap, or the mean if that is longer
        ("traits", "<f8", len(TRAITS)),
        ("airtime_s", "<f8"),  # of an uplink at `sf`
        ("sf", "<i2"),  # of the last uplink; 0 if it had none
        ("profile", "<i2"),  # -1 while too little is known
        ("joining", "?"),  # it has joined and never sent, or joins again and again
    ]
)
type Outlooks = NDArray[np.void]

_LONGEST_GAP_S = 1e9


class Predictor:
    def __init__(self, folder: ModelFolder, missed_frames: int = alarms.MISSED_FRAMES) -> None:
        self.fingerprint = folder.card.fingerprint
        self.profiles = Profiles(folder)
        self._method = load_method(folder)
        self._missed_frames = missed_frames

    def outlooks(self, histories: Sequence[History]) -> Outlooks:
        """One row for each history."""
        uplinks = history.stack([each.uplinks for each in histories])
        joined_at = [each.joins[-1] if each.joins else 0 for each in histories]
        steps = steps_of(uplinks, np.array(joined_at) if any(joined_at) else None)
        gaps, ready = Gaps.of(steps), enough(steps)
        forecast = self._method(gaps)
        median_s = np.where(ready, gaps.median_s, np.nan)
        new_period_s, current = period_since_change(steps)
        changed = new_period_s > 0
        period_s = np.where(changed, new_period_s, median_s)
        traits = traits_of(uplinks, steps)
        traits[changed, GAP] = period_s[changed]
        times = np.where(steps.fresh, uplinks["time"], np.nan)
        sf = np.fmax(uplinks["sf"].astype(np.float32), 0)

        out = np.empty(len(uplinks), OUTLOOK)
        out["last_at"], out["traits"] = np.fmax.reduce(times, axis=1), traits
        out["quantiles_s"] = _bounded(np.exp(forecast.quantiles) * median_s[:, None])
        out["next_s"] = _bounded(np.exp(forecast.guess) * median_s)
        out["period_s"] = np.maximum(traits[:, GAP], period_s)
        out["sf"] = sf[:, -1]
        out["airtime_s"] = mean_of_known(np.where(sf == sf[:, -1:], uplinks["airtime_s"], np.nan))
        out["profile"] = np.where(ready, self.profiles.assign(traits), -1)
        out["joining"] = [each.joining for each in histories]

        late_s = np.where(changed, 0, alarms.latest_frame_s(out["quantiles_s"], gaps))
        since = np.fmin.reduce(np.where(current, times, np.nan), axis=1) * changed
        past = Silences.of(uplinks["time"], [each.silences for each in histories], since)
        patience_s = alarms.patience_s(late_s, period_s, steps, past, self._missed_frames)
        out["overdue_at"] = uplinks["time"][:, -1] + _bounded(patience_s)
        for row in np.flatnonzero(~ready).tolist():
            heard = uplinks["time"][row]
            out["overdue_at"][row] = alarms.overdue_while_new(
                histories[row], heard[heard == heard], self._missed_frames
            )
        return out


def _bounded(gaps_s: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.minimum(np.maximum(gaps_s, SHORTEST_GAP_S), _LONGEST_GAP_S)
