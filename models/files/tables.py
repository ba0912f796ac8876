"""The one reader of users' tables: CSV or TSV in UTF-8, gzipped or not, and Parquet.

    table = read_table(path, [Column("ta", "number", ("ta_index",)), Column("time", "time")])
    table.leave_out(table["ta"] < 0, "a negative TA")
    print(table.summary())

A value is read as its writer meant it, or the file is refused with the line and the cause.
"""

import csv
import gzip
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.errors import InputError

_HEADER_SEARCH_LINES = 50
_NO_VALUE = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_GROUPED = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1.234: a fraction, or a thousand and more
_UNIX_RANGE_S = (6.3e8, 4.2e9)  # 1990 to 2103: narrow enough to tell the unit from the size
_CLOCKS = ("%H:%M:%S%.f%#z", "%H:%M:%S%.f", "%H:%M%#z", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_DATES = {
    r"^\d{4}-": "%Y-%m-%d",
    r"^\d{4}/": "%Y/%m/%d",
    r"^\d\d?\.\d\d?\.\d{4}": "%d.%m.%Y",
    r"^\d\d? \pL+ \d{4}": "%d %B %Y",
    r"^\d\d?-\pL+-\d{4}": "%d-%B-%Y",
}
_SLASHED = r"^\d\d?/\d\d?/\d{4}"


@dataclass(frozen=True)
class Column:
    """A wanted column. Headers match `name`, then each alias, whatever the case or spacing."""

    name: str
    kind: Literal["number", "text", "time"]
    aliases: tuple[str, ...] = ()
    required: bool = True  # the file must have it, and rows with no value there are left out


@dataclass
class InputTable:
    """Numbers are float64, times are Unix seconds as float64 (UTC where the file names no zone),
    both NaN where empty. Text is an object array of str, "" where empty."""

    path: Path
    unit: str  # what `lines` counts: "line", or "row" in Parquet
    lines: NDArray[np.int64]  # where each row starts in the file, from 1
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    left_out: dict[str, NDArray[np.int64]] = field(default_factory=dict)  # reason: lines

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    def leave_out(self, rows: NDArray[np.bool_], reason: str) -> None:
        """Drop the marked rows from every column. `reason` completes "3 rows with ..."."""
        if rows.any():
            earlier = self.left_out.get(reason, self.lines[:0])
            self.left_out[reason] = np.concatenate([earlier, self.lines[rows]])
            self.lines = self.lines[~rows]
            self.columns = {name: values[~rows] for name, values in self.columns.items()}

    def refuse(self, row: int, problem: str) -> NoReturn:
        raise InputError(f"{self.path}, {self.unit} {self.lines[row]}: {problem}")

    def summary(self) -> str:
        """How many rows were kept, and a line for each reason that some were not."""
        total = len(self) + sum(map(len, self.left_out.values()))
        reasons = [
            f"  left out {len(lines):,} with {reason} (first at {self.unit} {lines.min()})"
            for reason, lines in self.left_out.items()
        ]
        return "\n".join([f"Kept {len(self):,} of {total:,} rows.", *reasons])


def read_table(
    path: Path, columns: Sequence[Column], mapping: Mapping[str, str] | None = None
) -> InputTable:
    """Read the wanted columns. `mapping` is the user's choice of header for a column's name.

    An optional column that the file lacks is absent from the table. Raises `InputError`.
    """
    mapping = mapping or {}
    if unknown := set(mapping) - {column.name for column in columns}:
        known = ", ".join(column.name for column in columns)
        raise InputError(f"no column is called {min(unknown)!r}; choose from {known}")
    wanted = [
        Column(column.name, column.kind, (mapping[column.name],))
        if column.name in mapping
        else Column(column.name, column.kind, (column.name, *column.aliases), column.required)
        for column in columns
    ]
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            table, cells, separator = _read_parquet(path, wanted)
        else:
            table, cells, separator = _read_text(path, wanted)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except (OSError, EOFError, zlib.error, csv.Error, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path} cannot be read: {str(error).splitlines()[0]}") from None
    if not len(table):
        raise InputError(f"{path} has a header and no rows")

    found = [column for column in wanted if column.name in cells]
    mark = _decimal_mark(table, [cells[c.name] for c in found if c.kind == "number"], separator)
    for column in found:
        values = cells[column.name]
        if column.kind == "text":
            table.columns[column.name] = values.cast(pl.String).fill_null("").to_numpy()
        elif column.kind == "number":
            table.columns[column.name] = _numbers(table, values, mark)
        else:
            table.columns[column.name] = _times(table, values)
    for column in found:
        if column.required:
            read = table[column.name]
            empty = read == "" if column.kind == "text" else np.isnan(read)
            table.leave_out(empty, f"no {column.name}")
    return table


def _key(header: str) -> str:
    return re.sub(r"[\W_]+", "", header.casefold())


def _locate(header: Sequence[str], wanted: Sequence[Column]) -> dict[str, int]:
    keys = [_key(name) for name in header]
    places = {c.name: [keys.index(k) for k in map(_key, c.aliases) if k in keys] for c in wanted}
    return {name: found[0] for name, found in places.items() if found}


def _checked_places(path: Path, header: Sequence[str], wanted: Sequence[Column]) -> dict[str, int]:
    places = _locate(header, wanted)
    for column in wanted:
        if column.required and column.name not in places:
            raise InputError(
                f"{path} has no column for {column.name}: looked for {', '.join(column.aliases)} "
                f"among {', '.join(header)[:300]!r}. Name the column to use, or rename it"
            )
    for place in places.values():
        if [_key(name) for name in header].count(_key(header[place])) > 1:
            raise InputError(f"{path} has two columns called {header[place]!r}; rename one")
    return places


def _read_parquet(
    path: Path, wanted: Sequence[Column]
) -> tuple[InputTable, dict[str, pl.Series], str]:
    scan = pl.scan_parquet(path, glob=False)
    header = scan.collect_schema().names()
    places = _checked_places(path, header, wanted)
    frame = scan.select(pl.nth(sorted(set(places.values())))).collect()
    cells = {name: frame[header[place]] for name, place in places.items()}
    for name, values in cells.items():
        if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Duration, pl.Time):
            raise InputError(f"{path}: {values.name} holds {values.dtype}, which is no {name}")
        if not (values.dtype.is_numeric() or values.dtype.is_temporal()):
            cells[name] = values.cast(pl.String).str.strip_chars()
    return InputTable(path, "row", np.arange(1, frame.height + 1)), cells, ","


