"""Delimited text, Parquet and xlsx, each as a header and blocks of rows."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.errors import InputError
from models.files.compressed import MEGABYTE, check_expansion, open_bytes

MAX_ROWS = 20_000_000
_BLOCK_VALUES = 500_000
_HEADER_SEARCH_LINES = 50
_MOST_COLUMNS = 16_384  # a spreadsheet's
_MOST_LINES_IN_A_VALUE = 1000
_MOST_XLSX_BYTES, _MOST_XLSX_CELLS = 256 * MEGABYTE, 6_000_000
_NUMBER = re.compile(r"\s*[-+\N{MINUS SIGN}]?\d[-+\d.,:/ TZeE]*")

# How many of the wanted columns a row names.
Recognise = Callable[[Sequence[str]], int]


class Block(NamedTuple):
    lines: NDArray[np.int32]  # where each row starts in the file, from 1
    values: list[pl.Series]  # for each header; text is stripped, and "" where empty


class Sheet(NamedTuple):
    header: list[str]  # each is "" in a file that has none
    blocks: Iterator[Block]
    unit: str = "row"  # what `lines` counts
    separator: str = ","


@contextmanager
def open_sheet(path: Path, recognise: Recognise) -> Iterator[Sheet]:
    """The format follows from the name. Errors while the blocks are read become `InputError`."""
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            yield _parquet(path)
        elif path.suffix.lower() in (".xlsx", ".xlsm"):
            yield _xlsx(path, recognise)
        else:
            with open_bytes(path) as content, io.TextIOWrapper(content, "utf-8-sig") as file:
                yield _delimited(path, file, recognise)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8 or as xlsx") from None
    except (OSError, csv.Error, pl.exceptions.PolarsError) as error:
        raise _unreadable(path, error) from None


def check_rows(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path} has over {MAX_ROWS:,} rows; split it")


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} cannot be read: {next(iter(str(error).splitlines()), '')}")


def _rank(row: Sequence[str], number: int, recognise: Recognise) -> tuple[int, int, int]:
    """The header is the first row that names the most wanted columns; titles name fewer.

    If no row names any, the table starts at the first of the widest.
    """
    named, width = recognise(row), sum(map(bool, row))
    return (named, -number, width) if named else (0, width, -number)


def _header(row: Sequence[str], recognise: Recognise) -> list[str]:
    """Blanks, if the row is already data."""
    is_data = not recognise(row) and any(map(_NUMBER.fullmatch, row))
    return [""] * len(row) if is_data else list(row)


def _tidy(lines: NDArray[np.int32], frame: pl.DataFrame, header: Sequence[str]) -> Block:
    """Without blank rows, or the header again where files were joined."""
    frame = frame.select(pl.all().str.strip_chars().fill_null(""))
    differs = (pl.nth(place) != name.strip() for place, name in enumerate(header))
    kept = frame.select(pl.any_horizontal(pl.all() != "") & pl.any_horizontal(differs)).to_series()
    return Block(lines[kept.to_numpy()], frame.filter(kept).get_columns())


def _delimited(path: Path, file: TextIO, recognise: Recognise) -> Sheet:
    top = list(islice(file, _HEADER_SEARCH_LINES))
    if not any(map(str.strip, top)):
        raise InputError(f"{path} is empty")
    if max(map(len, top)) > 8 * _MOST_COLUMNS:
        raise InputError(f"{path} is not a table: a line has {max(map(len, top)):,} characters")
    above, separator, row = max(
        (
            (number, separator, next(csv.reader([line], delimiter=separator), []))
            for number, line in enumerate(top)
            for separator in "\t;|,"
        ),
        key=lambda choice: _rank(choice[2], choice[0], recognise),
    )
    header = _header(row[:_MOST_COLUMNS], recognise)
    above += any(header)
    blocks = _delimited_blocks(path, chain(top[above:], file), above + 1, header, separator)
    return Sheet(header, blocks, "line", separator)


def _delimited_blocks(
    path: Path, rest: Iterator[str], first_line: int, header: list[str], separator: str
) -> Iterator[Block]:
    # One more column than the header has, to catch rows that spill.
    schema = {str(place): pl.String for place in range(len(header) + 1)}
    while texts := list(islice(rest, _BLOCK_VALUES // len(schema))):
        body = "".join(texts)
        if body.count('"') % 2:  # a quoted value may run on past the block
            for text in islice(rest, _MOST_LINES_IN_A_VALUE):
                texts.append(text)
                if text.count('"') % 2:
                    break
            body = "".join(texts)
        try:
            frame = pl.read_csv(
                (separator.join(schema) + "\n" + body).encode(),
                separator=separator,
                schema=schema,
                truncate_ragged_lines=True,
            )
        except pl.exceptions.ComputeError:
            odd = (n for n, text in enumerate(texts, first_line) if text.count('"') % 2)
            where = f", line {line}" if (line := next(odd, None)) else ""
            raise InputError(f"{path}{where}: a quotation mark is stray or not closed") from None
        lines = np.arange(first_line, first_line + frame.height, dtype=np.int32)
        if frame.height < len(texts):
            breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
            spans = frame.select(breaks).to_series().to_numpy().astype(np.int32)
            lines += spans.cumsum(dtype=np.int32) - spans
        lines, (*values, spare) = _tidy(lines, frame, header)
        if len(spilled := (spare != "").arg_true()):
            raise InputError(
                f"{path}, line {lines[spilled[0]]}: more values than the header's {len(header)}; "
                f"quote values that hold {separator!r}"
            )
        yield Block(lines, values)
        first_line += len(texts)


def _parquet(path: Path) -> Sheet:
    scan = pl.scan_parquet(path, glob=False)
    header, rows = scan.collect_schema().names(), scan.select(pl.len()).collect().item()
    check_rows(path, rows)
    wordy = pl.selectors.string(include_categorical=True) | pl.selectors.by_dtype(
        pl.Enum, pl.Boolean, pl.Null, pl.Time
    )
    scan = scan.with_columns(wordy.cast(pl.String).str.strip_chars().fill_null(""))

    def blocks(size: int) -> Iterator[Block]:
        for start in range(0, rows, size):
            frame = scan.slice(start, size).collect()
            yield Block(np.arange(frame.height, dtype=np.int32) + start + 1, frame.get_columns())

    return Sheet(header, blocks(4 * _BLOCK_VALUES // max(len(header), 4)))


def _xlsx(path: Path, recognise: Recognise) -> Sheet:
    """Of several sheets, the first that names the most wanted columns."""
    import fastexcel  # slow to import

    try:
        _check_workbook(path)
        sheets = pl.read_excel(
            path.read_bytes(),
            sheet_id=0,
            has_header=False,
            infer_schema_length=0,
            read_options={"skip_rows": 0},
            drop_empty_rows=False,
            drop_empty_cols=False,
            raise_if_empty=False,
        )
    except (zipfile.BadZipFile, fastexcel.FastExcelError) as error:
        raise _unreadable(path, error) from None
    choices = [
        (frame, number, [value or "" for value in row])
        for frame in sheets.values()
        for number, row in enumerate(frame.head(_HEADER_SEARCH_LINES).rows())
    ]
    if not choices:
        raise InputError(f"{path} is empty")
    frame, above, row = max(choices, key=lambda choice: _rank(choice[2], choice[1], recognise))
    header = _header(row, recognise)
    above += any(header)
    # A spreadsheet gives a time of day the date at which its calendar starts.
    frame = frame[above:].select(pl.all().cast(pl.String).str.strip_prefix("1899-12-31 "))
    lines = np.arange(frame.height, dtype=np.int32) + above + 1
    return Sheet(header, iter([_tidy(lines, frame, header)]))


def _check_workbook(path: Path) -> None:
    """A sheet is held whole, as the rectangle that reaches its farthest cell."""
    with zipfile.ZipFile(path) as archive:
        expanded_bytes = sum(member.file_size for member in archive.infolist())
        check_expansion(path, path.stat().st_size, expanded_bytes, 32 * MEGABYTE)
        cells = 0
        for name in archive.namelist() if expanded_bytes <= _MOST_XLSX_BYTES else ():
            with archive.open(name) as member:  # fails if the size was understated
                content = member.read(_MOST_XLSX_BYTES)
            # Cells that are only formatted close at once, and take no room.
            used = rb"""[<:]c [^>]*?\br=["']%b["'][^>]*(?<!/)>"""
            columns = {found[1] for found in re.finditer(used % rb"([A-Z]+)\d+", content)}
            rows = (int(found[1]) for found in re.finditer(used % rb"[A-Z]+(\d{1,12})", content))
            cells += max(map(_column_number, columns), default=0) * max(rows, default=0)
    if expanded_bytes > _MOST_XLSX_BYTES or cells > _MOST_XLSX_CELLS:
        raise InputError(
            f"{path} expands to over {_MOST_XLSX_BYTES // MEGABYTE} MB or "
            f"{_MOST_XLSX_CELLS:,} cells; save it as CSV"
        )


def _column_number(letters: bytes) -> int:
    """A is 1, and AA is 27."""
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters[:-6:-1]))
