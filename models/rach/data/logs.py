"""Reads a base station's log, whole or as it grows, as updates."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from models.errors import InputError, option
from models.files.compressed import open_bytes
from models.rach.data import log_settings
from models.rach.data.counting import DetectionCounter, TotalCounter, Update
from models.rach.data.detection_tables import TABLE, DetectionRows, starts_a_table
from models.rach.data.file_options import FileOptions
from models.rach.data.log_formats import (
    DETECTIONS,
    FORMATS,
    Entry,
    EntryFinder,
    LogFormat,
    clock_s,
    recognise,
)
from models.rach.data.traces import counted

if TYPE_CHECKING:
    from models.files.tables import InputTable

log = logging.getLogger(__name__)

BLOCK_BYTES = 4 * 2**20


class Lines:
    """Text in whole lines, from bytes that may stop anywhere."""

    def __init__(self) -> None:
        self._rest = b""

    def add(self, block: bytes) -> str:
        block = block.replace(b"\0", b"")  # the hole in a log that was cut under its writer
        # A CR LF that is cut in two leaves an empty line, which no reader minds.
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        whole, newline, rest = (self._rest + block).rpartition(b"\n")
        self._rest = rest[-BLOCK_BYTES:]
        text = (whole + newline).decode("utf-8-sig", errors="replace")
        return text.replace("\N{NO-BREAK SPACE}", " ")


class _Reading(NamedTuple):
    format: LogFormat
    finder: EntryFinder | DetectionRows
    spacing: log_settings.Spacing


class LogReader:
    """Recognises the format, settles what it implies, and counts."""

    def __init__(
        self, source: object, options: FileOptions, is_known: Callable[[Entry], bool] | None = None
    ) -> None:
        """`is_known` says whether a file that begins with this entry has been read before."""
        self._source, self._options, self._is_known = source, options, is_known
        self._reading: _Reading | None = None
        self._held: list[Entry] = []  # until there are enough to settle the settings
        self._counter: DetectionCounter | TotalCounter | None = None
        self._new_file, self._last_line_s = True, math.nan
        self._told: Counter[str] = Counter()
        self.first_cells: list[str] = []  # those of the entries that settled the settings
        self.landmarks: dict[str, int] = {}  # the slot of each file's first entry, by what it says

    def read(self, text: str, waited_s: float = 0) -> Iterator[Update]:
        """The updates that these whole lines complete. A live log took `waited_s` over them."""
        if self._counter:
            self._counter.wait(waited_s)
        if reading := self._reading or self._recognise(text):
            stamps = (clock_s(line) for line in reversed(text[-2000:].split("\n")[1:]))
            self._last_line_s = next((s for s in stamps if not math.isnan(s)), self._last_line_s)
            yield from self._count(reading, reading.finder.entries(text))

    def read_table(self, table: InputTable) -> Iterator[Update]:
        """All the updates of a whole table of detections."""
        rows = DetectionRows(self._options, self._preambles())
        reading, entries = self._begin(TABLE, rows), rows.entries_of(table)
        log.info("%s: %s", self._source, table.summary())
        while some := list(islice(entries, 100_000)):
            yield from self._count(reading, some)
        yield from self.finish()

    def begin_file(self) -> None:
        self._new_file = True

    def fill(self, at_least_slot: int) -> Iterator[Update]:
        """Take a live log's silence for empty occasions."""
        if self._counter:
            return self._counter.fill(at_least_slot)
        self._tell("waiting", f"Waiting for the first PRACH entries in {self._source}.")
        return iter(())

    def finish(self) -> Iterator[Update]:
        if self._reading:
            yield from self._count(self._reading, (), last=True)
        if not self._counter:
            raise InputError(
                f"{self._source} has no PRACH detections in a known format. srsRAN 4G writes them "
                "with phy_level = info, and OCUDU and srsRAN Project with phy_level or mac_level "
                "info, or with the scheduler's metrics in the log"
            )
        yield from self._counter.finish(self._last_line_s)

    def _recognise(self, text: str) -> _Reading | None:
        options = self._options
        if options.format == DETECTIONS or (not options.format and starts_a_table(text)):
            return self._begin(TABLE, DetectionRows(options, self._preambles()))
        if name := options.format or self._as_before(text) or recognise(text, self._source):
            options.refuse(FORMATS[name].title, "columns", "timezone")
            return self._begin(FORMATS[name], EntryFinder(FORMATS[name], self._preambles()))
        return None

    def _as_before(self, text: str) -> str | None:
        """A live log that began with metrics alone may hold a better format by now."""
        if not self._is_known:
            return None
        for name, log_format in FORMATS.items():
            first = next(EntryFinder(log_format, self._preambles()).entries(text), None)
            if first and self._is_known(first):
                return name
        return None

    def _begin(self, log_format: LogFormat, finder: EntryFinder | DetectionRows) -> _Reading:
        self._reading = _Reading(log_format, finder, log_settings.Spacing(log_format))
        return self._reading

    def _preambles(self) -> int:
        if self._options.preambles is None:
            hint = f"give the cell's contention preambles with {option('preambles')}"
            raise InputError(f"{self._source} does not say how many preambles there are; {hint}")
        return self._options.preambles

    def _count(
        self, reading: _Reading, entries: Iterable[Entry], last: bool = False
    ) -> Iterator[Update]:
        if not self._counter:
            self._held += entries
            self._counter = self._settle(reading.format, last) if self._held else None
            if not self._counter:
                return
            entries, self._held = self._held, []
        counter = self._counter
        for entry in entries:
            updates = list(counter.count(entry))
            if self._new_file:  # before the updates go out, whose taker looks for it
                self._new_file, self.landmarks[entry.landmark] = False, round(counter.position)
            yield from updates
            if seen_ms := reading.spacing.add(entry):
                slot_ms = counter.settings.slot_ms
                self._tell("spacing", log_settings.contradiction(self._source, slot_ms, seen_ms))
        if number := reading.finder.dedicated:
            text = f"Left out {counted(number, 'detection')} numbered {self._preambles()} or more"
            hint = f"if they contend, raise {option('preambles')}"
            self._tell("dedicated", f"{text}, which are dedicated; {hint}.", number)
        if isinstance(counter, TotalCounter) and (number := counter.repeats):
            text = f"Left out {counted(number, 'report')} that came within a period of another"
            self._tell("repeats", f"{text}, perhaps from a cell with no pci.", number)

    def _settle(self, log_format: LogFormat, last: bool) -> DetectionCounter | TotalCounter | None:
        source, held, options, period_ms = self._source, self._held, self._options, None
        if log_format.has_totals and not (
            period_ms := log_settings.report_period_ms(source, held, last)
        ):
            return None
        cell = log_settings.settings_of(log_format, held, self._preambles(), options)
        self.first_cells = list(dict.fromkeys(entry.cell for entry in held))
        implied = f", with {cell.detectable:g} detectable" * (cell.detectable > 0)
        if not period_ms:
            log.info("Reading %s as %s%s.", source, log_format.title, implied)
            return DetectionCounter(cell, held[0])
        cell, slots = log_settings.binned(source, cell, period_ms, options.bin_slots)
        log.info("Reading %s as %s%s, %g slots a total.", source, log_format.title, implied, slots)
        return TotalCounter(cell, held[0], period_ms, slots)

    def _tell(self, kind: str, text: str | None, number: int = 1) -> None:
        """Once, and again whenever its number is ten times as large: a live log has no end."""
        if text and number > 10 * self._told[kind]:
            self._told[kind] = number
            log.warning("%s", text)


def log_updates(path: Path, reader: LogReader) -> Iterator[Update]:
    lines = Lines()
    with open_bytes(path) as file:
        while block := file.read(BLOCK_BYTES):
            yield from reader.read(lines.add(block))
    yield from reader.read(lines.add(b"\n"))
    yield from reader.finish()
