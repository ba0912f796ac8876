"""The bounded set of observations from which a cell's relation is fitted.

When it is full, a UE's older reports of the same TA go first, and then the oldest of all. So one
talkative meter cannot crowd out a cell's other UEs, and the order of arrival makes no difference.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.timing_advance import relation, units

CAPACITY = 1024
KEPT_PER_UE = 16
_REPEATS_FITTED = 4  # of one UE at one TA; more would say the same again

# This is also the stored form: change it only with the service's format version.
RECORD = np.dtype(
    [("time_s", "<f8"), ("ue", "<u4"), ("ta_index", "<u2"), ("scs_khz", "u1"), ("rsrp_cdbm", "<i2")]
)
Records = NDArray[np.void]


class Sample(NamedTuple):
    """A TA that one UE was granted, and the RSRP that it measured then."""

    time_s: float
    ta_index: int
    scs_khz: int
    rsrp_dbm: float


def _places(records: Records) -> NDArray[np.int64]:
    ue, ta_index = records["ue"].astype(np.int64), records["ta_index"].astype(np.int64)
    return np.asarray(ue << 20 | ta_index << 8 | records["scs_khz"])


def _repeats(places: NDArray[np.int64]) -> NDArray[np.int64]:
    """For sorted places: how many before each are the same."""
    position = np.arange(len(places))
    starts = np.concatenate([[True], places[1:] != places[:-1]])
    return np.asarray(position - np.maximum.accumulate(position * starts))


def merge(kept: Records, fresh: Records, latest_s: float = np.inf) -> Records:
    """`kept` with the fresh ones added, sorted by UE, TA and then newest first.

    One with the UE and time of a kept one is a repeat. If all are, `kept` itself comes back.
    Those dated after `latest_s` would never be the oldest, so they give way to any that is not.
    """
    same_time = kept[np.isin(kept["time_s"], fresh["time_s"])]
    seen = set(zip(same_time["time_s"].tolist(), same_time["ue"].tolist(), strict=True))
    new = []
    for position, key in enumerate(
        zip(fresh["time_s"].tolist(), fresh["ue"].tolist(), strict=True)
    ):
        if key not in seen:
            seen.add(key)
            new.append(position)
    if not new:
        return kept
    records = np.frombuffer(kept.tobytes() + fresh.take(new).tobytes(), RECORD)
    places, staleness = _places(records), -records["time_s"]
    order = np.lexsort((staleness, places))
    if len(order) > CAPACITY:
        early = (staleness[order] < -latest_s) & (fresh["time_s"].min() <= latest_s)
        best = np.lexsort((staleness[order], _repeats(places[order]), early))[:CAPACITY]
        order = order[np.sort(best)]
    return records.take(order)


def fit(kept: Records) -> NDArray[np.float32]:
    """The relation, from what `merge` returned."""
    used = _repeats(_places(kept)) < _REPEATS_FITTED
    distance_m = units.to_metres(kept["ta_index"][used], units.step_m(kept["scs_khz"][used]))
    return relation.fit(distance_m, kept["rsrp_cdbm"][used] / 100)
