"""Feeds a whole file, or a log as it comes."""

import hashlib
import heapq
import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from loadgen.feed.feeder import Feeder
from loadgen.feed.inputs import Input
from models.rach.data.counting import Update
from models.rach.data.file_options import FileOptions
from models.rach.data.logs import BLOCK_BYTES, Lines, LogReader
from models.rach.data.reading import assemble_all, open_file
from models.rach.data.traces import Trace


def feed_file(feeder: Feeder, path: Path, reader: LogReader, options: FileOptions) -> None:
    if isinstance(opened := open_file(path, reader, options), list):
        counts = _Counts(assemble_all(opened, options), path)
        feeder.post(counts, counts.updates())
    else:
        feeder.post(reader, opened)


def feed_input(feeder: Feeder, source: Input, reader: LogReader, live: bool) -> None:
    """If it is `live`, its silence is posted as empty occasions."""
    lines, looked_s = Lines(), time.monotonic()
    with closing(source):
        while piece := source.read():
            waited_s, looked_s = time.monotonic() - looked_s, time.monotonic()
            if piece.new_file:
                feeder.post(reader, reader.read(lines.add(b"\n")))
                reader.begin_file()
            caught_up = live and len(piece.block) < BLOCK_BYTES and not piece.new_file
            feeder.post(reader, reader.read(lines.add(piece.block), waited_s * caught_up))
            if caught_up:
                # After a restart, the cell is as far into this silence as it was before.
                feeder.post(reader, reader.fill(0 if piece.block else feeder.known_until))
    feeder.post(reader, reader.read(lines.add(b"\n")))
    feeder.post(reader, reader.finish())


class _Counts:
    """A file of counts, as an `Origin`."""

    def __init__(self, traces: Sequence[Trace], path: Path) -> None:
        self._traces = traces
        self.first_cells = [_cell(trace.name, path) for trace in traces]
        beginnings = b"".join(trace.occupied[:1000].tobytes() for trace in traces)
        times = [trace.locate(0) for trace in traces]
        self.landmarks = {hashlib.sha256(beginnings + repr(times).encode()).hexdigest(): 0}

    def updates(self) -> Iterator[Update]:
        """In turn, so that a request holds many cells."""
        cells = map(_updates, self.first_cells, self._traces, strict=True)
        return heapq.merge(*cells, key=lambda update: update.start_slot * update.settings.slot_ms)


def _cell(name: str, path: Path) -> str:
    """A cell with no id of its own is named after its file, as `path` or `path[number]`."""
    unnamed = re.fullmatch(re.escape(str(path)) + r"(?:\[(\d+)\])?", name)
    return unnamed[1] or "" if unnamed else name


def _updates(cell: str, trace: Trace) -> Iterator[Update]:
    occupied = trace.by_update(trace.occupied)
    collided = None if trace.collided is None else trace.by_update(trace.collided)
    for index, start_slot in enumerate(trace.start_slots.tolist()):
        time_s = math.nan if trace.times_s is None else trace.times_s[index]
        split = None if collided is None else collided[index].tolist()
        yield Update(cell, trace.settings, start_slot, occupied[index].tolist(), time_s, split)
