"""How much a cell's UEs move, and what that says of one whose own history says little."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from models.timing_advance.observations import Sample
from models.timing_advance.units import Floats

CAPACITY = 256
# What one UE's latest samples showed. This is also the stored form.
RECORD = np.dtype(
    [
        ("time_s", "<f8"),
        ("ue", "<u4"),
        ("span_s", "<f4"),
        ("range_steps", "<f4"),
        ("change_db", "<f4"),
    ]
)
Records = NDArray[np.void]
Record = tuple[float, int, float, float, float]

# How many UEs stayed and moved; how long those that stayed were watched; and, between two
# readings, the deviation of their RSRP's change and the median change of those that moved.
STAYED, MOVED, WATCHED_S, NOISE_DB, MOVERS_CHANGE_DB = range(5)
MOVEMENT_FLOATS = 5

JITTER_STEPS = 2  # a fixed UE's TA may be a step off, either way
_JITTER_FROM_S = 20  # in less time, even a car stays within that
_LONG_ENOUGH_S = 300  # to see a walker move
_LONGEST_STAY_S = 30 * 86400
_FEWEST_STAYED = 10
_LEAST_NOISE_DB, _MOVED_DB = 2.0, 12.0
_FIXED_CELL_MOVERS, _FIXED_CELL_THRESHOLD = 0.01, 0.9
# Of the movers' median change: if that is normal, 6.5% of their changes are smaller.
_SAFE_CHANGE = 0.12
_USUAL_CHANGES_DB = [5.0] * 3  # join the movers' own, which may be few


def watch(ue: int, samples: Sequence[Sample]) -> Record:
    """Of two samples or more, oldest first."""
    last = samples[-1]
    steps = [(each.ta_index + 0.5) * last.scs_khz / each.scs_khz for each in samples]
    span_s, change_db = last.time_s - samples[0].time_s, abs(last.rsrp_dbm - samples[-2].rsrp_dbm)
    return last.time_s, ue, span_s, max(steps) - min(steps), change_db


def merge(kept: Records, fresh: Records) -> Records:
    """Each UE's latest, for a fair sample of the UEs.

    Each is given its own length of stay, by its hash. If the newest were kept, one nightly round
    of meters would wipe out all that was seen of the cars.
    """
    records = np.frombuffer(kept.tobytes() + fresh.tobytes(), RECORD)
    order = np.lexsort((-records["span_s"], -records["time_s"], records["ue"]))
    ues = records["ue"][order]
    latest: Records = records.take(order[np.append(True, ues[1:] != ues[:-1])[: len(order)]])
    if len(latest) > CAPACITY:
        leaves_s = latest["time_s"] + latest["ue"] * (_LONGEST_STAY_S / 2**32)
        latest = latest.take(np.sort(np.argsort(-leaves_s)[:CAPACITY]))
    return latest


def fit(records: Records) -> NDArray[np.float32]:
    """[MOVEMENT_FLOATS]; zeros unless enough UEs stayed, and more than moved."""
    span_s, change_db = records["span_s"], records["change_db"]
    moved = records["range_steps"] > JITTER_STEPS * (span_s >= _JITTER_FROM_S)
    movers = int(np.count_nonzero(moved))
    if len(moved) - movers < max(_FEWEST_STAYED, movers):
        return np.zeros(MOVEMENT_FLOATS, np.float32)
    watched_s = np.minimum(span_s[~moved], _LONG_ENOUGH_S).mean()
    still_db = np.minimum(change_db[~moved], 15)
    variance = np.square(still_db).mean()
    noise_db = max(np.sqrt(variance), _LEAST_NOISE_DB)
    movers_db = np.median([*change_db[moved].tolist(), *_USUAL_CHANGES_DB])
    return np.array([len(moved) - movers, movers, watched_s, noise_db, movers_db], np.float32)


def stay(learned: Floats, age_s: Floats, change_db: Floats) -> tuple[Floats, Floats, Floats]:
    """For UEs with no move in their own history, in cells [UEs, MOVEMENT_FLOATS] where most stay.

    Gives the probability that each is one of those that stay; the least of that at which 90% of
    the movers are still refused; and a threshold that is enough where hardly any move, else 1.
    A held TA of unknown age is taken to be as old as the cell's usually are.
    """
    stayed, moved, watched_s, noise_db, movers_db = learned.T
    stayed = stayed * np.minimum(watched_s / age_s.clip(1e-6, _LONG_ENOUGH_S), 1)
    movers = (moved + 0.25) / (stayed + moved + 0.5)
    odds = (1 / movers - 1) * (stayed >= np.maximum(moved, _FEWEST_STAYED))

    def probability(change_db: Floats) -> Floats:
        moved_db = np.maximum(_MOVED_DB, 2 * noise_db)
        posterior = odds * _density(change_db, noise_db) / _density(change_db, moved_db)
        return np.asarray(posterior / (1 + posterior))

    enough = np.where(movers <= _FIXED_CELL_MOVERS, _FIXED_CELL_THRESHOLD, 1)
    return probability(change_db), probability(_SAFE_CHANGE * movers_db), enough


def _density(change_db: Floats, scale_db: Floats) -> Floats:
    """Student's t with four degrees of freedom, less its constant: a door or a van may shade."""
    return np.asarray((1 + (change_db / scale_db) ** 2 / 4) ** -2.5 / scale_db)
