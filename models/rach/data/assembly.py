"""Puts the rows of a user's files in order, finds their gaps, and cuts them into updates."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError
from models.rach.data.counter_files import FileOptions, Records, read_records
from models.rach.data.traces import NO_UPDATE, Traces, update_slots


def read_traces(paths: Sequence[Path], options: FileOptions) -> Traces:
    """A cell's rows may be in any order, and in several files. Says what it leaves out."""
    by_cell = defaultdict(list)
    for path in paths:
        for records in read_records(path, options):
            by_cell[records.name].append(records)
    firsts = [pieces[0] for pieces in by_cell.values()]
    _require_alike(
        [piece for pieces in by_cell.values() for piece in pieces], "split_known", "bin_slots"
    )

    left_out: Counter[str] = Counter()
    cut = [(first, *_updates(by_cell[first.name], left_out)) for first in firsts]
    for reason, rows in (+left_out).items():
        print(f"Left out {rows:,} rows {reason}.", file=sys.stderr)
    cut = [cell for cell in cut if len(cell[1])]
    if not cut:
        raise InputError("no cell has 100 slots in a row; check --bin-slots and --slot-ms")

    bin_slots, most = firsts[0].bin_slots, max(len(starts) for _, starts, _ in cut)
    start_slots = np.full((len(cut), most), NO_UPDATE)
    shape = 2, len(cut), most * update_slots(bin_slots)
    counts: NDArray[Any] = np.zeros(shape, np.uint8 if bin_slots == 1 else np.float32)
    for cell, (_, starts, sums) in enumerate(cut):
        start_slots[cell, : len(starts)] = starts
        counts[:, cell, : sums.shape[1] * bin_slots] = (sums / bin_slots).repeat(bin_slots, axis=1)
    return Traces(
        counts[0],
        counts[1],
        np.array([first.preambles for first, _, _ in cut]),
        np.array([first.slot_ms for first, _, _ in cut]),
        firsts[0].split_known,
        bin_slots,
        start_slots,
        tuple(first.name for first, _, _ in cut),
    )


def _require_alike(pieces: list[Records], *settings: str) -> None:
    words = {"split_known": "count columns", "by_time": "slot or time columns"}
    for piece in pieces:
        for setting in settings:
            if getattr(piece, setting) != getattr(pieces[0], setting):
                raise InputError(
                    f"{pieces[0].where(0)} and {piece.where(0)} differ in "
                    f"{words.get(setting, setting)}; read them separately"
                )


def _updates(
    pieces: list[Records], left_out: Counter[str]
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """One cell's start slot of each update, and the updates' values end to end, [2, values]."""
    _require_alike(pieces, "by_time", "preambles", "slot_ms")
    bin_slots = pieces[0].bin_slots
    slots, counts = _in_order(pieces, left_out)
    rows = np.arange(len(slots))
    run_starts = np.maximum.accumulate(rows * (np.diff(slots, prepend=slots[0]) != bin_slots))
    place, per_update = rows - run_starts, update_slots(bin_slots) // bin_slots
    kept = place < np.bincount(run_starts)[run_starts] // per_update * per_update
    left_out["that do not fill an update before a gap or the end"] += int((~kept).sum())
    return slots[kept][::per_update], counts[:, kept].astype(np.float32)


def _in_order(
    pieces: list[Records], left_out: Counter[str]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Each distinct row's first slot, and its counts."""
    first = pieces[0]
    position = np.concatenate([piece.position for piece in pieces])
    order = position.argsort(kind="stable")
    position, counts = position[order], np.concatenate([p.counts for p in pieces], axis=1)[:, order]

    def where(sorted_row: int) -> str:
        row = int(order[sorted_row])
        for piece in pieces:
            if row < len(piece.position):
                break
            row -= len(piece.position)
        return piece.where(row)

    apart = np.diff(position) * (1000 / first.slot_ms if first.by_time else 1)
    repeated = (apart == 0) & (np.diff(counts) == 0).all(axis=0)
    # Clocks jitter and drift, so each time is rounded against the one before, not the first.
    steps = np.rint(apart / first.bin_slots) * first.bin_slots if first.by_time else apart
    usual = np.quantile(apart[apart > 0], 0.25, method="lower") if apart.any() else first.bin_slots
    if first.by_time and (adjacent := apart[abs(apart / usual - 1) < 0.5]).size:
        usual = adjacent.mean()  # jitter averages out
    if abs(usual / first.bin_slots - 1) > (0.03 if first.by_time else 0):
        raise InputError(
            f"{where(0)}: rows are {usual:.4g} slots of {first.slot_ms:g} ms apart, not "
            f"{first.bin_slots}; give --bin-slots if each is a sum over slots, or check --slot-ms"
        )
    if len(clash := np.flatnonzero((steps < first.bin_slots) & ~repeated)):
        raise InputError(
            f"{where(clash[0] + 1)} covers the same slots as {where(clash[0])}; "
            "if they are different cells, name the column with --column cell_id=HEADER"
        )
    left_out["that repeat another"] += int(repeated.sum())
    slots = np.concatenate([[0 if first.by_time else position[0]], steps]).cumsum().astype(np.int64)
    distinct = np.concatenate([[True], ~repeated])
    return slots[distinct], counts[:, distinct]