def _read_text(
    path: Path, wanted: Sequence[Column]
) -> tuple[InputTable, dict[str, pl.Series], str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        text = file.read()
    if not text or text.isspace():
        raise InputError(f"{path} is empty")
    top = text.split("\n", _HEADER_SEARCH_LINES)
    # The header is the first line that names the most wanted columns; titles name fewer.
    above, separator, header = max(
        (
            (number, separator, next(csv.reader([line], delimiter=separator), []))
            for number, line in enumerate(top[:_HEADER_SEARCH_LINES])
            for separator in ",;\t|"
        ),
        key=lambda option: (len(_locate(option[2], wanted)), -option[0], len(option[2])),
    )
    places = _checked_places(path, header, wanted)
    body = "\n".join(top[above + 1 :])
    spare = str(len(header))  # one more column than the header has, to catch rows that spill
    schema = {str(place): pl.String for place in range(len(header) + 1)}
    try:
        frame = pl.read_csv(
            (separator.join(schema) + "\n" + body).encode(),
            separator=separator,
            schema=schema,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.ComputeError:
        odd = (n for n, line in enumerate(body.split("\n"), above + 2) if line.count('"') % 2)
        where = f", line {line}" if (line := next(odd, None)) else ""
        raise InputError(f"{path}{where}: a quotation mark is stray or not closed") from None

    lines = np.arange(frame.height) + above + 2
    if '"' in body:  # a quoted value may span lines
        breaks = frame.select(pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True)))
        spans = breaks.to_series().to_numpy().astype(np.int64)
        lines += spans.cumsum() - spans
    frame = frame.select(pl.all().str.strip_chars().fill_null(""))
    filled = frame.select(pl.any_horizontal(pl.all() != "")).to_series()
    frame, table = frame.filter(filled), InputTable(path, "line", lines[filled.to_numpy()])
    if len(spilled := (frame[spare] != "").arg_true()):
        table.refuse(
            spilled[0],
            f"more values than the header's {len(header)}; quote values that hold {separator!r}",
        )
    cells = {name: frame[str(at)].alias(header[at].strip()) for name, at in places.items()}
    return table, cells, separator


