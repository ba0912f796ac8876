"""What every cell keeps beside the network's memory, and the watch that it keeps for bursts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from models.rach import bursts, layout
from models.rach.bursts import HYSTERESIS, SAMPLE
from models.rach.forecast import Forecast
from models.rach.timetable import TAIL_S, Timetable, samples_at

# All zeros is a new cell. It is stored as it is, so a change needs a migration.
TRACKING = np.dtype(
    [
        ("clock_s", "<f8"),  # since the cell was new, gaps included
        ("seen_slots", "<i4"),  # by the network's memory, up to MOST_SEEN_SLOTS
        ("usual_load", "<f4"),  # about the last minute's median of new devices, over capacity
        ("recording_s", "<f4"),  # until the recording ends; 0 with none under way
        ("advised_probability", "<f2"),  # 0 if no barring advice was asked for
        ("barred_s", "<f4"),  # see `barring.time_barred`
        ("advised_backoff_ms", "<f4"),  # plus 1; 0 if no backoff advice was asked for
        ("usual_backoff_ms", "<f4"),
        ("settling_s", "<f4"),  # until the backoff in force counts as the usual one again
        ("backlog_s", "<f2"),  # devices beyond capacity, in seconds of it
        ("entries", "u1"),  # of the timetable; with the next, they say how to read it
        ("remembered", "u1"),  # bursts
    ]
)

MOST_SEEN_SLOTS = 2**30
_USUAL_FOLLOWS_S = 20
_MOST_USUAL_RATE = 0.05  # so that a slow cell's usual load rests on enough slots
_USUAL_PULL = 0.15  # the most that one load counts for, so that a burst hardly moves it
_TAIL_SLOTS = 8
_MOST_SAMPLES = 96
_LONGEST_HOLE_S = 2  # a longer gap spoils a recording


def follow_load(
    tracking: NDArray[np.void], load: NDArray[np.float32], elapsed_s: NDArray[np.float64]
) -> None:
    """Move each cell's clock and usual load on. A new cell's first loads count for more."""
    clock_s, usual = tracking["clock_s"], tracking["usual_load"]
    clock_s += elapsed_s
    early = elapsed_s / clock_s
    pull = _USUAL_PULL + 4 * early
    rate = np.maximum(early, np.minimum(elapsed_s / _USUAL_FOLLOWS_S, _MOST_USUAL_RATE))
    change = np.maximum(load - usual, -pull)
    usual += np.minimum(change, pull) * rate


def samples_of(forecast: Forecast, conditions: NDArray[np.float64]) -> NDArray[np.float32]:
    """Each cell's present, as `bursts` records it: [cells, CHANNELS]."""
    samples = np.empty((len(conditions), bursts.CHANNELS), np.float32)
    samples[:, bursts.LOAD] = forecast.arrivals
    samples[:, bursts.SUCCEEDED : bursts.COLLIDED + 1] = forecast.shares[:, :2, 0]
    samples[:, bursts.CONGESTED] = forecast.congested_by[:, 0]
    samples[:, bursts.PASSED] = np.fmin(conditions[:, layout.PASS_PROBABILITY], 1)
    samples[:, bursts.BACKED_OFF] = bursts.backed_off(conditions[:, layout.BACKOFF_MS])
    return samples


def skip(
    tracking: NDArray[np.void], timetables: Sequence[bytes], gap_s: NDArray[np.float64]
) -> dict[int, bytes]:
    """Move the clocks over a gap. Returns the timetables whose recording it spoils."""
    tracking["clock_s"] += gap_s
    [rows] = ((gap_s > _LONGEST_HOLE_S) & (tracking["recording_s"] > 0)).nonzero()
    tracking["recording_s"][rows] = 0
    sizes = zip(rows.tolist(), tracking[["entries", "remembered"]][rows].tolist(), strict=True)
    return {row: timetables[row][: samples_at(*size)] for row, size in sizes}


def record(
    tracking: NDArray[np.void],
    timetables: Sequence[bytes],
    forecast: Forecast,
    conditions: NDArray[np.float64],
    elapsed_s: NDArray[np.float64],
    watch_s: NDArray[np.float64] | None,
) -> tuple[dict[int, bytes], bool]:
    """Record the cells in a burst or about to have one.

    Returns the timetables that change, and whether any changes in more than its recording.
    """
    levels = bursts.threshold(tracking["usual_load"])
    watched = np.logical_or(forecast.arrivals > levels, tracking["recording_s"])
    [rows] = (watched if watch_s is None else np.logical_or(watched, watch_s)).nonzero()
    if not len(rows):
        return {}, False
    cells, levels = tracking[rows], levels[rows]
    samples = np.empty(len(rows), SAMPLE)
    samples["at_s"], samples["values"] = cells["clock_s"], samples_of(forecast, conditions)[rows]
    busy = forecast.arrivals[rows] > levels - HYSTERESIS
    tail_s = np.maximum(conditions[rows, layout.SLOT_MS] * (_TAIL_SLOTS / 1000), TAIL_S)
    left_s = np.maximum(cells["recording_s"] - elapsed_s[rows], busy * tail_s)
    if watch_s is not None:
        left_s = np.maximum(left_s, watch_s[rows])
    tracking["recording_s"][rows] = left_s

    changed, reviewed = {}, False
    sizes = zip(cells["entries"].tolist(), cells["remembered"].tolist(), strict=True)
    packed = samples.view(f"V{SAMPLE.itemsize}").tolist()
    for index, (row, size, sample, going_on) in enumerate(
        zip(rows.tolist(), sizes, packed, left_s.tolist(), strict=True)
    ):
        changed[row] = stored = timetables[row] + sample
        if going_on and len(stored) < samples_at(*size) + _MOST_SAMPLES * SAMPLE.itemsize:
            continue
        timetable = Timetable(stored, *size)
        if busy[index]:
            timetable.thin()
        else:
            timetable.review(float(cells["usual_load"][index]), conditions[row])
        tracking["entries"][row] = len(timetable.entries)
        tracking["remembered"][row] = len(timetable.history)
        changed[row], reviewed = bytes(timetable), True
    return changed, reviewed
