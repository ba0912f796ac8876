"""Puts a cell's rows in order, checks its counts, finds its gaps, and cuts it into updates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError, option
from models.rach.data.counter_files import Rows
from models.rach.data.table_columns import SEEN
from models.rach.data.traces import LEVERS, TRUTH, Trace

_USUAL_LEVERS = np.nan, 4, np.nan
_FEWEST_RISES = 10  # of a counter that is taken for a running total


def assemble(pieces: Sequence[Rows], cumulative: bool | None, left_out: Counter[str]) -> Trace:
    """One cell, from its rows in any order and any number of files. It may have no updates.

    `left_out` counts rows by a reason that completes "3 rows ...".
    """
    rows = _placed(_joined(pieces), left_out)
    if cumulative:
        rows = _differences(rows, left_out)
    elif cumulative is None:
        _refuse_running_totals(rows)
    _check_counts(rows)

    slots, each = rows.columns["slot"], rows.settings.update_values
    index = np.arange(len(slots))
    follows = np.diff(slots, prepend=slots[:1]) == rows.settings.bin_slots
    run_starts = np.maximum.accumulate(index * ~follows)
    kept = index - run_starts < np.bincount(run_starts)[run_starts] // each * each
    left_out["that do not fill an update before a gap or the end"] += int((~kept).sum())
    return _trace(_chosen(rows, kept))


def _chosen(rows: Rows, which: NDArray[Any]) -> Rows:
    """`which` is a mask or an order."""
    origin = np.arange(len(which))[which] if which.dtype == bool else which
    columns = {name: values[origin] for name, values in rows.columns.items()}
    return replace(rows, columns=columns, where=lambda row: rows.where(int(origin[row])))


def _joined(pieces: Sequence[Rows]) -> Rows:
    first = pieces[0]
    for piece in pieces:
        ours, theirs = (
            {k: repr(getattr(each.settings, k)) for k in each.settings.__dataclass_fields__}
            | {"their columns": repr(sorted(each.columns))}
            for each in (first, piece)
        )
        if differ := [key for key in ours if ours[key] != theirs[key]]:
            raise InputError(
                f"{first.where(0)} and {piece.where(0)} differ in {differ[0]}; read them separately"
            )
    columns = {name: np.concatenate([p.columns[name] for p in pieces]) for name in first.columns}
    starts = np.cumsum([0, *(len(next(iter(piece.columns.values()))) for piece in pieces)])

    def where(row: int) -> str:
        piece = int(starts.searchsorted(row, "right")) - 1
        return pieces[piece].where(row - starts[piece])

    return replace(first, columns=columns, where=where)


def _placed(rows: Rows, left_out: Counter[str]) -> Rows:
    """The distinct rows in order, each with its first slot."""
    if not rows.columns.keys() & {"slot", "time"}:
        values = len(next(iter(rows.columns.values())))
        rows.columns["slot"] = np.arange(values) * rows.settings.bin_slots
        return rows
    key = "slot" if "slot" in rows.columns else "time"
    rows = _chosen(rows, rows.columns[key].argsort(kind="stable"))
    position, by_time = rows.columns[key], key == "time"
    slot_ms, bin_slots = rows.settings.slot_ms, rows.settings.bin_slots

    apart = np.diff(position) * (1000 / slot_ms if by_time else 1)
    repeated = apart == 0
    for name in rows.columns.keys() & SEEN:
        repeated &= rows.columns[name][1:] == rows.columns[name][:-1]
    # Clocks jitter and drift, so each time is rounded against the one before, not the first.
    steps = np.rint(apart / bin_slots) * bin_slots if by_time else apart
    usual = np.quantile(apart[apart > 0], 0.25, method="lower") if apart.any() else bin_slots
    if by_time and (adjacent := apart[abs(apart / usual - 1) < 0.5]).size:
        usual = adjacent.mean()  # jitter averages out
    if abs(usual / bin_slots - 1) > (0.03 if by_time else 0):
        raise InputError(
            f"{rows.where(0)}: rows are {usual:.4g} slots of {slot_ms:g} ms apart, not "
            f"{bin_slots}; give {option('bin_slots')} if each is a sum over slots, "
            f"or check {option('slot_ms')}"
        )
    if clash := np.flatnonzero((steps < bin_slots) & ~repeated)[:1].tolist():
        raise InputError(
            f"{rows.where(clash[0] + 1)} covers the same slots as {rows.where(clash[0])}; "
            f"if they are different cells, name the column with {option('column')} cell_id=HEADER"
        )
    left_out["that repeat another"] += int(repeated.sum())
    first = 0 if by_time else position[0]
    rows.columns["slot"] = np.concatenate([[first], steps]).cumsum().astype(np.int64)
    return _chosen(rows, np.concatenate([[True], ~repeated]))


def _refuse_running_totals(rows: Rows) -> None:
    """Counts fall about as often as they rise; a running total falls only when it is reset."""
    name = next(name for name in SEEN if name in rows.columns)
    values, cell = rows.columns[name], rows.settings
    rises, falls = (values[1:] > values[:-1]).sum(), (values[1:] < values[:-1]).sum()
    may_be_a_ramp = cell.bin_slots == 1 and values.max() <= cell.preambles
    if rises >= _FEWEST_RISES * (falls + 1) and not may_be_a_ramp:
        raise InputError(
            f"{rows.where(0)}: {name} {'hardly ever' if falls else 'never'} falls, so it looks "
            f"like a running total; give {option('cumulative')} to count its rise from row to "
            f"row, or {option('no_cumulative')} if these really are counts"
        )


def _differences(rows: Rows, left_out: Counter[str]) -> Rows:
    """A row's count is the rise to the next row. Across a gap or a reset, it is not known."""
    columns = {name: values[:-1] for name, values in rows.columns.items()}
    known = np.diff(rows.columns["slot"]) == rows.settings.bin_slots
    for name in columns.keys() & {*SEEN, *TRUTH}:
        columns[name] = np.diff(rows.columns[name].astype(float))
        known &= ~(columns[name] < 0)
    left_out["before a gap or a reset of the counter"] += int((~known).sum())
    return _chosen(replace(rows, columns=columns), known)


