"""Reads files of counts (tables and npz) as each cell's rows, with its settings."""

import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError, option
from models.files.npz import read_arrays
from models.rach.data.file_options import (
    MOST_VALUES,
    SETTING_LIMITS,
    FileOptions,
    refuse_slow_counters,
)
from models.rach.data.table_columns import NUMBERS
from models.rach.data.traces import LEVERS, TRUTH, CellSettings

if TYPE_CHECKING:
    from models.files.tables import InputTable

log = logging.getLogger(__name__)

USUAL_SLOT_MS = 5
_USUAL = {"slot_ms": USUAL_SLOT_MS, "bin_slots": 1, "grants": np.nan, "detectable": np.nan}
_NPZ_PREAMBLES = 54

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Rows:
    """Some rows of one cell, from one file, in the file's order."""

    name: str
    settings: CellSettings
    columns: Columns  # counts, and any of `slot`, `time` (Unix seconds), truth and levers
    where: Callable[[int], str]  # a row's file and line, for messages

    def require(self, good: NDArray[np.bool_], name: str, values: NDArray[Any], rule: str) -> None:
        if not good.all():
            row = int(good.argmin())
            raise InputError(f"{self.where(row)}: {name} is {values[row]:g}; {rule}")


def npz_rows(path: Path, options: FileOptions) -> Iterator[Rows]:
    """Counts are [cells, values] or [values], with no gaps; a setting is one, or one a cell."""
    stored = read_arrays(path, options.columns.values())
    names = {name: options.columns.get(name, name) for name in NUMBERS}
    arrays = {name: stored[key] for name, key in names.items() if key in stored}
    series = {k: np.atleast_2d(array) for k, array in arrays.items() if k not in SETTING_LIMITS}
    _counts_among(path, series)
    shapes = {name: array.shape for name, array in series.items()}
    cells, *rest = shape = next(iter(shapes.values()))
    if len(set(shapes.values())) > 1 or len(rest) > 1 or not all(shape):
        raise InputError(f"{path}: counts should share a shape, [cells, slots]; they are {shapes}")
    if rest[0] > MOST_VALUES:
        raise InputError(f"{path} has over {MOST_VALUES:,} values in a cell; split it")
    for name, array in arrays.items():
        if array.dtype.kind not in "iuf" or (name not in series and array.size not in (1, cells)):
            raise InputError(f"{path}: {name} should be numbers, and a setting one or one a cell")
    if "preambles" not in arrays and options.preambles is None:
        arrays["preambles"] = np.array(_NPZ_PREAMBLES)
        taken = f"taking {_NPZ_PREAMBLES} ({option('preambles')})"
        log.warning("%s does not say how many preambles: %s.", path, taken)
    settings = {k: np.resize(array, (cells, 1)) for k, array in arrays.items() if k not in series}
    for cell in range(cells):
        columns = {name: array[cell] for name, array in (series | settings).items()}
        where = _namer(f"{path}, cell {cell}, value", range(rest[0]))
        yield _rows(path, f"{path}[{cell}]", columns, where, options)


def table_rows(table: InputTable, options: FileOptions) -> Iterator[Rows]:
    path = table.path
    if "slot" not in table and "time" not in table:
        hint = f"name one with {option('column')} slot=HEADER"
        raise InputError(f"{path} has no slot or time column; {hint}")
    for name in ("slot" if "slot" in table else "time", *_counts_among(path, table.columns)):
        table.leave_out(np.isnan(table[name]), f"no {name}")
    for name, columns, where in _cells(table):
        yield _rows(path, name or str(path), columns, where, options)


def _cells(table: InputTable) -> Iterator[tuple[str, Columns, Callable[[int], str]]]:
    """Each cell's name ("" if the table has none), its columns, and where its rows are."""
    if "cell_id" in table:
        table.leave_out(table["cell_id"] == "", "no cell_id")
    log.info("%s: %s", table.path, table.summary())
    if not len(table):
        raise InputError(f"{table.path} has no row with all its values")
    ids = table.columns.pop("cell_id") if "cell_id" in table else [""] * len(table)
    numbers: dict[str, int] = {}
    cell = np.fromiter((numbers.setdefault(name, len(numbers)) for name in ids), np.int32)
    del ids
    order, ends = cell.argsort(kind="stable"), np.bincount(cell).cumsum().tolist()
    for key, values in table.columns.items():  # one at a time, and in place of the old
        table.columns[key] = values[order]
    lines = table.lines[order]
    for name, first, end in zip(numbers, [0, *ends], ends, strict=False):
        columns = {key: values[first:end] for key, values in table.columns.items()}
        yield name, columns, _namer(f"{table.path}, {table.unit}", lines[first:end])


def _namer(prefix: str, numbers: Any) -> Callable[[int], str]:
    return lambda row: f"{prefix} {numbers[row]}"


def _counts_among(path: Path, names: Collection[str]) -> tuple[str, ...]:
    if "succeeded" in names and "collided" in names:
        return "succeeded", "collided"
    if "occupied" in names:
        return ("occupied",)
    raise InputError(
        f"{path} needs both succeeded and collided, or else occupied; "
        f"name them with {option('column')}, as in {option('column')} occupied=HEADER"
    )


def _rows(
    path: Path, name: str, columns: Columns, where: Callable[[int], str], options: FileOptions
) -> Rows:
    if "time" in columns and len(times := np.unique(columns["time"])) > 2:
        refuse_slow_counters(path, float(np.diff(times).min()))
    settings = _settings(path, columns, where, options)
    used = ("slot", "time", *_counts_among(path, columns), *TRUTH, *LEVERS)
    kept = {key: columns[key] for key in used if key in columns}
    if "succeeded" in columns and "succeeded" not in kept:  # beside `occupied`: those served
        kept.setdefault("granted", columns["succeeded"])
    rows = Rows(name, settings, kept, where)
    if (slots := kept.get("slot")) is not None:
        whole = (slots >= 0) & (slots < 2**53) & (slots == slots.round())
        rows.require(whole, "slot", slots, "it should be a whole number from 0")
    return rows


def _settings(
    path: Path, columns: Columns, where: Callable[[int], str], options: FileOptions
) -> CellSettings:
    found: dict[str, Any] = {}
    for key in SETTING_LIMITS:
        given = getattr(options, key)
        found[key] = _USUAL.get(key) if given is None else given
        if key in columns and not np.isnan(columns[key]).all():
            [filled] = (~np.isnan(columns[key])).nonzero()
            values = columns[key][filled]
            found[key] = values[0].item()
            if (row := (values != values[0]).argmax()) > 0:
                raise InputError(
                    f"{where(filled[row])}: {key} is {values[row]:g}; it was {values[0]:g}: "
                    "split the file there"
                )
    refuse_slow_counters(path, found["bin_slots"] * found["slot_ms"] / 1000)
    if found["preambles"] is None:
        hint = f"give the cell's with {option('preambles')}"
        raise InputError(f"{path} has no preambles column; {hint}")
    for key, (low, high) in SETTING_LIMITS.items():
        value, whole = found[key], key in ("preambles", "bin_slots")
        if value < low or value > high or (whole and value % 1):
            rule = f"{'a whole number ' * whole}from {low:g} to {high:g}"
            raise InputError(f"{where(0)}: {key} is {value:g}; it should be {rule}")
        found[key] = int(value) if whole else float(value)
    return CellSettings(**found)
