"""The baselines: tables of mean-SINR thresholds, tuned to the channels they are compared on."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from models.repetition.link import Floats, from_db, to_db

Rungs = NDArray[np.intp]

_REACH_DB = 30.0


def at(bler: Floats, rung: Rungs) -> Floats:
    """Each channel's value of [channels, counts] at its rung."""
    return bler[np.arange(len(bler)), rung]


def fitted_thresholds_db(mean_db: Floats, bler: Floats, target_bler: float) -> Floats:
    """[counts]: the mean SINR above which each count's BLER [channels, counts] meets the target.

    The running sum of (target - BLER) is lowest where an isotonic fit of BLER to the mean SINR
    crosses the target.
    """
    order = np.argsort(mean_db)
    surplus = np.cumsum(target_bler - bler[order], axis=0)
    cuts = np.vstack([np.zeros(bler.shape[1]), surplus]).argmin(axis=0)
    thresholds_db: Floats = np.concatenate([[-np.inf], mean_db[order][:-1], [np.inf]])[cuts]
    return thresholds_db


def look_up(mean_db: Floats, thresholds_db: Floats) -> Rungs:
    enough = mean_db[:, None] > thresholds_db
    enough[:, -1] = True
    rung: Rungs = enough.argmax(axis=1)
    return rung


def matched(mean_db: Floats, thresholds_db: Floats, bler: Floats, wanted_bler: float) -> Rungs:
    """Look up with the smallest margin that keeps the mean BLER down to `wanted_bler`."""
    safe_db, bold_db = _REACH_DB, -_REACH_DB
    for _ in range(16):
        margin_db = (safe_db + bold_db) / 2
        if at(bler, look_up(mean_db - margin_db, thresholds_db)).mean() <= wanted_bler:
            safe_db = margin_db
        else:
            bold_db = margin_db
    return look_up(mean_db - safe_db, thresholds_db)


def baselines(
    reported_db: Floats, curve_db: Floats, bler: Floats, target_bler: float, wanted_bler: float
) -> Iterator[tuple[str, Rungs]]:
    """For both meanings of "mean SINR": the link curve's thresholds, and ones fitted here."""
    means_db = {"power": to_db(from_db(reported_db).mean(axis=1)), "dB": reported_db.mean(axis=1)}
    for name, mean_db in means_db.items():
        yield f"{name} table", matched(mean_db, curve_db, bler, wanted_bler)
        fitted_db = fitted_thresholds_db(mean_db, bler, target_bler)
        yield f"fitted {name} table", matched(mean_db, fitted_db, bler, wanted_bler)
