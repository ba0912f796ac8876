"""Time zones, and local times across a change of the clocks.

A wall time is what a local clock showed, counted in seconds as if it were UTC.
"""

import re
from collections import defaultdict
from datetime import UTC, datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.errors import InputError, option
from models.files.values import Floats

# One of each rule for changing the clocks that is in wide use.
_CHANGING = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York"),
    *("Australia/Sydney", "Pacific/Auckland", "America/Santiago", "Asia/Jerusalem"),
)
# With those, the zones whose abbreviations are read. CST and IST each belong to several.
_ABBREVIATED = (
    *("Europe/Lisbon", "Europe/Dublin", "Europe/Moscow", "America/Chicago", "America/Denver"),
    *("America/Los_Angeles", "America/Anchorage", "America/Halifax", "America/St_Johns"),
    *("Pacific/Honolulu", "Australia/Adelaide", "Australia/Perth", "Asia/Tokyo", "Asia/Seoul"),
    *("Asia/Shanghai", "Asia/Hong_Kong", "Asia/Kolkata", "Asia/Karachi", "Asia/Jakarta"),
    *("Africa/Johannesburg", "Africa/Lagos", "Africa/Nairobi", "Africa/Maputo"),
)
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])([01]?\d)(?::?([0-5]\d))?(?:[ \[].*)?")
_HOUR_S, _QUARTER_S = 3600, 900  # clocks change on a quarter of an hour


@cache
def _zones() -> dict[str, str]:
    return {name.casefold(): name for name in available_timezones()}


def find_zone(name: str) -> str | None:
    return _zones().get(name.casefold())


def checked_zone(name: str) -> str:
    if zone := find_zone(name):
        return zone
    raise InputError(f"{option('timezone')} {name} is no time zone; name one like Europe/Berlin")


@cache
def _abbreviations(*zones: str) -> dict[str, float]:
    """Those that stand for one offset among these zones."""
    offsets = defaultdict(set)
    for zone in zones:
        for month in (1, 7):
            time = datetime(2024, month, 1, tzinfo=ZoneInfo(zone))
            offsets[str(time.tzname())].add(time.replace(tzinfo=UTC).timestamp() - time.timestamp())
    return {name: found.pop() for name, found in offsets.items() if len(found) == 1}


def fixed_offset_s(suffix: str, timezone: str | None) -> float | None:
    """What a time's ending such as Z, +02:00, GMT+2 or CEST says that it is ahead of UTC."""
    if suffix.upper() in ("Z", "UTC", "GMT"):
        return 0
    if match := _OFFSET.fullmatch(suffix):
        sign, hours, minutes = match.groups("0")
        return int(sign + hours) * _HOUR_S + int(sign + minutes) * 60
    own = _abbreviations(timezone) if timezone else {}
    return (_abbreviations(*_CHANGING, *_ABBREVIATED) | own).get(suffix)


def _offsets_s(wall_s: Floats, zone: str) -> tuple[Floats, Floats]:
    """Before and after the clocks go back; NaN for a time that they skip."""
    wall = pl.Series(wall_s * 1000).cast(pl.Int64).cast(pl.Datetime("ms"))
    earliest, latest = (
        wall.dt.replace_time_zone(zone, ambiguous=which, non_existent="null").dt.epoch("s")
        for which in ("earliest", "latest")
    )
    return wall_s - earliest.to_numpy(), wall_s - latest.to_numpy()


def to_utc(wall_s: Floats, zone: str) -> tuple[Floats, NDArray[np.bool_]]:
    """Unix seconds, and which times the zone skips. A time in a repeated hour is infinite if the
    order of the rows does not place it."""
    starts_s = np.unique(wall_s // _QUARTER_S) * _QUARTER_S
    which = np.searchsorted(starts_s[1:], wall_s, "right")
    first_s, second_s = _offsets_s(starts_s, zone)
    utc_s = (-first_s)[which]
    utc_s += wall_s
    if (first_s > second_s).any():
        rows = np.flatnonzero((first_s > second_s)[which])
        passes = _passes(wall_s, rows, ties=True)
        utc_s[rows] += np.nan_to_num(passes, nan=np.inf) * (first_s - second_s)[which[rows]]
    return utc_s, np.isnan(first_s)[which]


def _passes(wall_s: Floats, rows: NDArray[np.intp], ties: bool) -> Floats:
    """For rows in a repeated hour: 0 the first time round, 1 the second, and NaN if unknown.

    In a file that is in order, either way, the clock steps back by an hour less one usual gap.
    With `ties`, it may stand still instead, as it does for rows an hour apart.
    """
    steps_s = np.diff(wall_s)
    forward, backward = np.count_nonzero(steps_s > 0), np.count_nonzero(steps_s < 0)
    if backward > forward:
        return _passes(wall_s[::-1], len(wall_s) - 1 - rows[::-1], ties)[::-1]
    passes = np.full(len(rows), np.nan)
    if backward > forward / 3:
        return passes
    for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows) > 1) + 1):
        first, last = rows[run[[0, -1]]]
        inside_s, around_s = steps_s[first:last], steps_s[max(first - 1, 0) : last + 1]
        step_s = inside_s.min(initial=np.inf)
        tied = ties and np.count_nonzero(inside_s == 0) == 1
        if (step_s < 0 or tied) and _HOUR_S + step_s <= 3 * around_s.max():
            passes[run] = np.arange(len(run)) > inside_s.argmin()
        elif last == len(wall_s) - 1:
            passes[run] = 0
    return passes


def clock_change(wall_s: Floats) -> tuple[str, str] | None:
    """What shows that times with no zone are local ones, and a zone that would explain it."""
    hours, counts = np.unique(wall_s // _HOUR_S, return_counts=True)
    rows_in = defaultdict(int, zip(hours.tolist(), counts.tolist(), strict=True))
    hours = np.union1d(hours, hours + 1)
    for zone in _CHANGING:
        first_s, second_s = _offsets_s(hours * _HOUR_S, zone)
        for place in np.flatnonzero(first_s != second_s):
            hour, skipped = hours[place], np.isnan(first_s[place])
            around = [rows_in[hour + away] for away in (-2, -1, 1, 2)]
            steady = min(around) >= max(2, 0.85 * max(around) - 1)
            if skipped:
                changed = steady and not rows_in[hour]
            elif rows_in[hour]:
                rows = np.flatnonzero(wall_s // _HOUR_S == hour)
                passes = _passes(wall_s, rows, ties=False)
                doubled = steady and len(rows) > max(1.6 * max(around), max(around) + 2)
                changed = doubled or (0 in passes and 1 in passes)
            else:
                continue
            if changed:
                start = f"{datetime.fromtimestamp(hour * _HOUR_S, UTC):%Y-%m-%d %H:%M}"
                return f"the hour from {start} {'is missing' if skipped else 'comes twice'}", zone
    return None
