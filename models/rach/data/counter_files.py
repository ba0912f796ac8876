"""Reads a user's counter files (CSV, TSV, Parquet, npz) as checked rows."""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError
from models.files.npz import read_arrays

COLUMNS = (
    "slot",
    "time",
    "cell_id",
    "succeeded",
    "collided",
    "occupied",
    "preambles",
    "slot_ms",
    "bin_slots",
)
_LIMITS = {"preambles": (4, 64), "slot_ms": (1, 40), "bin_slots": (1, 60000)}


@dataclass(frozen=True)
class FileOptions:
    """The three settings apply where a file has no column of that name."""

    preambles: int | None = None
    slot_ms: float = 5
    bin_slots: int = 1
    columns: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Records:
    """Some rows of one cell, from one file."""

    name: str
    position: NDArray[np.float64]  # of each row's first slot: an index, or Unix seconds
    counts: NDArray[np.float64]  # [2, rows]: succeeded and collided, or occupied and zero
    where: Callable[[int], str]  # a row's file and line, for messages
    by_time: bool
    split_known: bool
    preambles: int
    slot_ms: float
    bin_slots: int


def read_records(path: Path, options: FileOptions) -> Iterator[Records]:
    read = _npz_cells if path.suffix.lower() == ".npz" else _table_cells
    for name, columns, where in read(path, options):
        yield _checked(path, name, columns, where, options)


Cells = Iterator[tuple[str, dict[str, NDArray[Any]], Callable[[int], str]]]


def _npz_cells(path: Path, options: FileOptions) -> Cells:
    """Counts are [cells, values] or [values], with no gaps; a setting is one, or one a cell."""
    stored = read_arrays(path, options.columns.values())
    names = {name: options.columns.get(name, name) for name in COLUMNS[3:]}
    arrays = {name: stored[key] for name, key in names.items() if key in stored}
    counts = {name: np.atleast_2d(array) for name, array in arrays.items() if name not in _LIMITS}
    _series(path, counts)
    shapes = {name: array.shape for name, array in counts.items()}
    cells, *rest = shape = next(iter(shapes.values()))
    if len(set(shapes.values())) > 1 or len(rest) > 1 or not all(shape):
        raise InputError(f"{path}: counts should share a shape, [cells, slots]; they are {shapes}")
    for name, array in arrays.items():
        if array.dtype.kind not in "iuf" or (name in _LIMITS and array.size not in (1, cells)):
            raise InputError(f"{path}: {name} should be numbers, and a setting one or one a cell")
    if "preambles" not in arrays and options.preambles is None:
        arrays["preambles"] = np.array(54)
        print(f"{path} does not say how many preambles: taking 54 (--preambles).", file=sys.stderr)
    for cell in range(cells):
        columns = {
            name: np.resize(arrays[name], cells)[[cell]] for name in _LIMITS if name in arrays
        }
        columns |= {name: array[cell] for name, array in counts.items()}
        yield f"{path}[{cell}]", columns, _namer(f"{path}, cell {cell}, value", range(rest[0]))


def _table_cells(path: Path, options: FileOptions) -> Cells:
    from models.files.tables import (
        Column,
        read_table,  # slow to import
    )

    wanted = [
        Column("slot", "number", ("start_slot", "slot_index"), required=False),
        Column("time", "time", ("timestamp", "datetime"), required=False),
        Column("cell_id", "text", ("cell",), required=False),
        *(Column(name, "number", required=False) for name in COLUMNS[3:]),
    ]
    table = read_table(path, wanted, options.columns)
    if "slot" not in table and "time" not in table:
        raise InputError(f"{path} has no slot or time column; name one with --column slot=HEADER")
    for name in ("slot" if "slot" in table else "time", *_series(path, table.columns)):
        table.leave_out(np.isnan(table[name]), f"no {name}")
    if "cell_id" in table:
        table.leave_out(table["cell_id"] == "", "no cell_id")
    print(f"{path}: {table.summary()}", file=sys.stderr)
    if not len(table):
        raise InputError(f"{path} has no row with all its values")
    numbers: dict[str, int] = {}
    ids = table["cell_id"] if "cell_id" in table else [str(path)] * len(table)
    cell = np.array([numbers.setdefault(name, len(numbers)) for name in ids], int)
    groups = np.split(cell.argsort(kind="stable"), np.bincount(cell).cumsum())
    for name, rows in zip(numbers, groups, strict=False):
        columns = {key: values[rows] for key, values in table.columns.items()}
        yield name, columns, _namer(f"{path}, {table.unit}", table.lines[rows])


def _namer(prefix: str, numbers: Any) -> Callable[[int], str]:
    return lambda row: f"{prefix} {numbers[row]}"


def _series(path: Path, columns: Mapping[str, Any]) -> tuple[str, ...]:
    if "succeeded" in columns and "collided" in columns:
        return "succeeded", "collided"
    if "occupied" in columns:
        return ("occupied",)
    raise InputError(
        f"{path} needs both succeeded and collided, or else occupied; "
        "name them with --column, as in --column occupied=HEADER"
    )


def _checked(
    path: Path,
    name: str,
    columns: dict[str, NDArray[Any]],
    where: Callable[[int], str],
    options: FileOptions,
) -> Records:
    def require(good: NDArray[np.bool_], column: str, values: NDArray[Any], rule: str) -> None:
        if not good.all():
            row = int(good.argmin())
            raise InputError(f"{where(row)}: {column} is {values[row]:g}; {rule}")

    if "preambles" not in columns and options.preambles is None:
        raise InputError(f"{path} has no preambles column; give the cell's with --preambles")
    settings = {}
    for key, (low, high) in _LIMITS.items():
        values = columns.get(key, np.array([getattr(options, key)]))
        fits = (low <= values) & (values <= high) & ((values % 1 == 0) | (key == "slot_ms"))
        require(fits, key, values, f"it should be from {low} to {high}")
        require(values == values[0], key, values, f"it was {values[0]:g}: split the file there")
        settings[key] = values[0]
    preambles, bin_slots = int(settings["preambles"]), int(settings["bin_slots"])

    series = _series(path, columns)
    counts = np.zeros((2, len(columns[series[0]])))
    for values, key in zip(counts, series, strict=False):
        values[:] = columns[key]
        good = (values >= 0) & ((values == values.round()) | (bin_slots > 1))
        require(good, key, values, "counts are whole numbers from 0, unless --bin-slots is given")
    total = counts.sum(axis=0)
    rule = f"that is over {preambles * bin_slots}: check --preambles and --bin-slots"
    require(total <= preambles * bin_slots, " + ".join(series), total, rule)

    by_time = "time" in columns and "slot" not in columns
    position = columns.get("time" if by_time else "slot", np.arange(len(total)) * float(bin_slots))
    if not by_time:
        whole = (position >= 0) & (position < 2**53) & (position == position.round())
        require(whole, "slot", position, "it should be a whole number from 0")
    slot_ms = float(settings["slot_ms"])
    return Records(
        name, position, counts, where, by_time, len(series) == 2, preambles, slot_ms, bin_slots
    )