def _decimal_mark(table: InputTable, numbers: Sequence[pl.Series], separator: str) -> str:
    """A point, unless the file's own values show that it writes decimal commas."""
    texts = [values for values in numbers if values.dtype == pl.String]
    doubtful = [values.str.contains(_GROUPED) for values in texts]
    for mark in ".,":
        marked = (values.str.contains(rf"^[+-]?\d*[{mark}]\d+([eE].*)?$") for values in texts)
        if any((has & ~doubt).any() for has, doubt in zip(marked, doubtful, strict=True)):
            return mark
    for values, doubt in zip(texts, doubtful, strict=True):
        # Semicolons come from the locales in which a point groups thousands.
        unsure = doubt if separator == ";" else doubt & values.str.contains(",", literal=True)
        if len(rows := unsure.arg_true()):
            table.refuse(
                rows[0],
                f"{values.name} is {values[rows[0]]!r}, which may be a fraction or thousands; "
                "save the file with commas between values, decimal points and no digit grouping",
            )
    return "."


def _refuse_unread(
    table: InputTable, values: pl.Series, read: NDArray[np.float64], hint: str
) -> None:
    rows = np.flatnonzero(~np.isfinite(read))
    texts = values.gather(rows).cast(pl.String).fill_null("")
    if len(bad := (~texts.str.to_lowercase().is_in(_NO_VALUE)).arg_true()):
        table.refuse(rows[bad[0]], f"{values.name} is {texts[bad[0]][:60]!r}; {hint}")


def _numbers(table: InputTable, values: pl.Series, mark: str) -> NDArray[np.float64]:
    if values.dtype.is_temporal():
        table.refuse(0, f"{values.name} holds times, not numbers")
    plain = values
    if values.dtype == pl.String:
        # Swapping the marks makes a point unreadable in a file of decimal commas.
        swaps = {"\N{MINUS SIGN}": "-"} | ({",": ".", ".": ","} if mark == "," else {})
        plain = values.str.replace_many(swaps)
    read = plain.cast(pl.Float64, strict=False).to_numpy(writable=True)
    hint = f"write a finite number like -97{mark}5, with no unit or digit grouping, or nothing"
    _refuse_unread(table, values, read, hint)
    return read


def _times(table: InputTable, values: pl.Series) -> NDArray[np.float64]:
    if values.dtype.is_temporal():
        return _seconds(values)
    plain = values.str.replace(",", ".", literal=True) if values.dtype == pl.String else values
    count = plain.cast(pl.Float64, strict=False).to_numpy()
    read = np.full(len(values), np.nan)
    for per_second in (1, 1e3, 1e6, 1e9):
        fits = (_UNIX_RANGE_S[0] <= count / per_second) & (count / per_second <= _UNIX_RANGE_S[1])
        read[fits] = count[fits] / per_second
    if values.dtype == pl.String:
        # A spreadsheet's 1.5988E+12 has lost the digits that tell the rows apart.
        read[values.str.contains(r"^\d[.,]?\d{0,8}[eE]").fill_null(False).to_numpy()] = np.nan
        if np.isnan(read).any():
            read = np.where(np.isnan(read), _dates(table, values), read)
    hint = "write a time like 2024-03-15T10:00:00Z, or Unix seconds or milliseconds in full"
    _refuse_unread(table, values, read, hint)
    return read


def _dates(table: InputTable, values: pl.Series) -> NDArray[np.float64]:
    texts = values.fill_null("").str.replace(r"(\d)T(\d)", "${1} ${2}")
    texts = texts.str.replace(r" ?(UTC|GMT)$", "Z")
    read = np.full(len(texts), np.nan)
    for shape, date in _DATES.items():
        rows = np.flatnonzero(texts.str.contains(shape).to_numpy())
        read[rows] = _parse(texts.gather(rows), date)
    rows = np.flatnonzero(texts.str.contains(_SLASHED).to_numpy())
    day_first, month_first = (_parse(texts.gather(rows), d) for d in ("%d/%m/%Y", "%m/%d/%Y"))
    misses = np.isnan(day_first).sum() - np.isnan(month_first).sum()
    if not misses and len(differ := rows[abs(day_first - month_first) > 0]):
        table.refuse(
            differ[0],
            f"{values.name} is {values[int(differ[0])]!r}, and nothing in the file says whether "
            "the day or the month comes first; write dates like 2024-03-15",
        )
    read[rows] = day_first if misses < 0 else month_first
    return read


def _parse(texts: pl.Series, date: str) -> NDArray[np.float64]:
    read = np.full(len(texts), np.nan)
    for layout in (*(f"{date} {clock}" for clock in _CLOCKS), date):
        if len(rows := np.flatnonzero(np.isnan(read))):
            parsed = texts.gather(rows).str.to_datetime(layout, time_unit="us", strict=False)
            read[rows] = _seconds(parsed)
    return read


def _seconds(times: pl.Series) -> NDArray[np.float64]:
    return np.asarray(times.dt.epoch("us").to_numpy(), np.float64) / 1e6
