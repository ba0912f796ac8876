"""The cells' events. Each is raised as the cell's record changes, and so only once.

Congestion is judged by the cell's risk: its probability over one horizon, whatever the updates
ask for. Lengths are in the cell's own time, so a replayed log gives the episodes that it holds.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.rach.forecast import FLAG_PROBABILITY
from service.rach.record import Cells
from service.state.kind import Event

_CALM_STEPS = 6  # with the flag down end an episode, so a flag that flickers is one
_SAME_BURST_S = 3  # an announced start may move this much, or by a twentieth of its period
_STARTED, _ENDED = "congestion.started", "congestion.ended"

Events = list[tuple[int, Event]]  # each with its cell's row


def follow_congestion(
    cells: Cells, step_s: NDArray[np.float64], missed_s: Any, fresh_s: NDArray[np.float64]
) -> Events:
    """Take in each cell's last update, with the seconds that it missed and those that it held."""
    flagged = cells["risk"] >= FLAG_PROBABILITY
    length_s, calm_s = cells["episode_s"], cells["calm_s"]
    calm_enough_s = _CALM_STEPS * step_s
    events = _end(cells, missed_s >= calm_enough_s, "interrupted")
    going_on = length_s > 0
    [starting] = (flagged & ~going_on).nonzero()
    elapsed_s = np.where(going_on, missed_s + fresh_s, flagged * np.minimum(fresh_s, step_s))
    length_s += elapsed_s
    calm_s[:] = (calm_s + elapsed_s) * ~flagged
    for peak, now in (("peak_risk", cells["risk"]), ("peak_share", cells["shares"][:, 1])):
        cells[peak] = np.fmax(cells[peak], now, dtype=np.float32) * (length_s > 0)
    events += [(row, _started(cells[row])) for row in starting.tolist()]
    return events + _end(cells, calm_s >= calm_enough_s, "cleared")


def _started(cell: np.void) -> Event:
    return Event(_STARTED, {"probability": round(float(cell["risk"]), 6)})


def _end(cells: Cells, over: NDArray[np.bool_], cause: str) -> Events:
    events = []
    for row in (over & (cells["episode_s"] > 0)).nonzero()[0].tolist():
        cell = cells[row]
        figures = {
            "duration_s": cell["episode_s"] - cell["calm_s"],
            "peak_probability": cell["peak_risk"],
            "peak_occupied_share": cell["peak_share"],
        }
        data = {name: round(float(value), 3) for name, value in figures.items()}
        events.append((row, Event(_ENDED, {**data, "cause": cause})))
        cell["episode_s"] = cell["calm_s"] = cell["peak_risk"] = cell["peak_share"] = 0
    return events


def follow_bursts(
    cells: Cells, recurring: NDArray[np.void], elapsed_s: NDArray[np.float64]
) -> Events:
    """Announce each turn of a recurring burst when it becomes the next one expected."""
    expected, starts_in_s = recurring["seen"] > 0, recurring["starts_in_s"]
    if not np.count_nonzero(expected + cells["burst_in_s"] + cells["burst_probability"]):
        return []
    announced_s = np.maximum(cells["burst_in_s"] - elapsed_s, 0)
    leeway_s = np.maximum(_SAME_BURST_S, (announced_s > 0) * recurring["period_s"] / 20)
    another = expected & (starts_in_s > 0) & (abs(starts_in_s - announced_s) > leeway_s)
    cells["burst_in_s"] = np.where(expected, starts_in_s, announced_s)
    cells["burst_probability"] = np.where(expected, recurring["probability"], 0)
    return [
        (row, Event("burst.expected", as_object(recurring[row])))
        for row in another.nonzero()[0].tolist()
    ]


def as_object(recurring: np.void) -> dict[str, float]:
    return dict(zip(recurring.dtype.names or (), recurring.tolist(), strict=True))


def fall_silent(cells: Cells, silent: NDArray[np.bool_], now: float) -> Events:
    cells["silent"] |= silent
    fallen = [
        (row, _silence("cell.silent", cells[row], now)) for row in silent.nonzero()[0].tolist()
    ]
    return _end(cells, silent, "silent") + fallen


def come_back(cells: Cells, now: float) -> Events:
    """Before the cells take their updates."""
    rows = cells["silent"].nonzero()[0].tolist()
    for row in rows:
        cells["silent"][row] = False
    return [(row, _silence("cell.back", cells[row], now)) for row in rows]


def _silence(kind: str, cell: np.void, now: float) -> Event:
    return Event(kind, {"silent_s": round(now - float(cell["updated_at"]), 3)})


def reconcile(cells: Cells, unlogged: list[Event]) -> list[Event]:
    """What takes the log from `cells[0]`, as it was stored, to `cells[1]`, which replaces it."""
    stored, merged = cells
    events, going_on = [], stored["episode_s"] > 0
    if stored["silent"] > merged["silent"] and all(each.type != "cell.back" for each in unlogged):
        events.append(_silence("cell.back", stored, float(merged["updated_at"])))
    for event in unlogged:
        if event.type != (_STARTED if going_on else _ENDED):
            events.append(event)
            going_on ^= event.type in (_STARTED, _ENDED)
    if going_on and not merged["episode_s"]:
        events += [event for _, event in _end(cells[:1], np.array([True]), "interrupted")]
    elif merged["episode_s"] and not going_on:
        events.append(_started(merged))
    return events
