"""One cell's timetable: the bursts that recur in it, brought up to date after each recording.

It is stored as its entries, then its latest bursts, then the samples of a recording under way.
Nothing in it depends on the network's weights. Times are on the cell's own clock.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.rach import bursts, hindsight
from models.rach.barring import capacity_and_safe_share, planned_demand
from models.rach.bursts import BACKED_OFF, BURST, CHANNELS, PASSED, SAMPLE, Burst

MAX_ENTRIES = 4
POINTS, LEAD_POINTS = 48, 8  # of a shape, and those of them before the start
PLAN_POINTS = 64
TAIL_S = 3  # a recording goes on this long after a burst
# A shape's last channels: the load in hindsight, and how many recordings a point is the mean of.
NEW, WEIGHT = CHANNELS, CHANNELS + 1

ENTRY = np.dtype(
    [
        ("start_s", "<f8"),  # of the last turn that was watched, on the fitted line
        ("period_s", "<f8"),
        ("jitter_s", "<f4"),
        ("size", "<f4"),
        ("length_s", "<f4"),  # from the start until the load is low again
        ("seen", "<u4"),
        ("missed", "<u4"),  # turns in a row
        ("strayed", "<u4"),  # turns in a row that were missed or off time
        ("hits", "<f4"),  # these two fade
        ("turns", "<f4"),
        ("probability", "<f4"),  # of the next turn; 0 once it seems to have stopped
        ("overload_after_s", "<f4"),  # from the start until demand passes capacity
        ("overload_s", "<f4"),  # 0 if it never does
        ("step_s", "<f4"),
        ("plan_step_s", "<f4"),
        ("shape", "<f2", (POINTS, WEIGHT + 1)),
        ("plan", "<f2", PLAN_POINTS),  # demand over the usual load, from the shape's first point
    ]
)
RECURRING = np.dtype(
    [(name, "<f8") for name in ("starts_in_s", "duration_s", "period_s", "probability")]
    + [("seen", "<i8")]
)

ON_TIME_JITTERS = 3.5
_LEAST_JITTER_S = 0.25
_FITTED_TURNS = 12  # the line and the shape follow about so many
_SILENT_AFTER, _FORGOTTEN_AFTER = 2, 5  # missed turns
_BARELY_SEEN = 4
_LOAD_LAG_S = 0.25  # a load is the mean of the half second before
_OFFSETS = np.arange(POINTS) - LEAD_POINTS


class _Recording(NamedTuple):
    times_s: NDArray[np.float64]
    channels: list[NDArray[np.floating]]  # up to NEW
    usual_load: float
    conditions: NDArray[np.float64]


class Timetable:
    def __init__(self, stored: bytes, entries: int, remembered: int) -> None:
        self.entries: list[np.void] = [*np.frombuffer(stored, ENTRY, entries).copy()]
        self.history = np.frombuffer(stored, BURST, remembered, entries * ENTRY.itemsize)
        self.samples = np.frombuffer(stored, SAMPLE, -1, samples_at(entries, remembered))

    def __bytes__(self) -> bytes:
        return b"".join(part.tobytes() for part in (*self.entries, self.history, self.samples))

    def review(self, usual_load: float, conditions: NDArray[np.float64]) -> None:
        """Learn from the recording, and clear it."""
        times_s, load = self.samples["at_s"], hindsight.new_devices(self.samples, conditions)
        recording = _Recording(times_s, [*self.samples["values"].T, load], usual_load, conditions)
        level = float(bursts.threshold(usual_load))
        for burst in bursts.found_in(times_s.tolist(), load.tolist(), level):
            owners = [entry for entry in self.entries if self._claim(entry, burst, recording)]
            explained = self._explained()
            if not owners and (period := bursts.period_of(self.history, explained, burst)):
                self._add(period, burst, recording)
            self.history = bursts.remember(self.history, explained, burst)
        for entry in self.entries:
            self._count_misses(entry)
        self.entries = [entry for entry in self.entries if entry["missed"] < _FORGOTTEN_AFTER]
        self.samples = self.samples[:0]

    def thin(self) -> None:
        """Halve a long recording, evenly in time."""
        times_s = self.samples["at_s"]
        wanted_s = np.linspace(times_s[0], times_s[-1], len(times_s) // 2)
        self.samples = self.samples[np.unique(np.searchsorted(times_s, wanted_s))]

    def _claim(self, entry: np.void, burst: Burst, recording: _Recording) -> bool:
        """If the burst is a turn of this entry, learn from it."""
        period_s, jitter_s = float(entry["period_s"]), float(entry["jitter_s"])
        turns = round((burst.start_s - entry["start_s"]) / period_s)
        due_s = entry["start_s"] + turns * period_s
        late_s = burst.start_s - due_s
        fitted = min(int(entry["seen"]) + 1, _FITTED_TURNS)
        slack_s = ON_TIME_JITTERS * jitter_s * math.hypot(1, (turns - 1) / fitted)
        on_time = abs(late_s) < slack_s
        # Another burst may hide a turn's start; but among many bursts, chance overlaps it too.
        hidden = late_s < entry["length_s"] / 2 < burst.end_s - due_s
        trusted = entry["strayed"] < _SILENT_AFTER
        if turns < 1 and -slack_s < late_s < entry["length_s"] + slack_s and not entry["missed"]:
            return True  # the rest of a turn that is already counted
        if not on_time and entry["strayed"] and self._came_a_period_ago(entry, burst, slack_s):
            due_s, late_s, on_time, turns = burst.start_s, 0, True, 1  # it has moved
            entry["hits"] = min(entry["hits"] + 1, entry["turns"])
        elif turns < 1 or not (on_time or (hidden and trusted)):
            return False

        # A least-squares line, kept recursively. A start that another burst hid moves it little.
        error_s = min(max(late_s, -2 * jitter_s * turns), 2 * jitter_s * turns)
        entry["start_s"] = due_s + error_s * (4 * fitted - 2) / (fitted * (fitted + 1))
        entry["period_s"] += error_s * 6 / (fitted * (fitted + 1)) / turns
        variance = jitter_s**2 + (min(late_s**2, 6 * jitter_s**2) - jitter_s**2) / fitted
        entry["jitter_s"] = min(max(math.sqrt(variance), _LEAST_JITTER_S), period_s / 25)
        entry["seen"] += 1
        entry["strayed"] = 0 if on_time else entry["strayed"] + 1
        _count(entry, came=True)
        if on_time:
            entry["size"] += (burst.size - entry["size"]) / min(fitted, 4)
            entry["length_s"] += (burst.end_s - burst.start_s - entry["length_s"]) / min(fitted, 4)
            _learn_shape(entry, recording, burst.start_s)
        return True

    def _came_a_period_ago(self, entry: np.void, burst: Burst, slack_s: float) -> bool:
        near = np.abs(self.history["start_s"] + entry["period_s"] - burst.start_s) < slack_s
        sizes = np.array([*self.history["size"][near][:1], burst.size], float)
        return int(bursts.alike(sizes, entry["size"]).sum()) == 2

    def _explained(self) -> NDArray[np.bool_]:
        """Which of the remembered bursts came at a turn of some entry."""
        explained = np.zeros(len(self.history), bool)
        for entry in self.entries:
            explained |= _in_step(entry, self.history["start_s"] - entry["start_s"])
        return explained

    def _add(self, found: bursts.Period, burst: Burst, recording: _Recording) -> None:
        entry = np.zeros(1, ENTRY)[0]
        entry["start_s"], entry["period_s"] = found.last_start_s, found.period_s
        entry["jitter_s"], entry["seen"] = found.jitter_s, found.seen
        entry["size"], entry["length_s"] = burst.size, burst.end_s - burst.start_s
        entry["hits"], entry["turns"] = found.seen - 1, found.turns - 1
        _count(entry, came=True)
        _learn_shape(entry, recording, burst.start_s)
        others = [other for other in self.entries if not _includes(entry, other)]
        others.sort(key=lambda other: -other["probability"] * other["size"])
        self.entries = [*others[: MAX_ENTRIES - 1], entry]

    def _count_misses(self, entry: np.void) -> None:
        """Only a turn that was recorded can be missed: one that fell in a gap says nothing."""
        first_s, last_s = self.samples["at_s"][[0, -1]]
        slack_s = ON_TIME_JITTERS * entry["jitter_s"]
        turns = math.floor((last_s - slack_s - entry["start_s"]) / entry["period_s"])
        due_s = entry["start_s"] + turns * entry["period_s"]
        if turns > 0 and due_s > first_s:
            entry["start_s"] = due_s
            entry["strayed"] += 1
            _count(entry, came=False)


def samples_at(entries: int, remembered: int) -> int:
    """Where the recording begins in a stored timetable."""
    return entries * ENTRY.itemsize + remembered * BURST.itemsize


def _count(entry: np.void, came: bool) -> None:
    entry["hits"] = 0.97 * entry["hits"] + came
    entry["turns"] = 0.97 * entry["turns"] + 1
    entry["missed"] = 0 if came else entry["missed"] + 1
    # After a miss it may have stopped, and if it was barely known it was probably chance.
    going = 1 if came else 0.7 * (entry["missed"] < _SILENT_AFTER and entry["seen"] > _BARELY_SEEN)
    entry["probability"] = going * entry["hits"] / (entry["turns"] + 0.4)


def _includes(entry: np.void, other: np.void) -> bool:
    """Whether every turn of `other` is one of `entry`'s."""
    spans_s = np.array([other["period_s"], other["start_s"] - entry["start_s"]])
    return bool(_in_step(entry, spans_s).all())


