"""The one reader of users' tables: CSV or TSV in UTF-8, gzipped or not, Parquet and xlsx.

    table = read_table(path, [Column("ta", "number", ("ta_index",)), Column("time", "time")])
    table.leave_out(table["ta"] < 0, "a negative TA")
    log.info(table.summary())

A value is read as its writer meant it, or the file is refused with the line and the cause.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError, option
from models.files import zones
from models.files.choice import choose, values_of
from models.files.columns import Column, Header, Layout, Source
from models.files.formats import check_rows, open_sheet
from models.files.times import TimeReader
from models.files.values import Lines, NumberReader, Reader, TextReader, check_decimal_marks, extend

__all__ = ["Column", "InputTable", "Layout", "read_table"]


@dataclass
class InputTable:
    """Numbers are float64, times are Unix seconds as float64 (UTC where the file names no zone),
    both NaN where empty. Text is an object array of str, "" where empty."""

    path: Path
    unit: str  # what `lines` counts: "line", or "row" in Parquet and xlsx
    lines: Lines  # where each row starts in the file, from 1
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    left_out: dict[str, Lines] = field(default_factory=dict)  # reason: lines
    headers: dict[str, str] = field(default_factory=dict)  # what each column was read from
    layout: Layout | None = None
    notes: list[str] = field(default_factory=list)  # sentences that end the summary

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
            for name, values in self.columns.items():  # one at a time, to save memory
                self.columns[name] = values[~rows]

    def refuse(self, row: int, problem: str) -> NoReturn:
        self.refuse_line(self.lines[row], problem)

    def refuse_line(self, line: int, problem: str) -> NoReturn:
        raise InputError(f"{self.path}, {self.unit} {line}: {problem}")

    def summary(self) -> str:
        """How many rows were kept, why some were not, and which headers were taken."""
        total = len(self) + sum(map(len, self.left_out.values()))
        reasons = [
            f"  left out {len(lines):,} with {reason} (first at {self.unit} {lines.min()})"
            for reason, lines in self.left_out.items()
        ]
        taken = ", ".join(f"{name} from {header}" for name, header in self.headers.items())
        export = f", as {self.layout.name} writes them" if self.layout else ""
        kept = f"Kept {len(self):,} of {total:,} rows."
        return "\n".join([kept, *reasons, f"Took {taken}{export}.", *self.notes])


def read_table(
    path: Path,
    columns: Sequence[Column],
    mapping: Mapping[str, str] | None = None,
    timezone: str | None = None,
    layouts: Sequence[Layout] = (),
) -> InputTable:
    """Read the wanted columns. An optional one that the file lacks is absent from the table.

    `mapping` is the user's choice for a column's name: a header, its number from 1, or for a time
    two of them joined by "+". `timezone` is that of times which name none. Raises `InputError`.
    """
    mapping, timezone = mapping or {}, timezone and zones.checked_zone(timezone)
    if unknown := set(mapping) - {column.name for column in columns}:
        known = ", ".join(column.name for column in columns)
        raise InputError(f"no column is called {min(unknown)!r}; choose from {known}")

    def recognise(row: Sequence[str]) -> int:
        header = Header(row)
        chosen = (part for text in mapping.values() for part in (text, *text.split("+")))
        named = header.places(*(name for name in chosen if not name.strip().isdecimal()))
        return len(named) + sum(bool(header.places(*column.headers)) for column in columns)

    with open_sheet(path, recognise) as sheet:
        header = Header(sheet.header)
        table = InputTable(path, sheet.unit, np.zeros(0, np.int32), layout=header.layout(layouts))
        offered = {column: _offered(table, header, column, mapping) for column in columns}
        blocks = (block for block in sheet.blocks if len(block.lines))
        if (first := next(blocks, None)) is None:
            raise InputError(f"{path} has a header and no rows")
        sources: dict[Reader, Source] = {}
        for column in filter(offered.get, columns):
            reader = _reader(column, table, timezone)
            source = choose(path, header, first, reader, offered[column], column.name in mapping)
            sources[reader], table.headers[column.name] = source, header.describe(source)
        for block in chain([first], blocks):
            extend(table.lines, block.lines)
            check_rows(path, len(table))
            for reader, source in sources.items():
                reader.add(values_of(block, header, source), block.lines)

    numbers = [reader for reader in sources if isinstance(reader, NumberReader)]
    check_decimal_marks(numbers, sheet.separator, table.refuse_line)
    _finish(table, list(sources))
    return table


def _offered(
    table: InputTable, header: Header, column: Column, mapping: Mapping[str, str]
) -> list[Source]:
    chosen = mapping.get(column.name)
    sources = header.sources(column, chosen, table.layout)
    if sources or not (column.required or chosen):
        return sources
    naming = f"{option('column')} {column.name}="
    if not any(header.names):
        raise InputError(
            f"{table.path} has no header; give each column's number, from 1 to "
            f"{len(header.names)}, as in {naming}1"
        )
    raise InputError(
        f"{table.path} has no column for {column.name}: looked for "
        f"{chosen or ', '.join(column.headers)} among {', '.join(header.names)[:300]!r}. "
        f"Name it with {naming}HEADER, or by its number"
    )


def _reader(column: Column, table: InputTable, timezone: str | None) -> Reader:
    if column.kind == "time":
        return TimeReader(column, table.refuse_line, timezone)
    return (TextReader if column.kind == "text" else NumberReader)(column, table.refuse_line)


def _finish(table: InputTable, readers: Sequence[Reader]) -> None:
    for reader in readers:
        table.columns[reader.column.name] = reader.finish(table.lines)
        if isinstance(reader, TimeReader) and reader.taken_as_utc:
            table.notes.append(f"Times with no zone are taken as UTC; see {option('timezone')}.")
    for reader in readers:
        name = reader.column.name
        if isinstance(reader, TimeReader):
            table.leave_out(np.isinf(table[name]), "a time in the hour that the clocks repeat")
        if reader.column.required:
            empty = table[name] == "" if isinstance(reader, TextReader) else np.isnan(table[name])
            table.leave_out(empty, f"no {name}")
