"""Reads one column's times, as Unix seconds."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.errors import option
from models.files import zones
from models.files.columns import Column
from models.files.values import (
    Floats,
    Lines,
    Reader,
    Refuse,
    close,
    distinct_texts,
    extend,
    has_value,
    quoted,
    unread_rows,
)

TIME_OF_DAY = r"^\d\d?:\d\d"
_UNIX_RANGE_S = (6.3e8, 4.2e9)  # 1990 to 2103: narrow enough to tell the unit from the size
_LONGEST_SPAN_S = 10 * 365 * 86400  # a counter of microseconds passes this in minutes
_AGREEMENT_S = 2  # as between a gateway's time and its server's
_PARTS = (
    r"^(?:\pL{3,9}, )?(?<date>.*?)(?:(?:^|[T_ ,]+)(?<hour>[01]?\d|2[0-4])[:.](?<minute>[0-5]\d)"
    r"(?:[:.](?<second>[0-6]\d(?:[.,]\d+)?))?\s?(?<half>[AaPp][Mm]\b)?\s*(?<zone>[-+\pL].*)?)?$"
)
_DATES = {
    r"^\d{4}-": "%Y-%m-%d",
    r"^\d{4}/": "%Y/%m/%d",
    r"^\d{4}\.": "%Y.%m.%d",
    r"^\d\d?\.\d\d?\.\d{4}": "%d.%m.%Y",
    r"^\d\d? \pL+ \d{4}": "%d %B %Y",
    r"^\d\d?-\pL+-\d{4}": "%d-%B-%Y",
    r"^\pL+ \d\d?, \d{4}": "%B %d, %Y",
}
_EITHER_ORDER = r"^\d\d?[/-]\d\d?[/-]\d{4}"
_FIXED, _UNSAID = 0, 1  # a row's zone; higher numbers are zones that rows name


class _Parsed(NamedTuple):
    """Each is [rows]. The two readings are one array unless a date may be in either order."""

    month_first_s: Floats
    day_first_s: Floats
    zone: NDArray[np.int16]  # where it is not _FIXED, the seconds are a wall time


class TimeReader(Reader):
    def __init__(self, column: Column, refuse: Refuse, timezone: str | None) -> None:
        super().__init__(column, refuse)
        self._timezone = timezone
        self._zones = ["UTC", timezone]
        self._codes = np.zeros(0, np.int16)
        self._day_first: dict[int, Floats] = {}  # by first row, the blocks where that differs
        # For month first and day first: how many values it cannot read, and the first of them.
        self._misses = [0, 0]
        self._first_miss: dict[int, tuple[int, str]] = {}
        self._first_doubt: tuple[int, str] | None = None
        self.taken_as_utc = False

    def add(self, values: pl.Series, lines: Lines) -> None:
        parsed = self._parse(values)
        if parsed.day_first_s is not parsed.month_first_s:
            self._day_first[len(self._codes)] = parsed.day_first_s
        extend(self._read_so_far, parsed.month_first_s)
        extend(self._codes, parsed.zone)
        for order, seconds in enumerate(parsed[:2]):
            bad = unread_rows(values, seconds)
            self._misses[order] += len(bad)
            for row in bad[:1]:
                self._first_miss.setdefault(order, (lines[row], self._unreadable(values, row)))
        if all(self._misses):
            self._refuse(*self._first_miss[int(self._misses[1] < self._misses[0])])
        for row in np.flatnonzero(abs(parsed.month_first_s - parsed.day_first_s) > 0)[:1].tolist():
            self._first_doubt = self._first_doubt or (lines[row], quoted(values, row))

    def _unreadable(self, values: pl.Series, row: int) -> str:
        suffix = values.gather([row]).cast(pl.String).str.extract(r":\d\d\S* ([A-Z]{3,5})$")[0]
        if suffix and zones.fixed_offset_s(suffix, self._timezone) is None:
            return f"{quoted(values, row)}; say which zone {suffix} is with {option('timezone')}"
        hint = "write a time like 2024-03-15T10:00:00Z, or Unix seconds or milliseconds in full"
        return f"{quoted(values, row)}; {hint}"

    def finish(self, lines: Lines) -> Floats:
        """NaN where there is no time, and infinite for one that the clocks show twice if the order
        of the rows does not place it."""
        if self._first_doubt and not any(self._misses):
            line, value = self._first_doubt
            self._refuse(
                line,
                f"{value}, and nothing in the file says whether the day or the month comes first; "
                "write dates like 2024-03-15",
            )
        seconds = self._read_so_far
        for start, block in self._day_first.items() if self._misses[0] else ():
            seconds[start : start + len(block)] = block
        self._day_first.clear()
        for code, zone in enumerate(self._zones):
            local = (self._codes == code) & np.isfinite(seconds)
            if code == _FIXED or not local.any():
                continue
            rows = slice(None) if local.all() else local  # a slice copies nothing
            if zone:
                seconds[rows], skipped = zones.to_utc(seconds[rows], zone)
                for line in lines[rows][skipped][:1]:
                    self._refuse(line, f"clocks in {zone} skip this time; is that its zone?")
            elif change := zones.clock_change(seconds[rows]):
                self._refuse(
                    lines[rows][0],
                    f"the times name no zone, and {change[0]}, as when clocks change; give the "
                    f"zone, as in {option('timezone')} {change[1]} (or UTC)",
                )
            else:
                self.taken_as_utc = True
        return seconds

    def misfit(self, values: pl.Series) -> str:
        seconds = self._either_order(values)[has_value(values)]
        if np.isnan(seconds).mean() > 0.5:
            return "its values are not times"
        early_s, late_s = np.nanquantile(seconds, [0.1, 0.9], method="nearest")
        counted = values.dtype.is_numeric() or values.cast(pl.Float64, strict=False).count()
        if late_s - early_s > _LONGEST_SPAN_S and counted and not values.dtype.is_temporal():
            return "as Unix times its values span over ten years, so it is probably a counter"
        return ""

    def agree(self, first: pl.Series, second: pl.Series) -> bool:
        return close(self._either_order(first), self._either_order(second), _AGREEMENT_S)

    def _either_order(self, values: pl.Series) -> Floats:
        return min(self._parse(values)[:2], key=lambda seconds: np.isnan(seconds).sum())

    def _parse(self, values: pl.Series) -> _Parsed:
        if values.dtype.is_temporal():
            seconds = _seconds(values)
            unsaid = self._timezone and not getattr(values.dtype, "time_zone", None)
            return _Parsed(seconds, seconds, np.full(len(values), bool(unsaid), np.int16))
        if values.dtype != pl.String:
            seconds = self._counted(values.cast(pl.Float64).to_numpy())
            return _Parsed(seconds, seconds, np.zeros(len(values), np.int16))
        # Many rows share a time, and each is read once.
        distinct, which = distinct_texts(values)
        month_first_s, day_first_s, zone = self._parse_texts(distinct)
        seconds = month_first_s[which]
        same = np.array_equal(month_first_s, day_first_s, equal_nan=True)
        return _Parsed(seconds, seconds if same else day_first_s[which], zone[which])

    def _counted(self, count: Floats) -> Floats:
        seconds = np.full(len(count), np.nan)
        if self.column.relative:
            seconds = np.where(count < _UNIX_RANGE_S[0], count, np.nan)
        for per_second in (1, 1e3, 1e6, 1e9):
            scaled = count / per_second
            fits = (_UNIX_RANGE_S[0] <= scaled) & (scaled <= _UNIX_RANGE_S[1])
            seconds[fits] = scaled[fits]
        return seconds

    def _parse_texts(self, texts: pl.Series) -> _Parsed:
        count = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        seconds = self._counted(count.to_numpy())
        # A spreadsheet's 1.5988E+12 has lost the digits that tell the rows apart.
        seconds[texts.str.contains(r"^\d[.,]?\d{0,8}[eE]\+?\d").to_numpy()] = np.nan
        rows = np.flatnonzero(count.is_null().to_numpy())
        usual = texts.gather(rows).str.to_datetime(
            "%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False
        )
        seconds[rows] = _seconds(usual)
        day_first_s, zone = seconds.copy(), np.zeros(len(texts), np.int16)
        if len(rows := rows[np.isnan(seconds[rows])]):
            seconds[rows], day_first_s[rows], zone[rows] = self._parse_spelled(texts.gather(rows))
        return _Parsed(seconds, day_first_s, zone)

    def _parse_spelled(self, texts: pl.Series) -> _Parsed:
        parts = texts.str.extract_groups(_PARTS).struct.unnest()
        hour, minute, second = (
            parts[name].str.replace(",", ".").cast(pl.Float64).fill_null(0).to_numpy()
            for name in ("hour", "minute", "second")
        )
        half = parts["half"].str.to_lowercase().fill_null("").to_numpy()
        hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
        suffixes, which = distinct_texts(parts["zone"].fill_null(""))
        offset_s, zone = np.array([self._meaning(suffix) for suffix in suffixes])[which].T
        clock_s = 3600 * hour + 60 * minute + second - offset_s

        dates = parts["date"].fill_null("?")
        day_s = np.full(len(texts), np.nan)
        for shape, layout in _DATES.items():
            rows = np.flatnonzero(dates.str.contains(shape).to_numpy())
            day_s[rows] = _midnights(dates.gather(rows), layout)
        if self.column.relative:
            bare = texts.str.contains(TIME_OF_DAY).to_numpy()
            day_s[bare], zone[bare] = 0, _FIXED
        rows = np.flatnonzero(dates.str.contains(_EITHER_ORDER).to_numpy())
        slashed = dates.gather(rows).str.replace_all("-", "/", literal=True)
        day_s[rows] = _midnights(slashed, "%m/%d/%Y")
        month_first_s = day_s + clock_s
        day_s[rows] = _midnights(slashed, "%d/%m/%Y")
        return _Parsed(month_first_s, day_s + clock_s, zone.astype(np.int16))

    def _meaning(self, suffix: str) -> tuple[float, int]:
        """The offset to take off at once (NaN if the ending is no zone), and the row's zone."""
        if not suffix:
            return 0, _UNSAID
        if (offset_s := zones.fixed_offset_s(suffix, self._timezone)) is not None:
            return offset_s, _FIXED
        if "/" not in suffix or not (zone := zones.find_zone(suffix)):
            return np.nan, _FIXED
        if zone not in self._zones:
            self._zones.append(zone)
        return 0, self._zones.index(zone)


def _midnights(dates: pl.Series, layout: str) -> Floats:
    return _seconds(dates.str.to_date(layout, strict=False))


def _seconds(times: pl.Series) -> Floats:
    return np.asarray(times.dt.epoch("us").to_numpy(), np.float64) / 1e6