def _in_step(entry: np.void, spans_s: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which of these times are whole periods."""
    off_s = spans_s - np.rint(spans_s / entry["period_s"]) * entry["period_s"]
    return np.asarray(np.abs(off_s) < ON_TIME_JITTERS * entry["jitter_s"])


def _learn_shape(entry: np.void, recording: _Recording, start_s: float) -> None:
    """Average the recording into the entry's shape, and work out what follows from that."""
    shape, usual_load = entry["shape"].astype(float), recording.usual_load
    needed_s = (entry["length_s"] + TAIL_S) / _OFFSETS[-1]
    if needed_s > entry["step_s"]:
        entry["step_s"], shape[:] = max(0.5, 1.3 * needed_s), 0
    step_s, times_s = float(entry["step_s"]), recording.times_s - start_s
    grid_s = _OFFSETS * step_s
    recorded = np.array([np.interp(grid_s, times_s, row) for row in recording.channels]).T
    known = (grid_s >= times_s[0]) & (grid_s <= times_s[-1])
    # Counts under other barring or backoff are no guide to these.
    change = np.abs(recorded - shape[:, :WEIGHT])[known & (shape[:, WEIGHT] > 0)]
    if len(change) and change[:, [PASSED, BACKED_OFF]].mean(axis=0).max() > 0.25:
        shape[:, WEIGHT] = 0
    weights = shape[known, WEIGHT, None] + 1
    shape[known, :WEIGHT] += (recorded[known] - shape[known, :WEIGHT]) / weights
    shape[known, WEIGHT] = np.minimum(weights[:, 0], _FITTED_TURNS / 2)
    entry["shape"] = shape

    # Where nothing was recorded, the load goes to the usual one over two seconds.
    [points] = shape[:, WEIGHT].nonzero()
    if not len(points):
        return
    load = np.interp(
        grid_s + _LOAD_LAG_S,
        [grid_s[points[0]] - 2, *grid_s[points], grid_s[points[-1]] + 2],
        [usual_load, *shape[points, NEW], usual_load],
    )
    fine_s = np.linspace(grid_s[0], grid_s[-1], 10 * POINTS)
    over_s = fine_s[np.interp(fine_s, grid_s, load) > 1]
    entry["overload_after_s"], entry["overload_s"] = (
        (over_s[0], over_s[-1] - over_s[0]) if len(over_s) else (0, 0)
    )
    _, safe = capacity_and_safe_share(recording.conditions)
    entry["plan"], entry["plan_step_s"] = planned_demand(
        load / safe, step_s, usual_load / safe, float(entry["jitter_s"]), PLAN_POINTS
    )
