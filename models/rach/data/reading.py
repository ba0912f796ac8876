"""Reads a user's files, whatever they are: tables or npz of counts, and base stations' logs."""

import logging
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from models.errors import InputError, option
from models.files.compressed import open_bytes
from models.rach.data.assembly import assemble
from models.rach.data.counter_files import USUAL_SLOT_MS, Rows, npz_rows, table_rows
from models.rach.data.counting import Update
from models.rach.data.detection_tables import holds_detections
from models.rach.data.file_options import MOST_VALUES, FileOptions, refuse_slow_counters
from models.rach.data.log_formats import DETECTIONS, FORMATS, looks_like_a_log, recognise
from models.rach.data.logs import BLOCK_BYTES, Lines, LogReader, log_updates
from models.rach.data.table_columns import read_rach_table
from models.rach.data.traces import Trace, counted

log = logging.getLogger(__name__)

BINARY_SUFFIXES = (".npz", ".parquet", ".pq", ".xlsx")


def open_file(path: Path, reader: LogReader, options: FileOptions) -> Iterator[Update] | list[Rows]:
    """A log's updates, as the reader makes them, or the rows of a file of counts."""
    suffix = path.suffix.lower()
    if suffix == ".npz":
        options.refuse("an npz file", "format", "timezone")
        return list(npz_rows(path, options))
    if options.format in FORMATS or not (options.format or suffix in BINARY_SUFFIXES):
        with open_bytes(path) as file:
            head = Lines().add(file.read(BLOCK_BYTES) + b"\n")
        if options.format or recognise(head, path) or looks_like_a_log(head[:100_000]):
            return log_updates(path, reader)
    refuse_slow_counters(path, (options.bin_slots or 1) * (options.slot_ms or USUAL_SLOT_MS) / 1000)
    table = read_rach_table(path, options)
    if options.format == DETECTIONS or holds_detections(table):
        return reader.read_table(table)
    return list(table_rows(table, options))


def read_traces(paths: Sequence[Path], options: FileOptions) -> list[Trace]:
    """A cell's counts may be in any order, and in several files. Each log has cells of its own."""
    traces, rows = [], []
    for path in dict.fromkeys(paths):
        if isinstance(opened := open_file(path, LogReader(path, options), options), list):
            rows += opened
        else:
            traces += _log_traces(path, opened)
    traces += assemble_all(rows, options)
    if not traces:
        hint = f"check {option('bin_slots')} and {option('slot_ms')}"
        raise InputError(f"no cell has half a second of slots in a row; {hint}")
    if other := next((t for t in traces if t.split_known != traces[0].split_known), None):
        raise InputError(
            f"{traces[0].name} and {other.name} differ in count columns; read them separately"
        )
    # A cell that is named after its file does not need the folder that all the files are in.
    folder = f"{paths[0].parent}/" if len({path.parent for path in paths}) == 1 else ""
    return [
        replace(trace, name=trace.name.removeprefix(folder), timezone=options.timezone)
        for trace in traces
    ]


def assemble_all(rows: Iterable[Rows], options: FileOptions) -> list[Trace]:
    by_cell = defaultdict(list)
    for piece in rows:
        by_cell[piece.name].append(piece)
    left_out: Counter[str] = Counter()
    traces = [assemble(pieces, options.cumulative, left_out) for pieces in by_cell.values()]
    for reason, number in (+left_out).items():
        log.info("Left out %s %s.", counted(number, "row"), reason)
    return [trace for trace in traces if len(trace)]


def _log_traces(path: Path, updates: Iterable[Update]) -> list[Trace]:
    # Each cell's start slots, values and times.
    cells: dict[str, tuple[array[int], array[float], array[float]]]
    cells = defaultdict(lambda: (array("q"), array("f"), array("d")))
    room = MOST_VALUES
    for update in updates:
        settings = update.settings
        if (room := room - len(update.occupied)) < 0:
            raise InputError(f"{path} covers over {MOST_VALUES:,} occasions or totals; split it")
        if len(update.occupied) == settings.update_values:
            starts, values, times = cells[update.cell]
            starts.append(update.start_slot)
            values.extend(update.occupied)
            times.append(update.time_s)
    return [
        Trace(
            f"{path}[{cell}]" if len(cells) > 1 else str(path),
            settings,
            np.array(starts),
            np.array(values).astype(np.uint8 if settings.bin_slots == 1 else np.float32),
            times_s=None if math.isnan(times[0]) else np.array(times),
        )
        for cell, (starts, values, times) in cells.items()
    ]