def _check_counts(rows: Rows) -> None:
    columns, cell = rows.columns, rows.settings
    seen = [name for name in SEEN if name in columns]
    rule = f"counts are whole numbers from 0, unless {option('bin_slots')} is given"
    for name in seen:
        values = columns[name]
        good = (values >= 0) & ((values == values.round()) | (cell.bin_slots > 1))
        rows.require(good, name, values, rule)
    total = np.sum([columns[name] for name in seen], axis=0, dtype=float)
    most = cell.preambles * cell.bin_slots
    rule = f"that is over {most}: check {option('preambles')} and {option('bin_slots')}"
    rows.require(total <= most, " + ".join(seen), total, rule)
    for name in columns.keys() & {*TRUTH, *LEVERS}:
        high = 1 if name == "pass_probability" else 1e9
        values = columns[name]
        rows.require(~((values < 0) | (values > high)), name, values, f"it is from 0 to {high:g}")


def _trace(rows: Rows) -> Trace:
    columns, each = rows.columns, rows.settings.update_values
    kind = np.uint8 if rows.settings.bin_slots == 1 else np.float32
    held: dict[str, Any] = {
        name: np.nan_to_num(columns[name]).astype(np.float32)  # an empty value is none
        for name in TRUTH
        if name in columns and not np.isnan(columns[name]).all()
    }
    if "collided" in columns:
        held["collided"] = columns["collided"].astype(kind)
        held["occupied"] = columns["succeeded"].astype(kind) + held["collided"]
    else:
        held["occupied"] = columns["occupied"].astype(kind)
    starts = columns["slot"][::each].copy()
    if "time" in columns:
        held["times_s"] = columns["time"][::each].copy()
    if columns.keys() & LEVERS:
        levers = np.tile(np.array(_USUAL_LEVERS, np.float32), (len(starts), 1))
        for lever, name in zip(levers.T, LEVERS, strict=True):
            if name in columns:
                means = columns[name].reshape(-1, each).mean(axis=1)
                np.copyto(lever, means, "same_kind", ~np.isnan(means))
        held["levers"] = levers
    return Trace(rows.name, rows.settings, starts, **held)
