"""Reads a base station's log, whole or as it grows, as updates."""

import logging
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from models.errors import InputError, option
from models.files.compressed import open_bytes
from models.rach import layout
from models.rach.data.air_time import FEWEST_OCCASIONS, clock_step_ms, spacing_ms
from models.rach.data.counting import DetectionCounter, TotalCounter, Update
from models.rach.data.detection_tables import TABLE, DetectionRows, starts_a_table
from models.rach.data.file_options import FileOptions, refuse_slow_counters
from models.rach.data.log_formats import DETECTIONS, FORMATS, Entry, EntryFinder, clock_s, recognise
from models.rach.data.traces import CellSettings, Trace, counted

if TYPE_CHECKING:
    from models.files.tables import InputTable

log = logging.getLogger(__name__)

BLOCK_BYTES = 4 * 2**20
_USUAL_SLOT_MS = 10  # in the example configurations of srsRAN 4G and OCUDU
_LONGEST_PERIOD_MS = 160  # of a PRACH configuration in LTE and NR
_FEWEST_REPORTS = 3  # that show their period
_SAMPLED_OCCASIONS = 5 * FEWEST_OCCASIONS


class Lines:
    """Text in whole lines, from bytes that may stop anywhere."""

    def __init__(self) -> None:
        self._rest = b""

    def add(self, block: bytes) -> str:
        block = block.replace(b"\0", b"")  # the hole in a log that was cut under its writer
        whole, newline, rest = (self._rest + block).rpartition(b"\n")
        self._rest = rest[-BLOCK_BYTES:]
        text = (whole + newline).decode("utf-8-sig", errors="replace")
        return text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")


class LogReader:
    """Recognises the format, settles what it implies, and counts."""

    def __init__(self, source: object, options: FileOptions) -> None:
        self._source, self._options = source, options
        self._format = FORMATS.get(options.format or "")
        self._finder: EntryFinder | DetectionRows | None = None
        self._held: list[Entry] = []  # until there are enough to settle the settings
        self._counter: DetectionCounter | TotalCounter | None = None
        self._occasions: dict[str, list[float]] = defaultdict(list)  # a sample of their times
        self._spacing_told, self._new_file, self._last_line_s = False, True, math.nan
        self._told: Counter[str] = Counter()
        self._settings: CellSettings
        self.first_cells: list[str] = []  # those of the entries that settled the settings
        self.landmarks: dict[str, int] = {}  # the slot of each file's first entry, by what it says

    def read(self, text: str, waited_s: float = 0) -> Iterator[Update]:
        """The updates that these whole lines complete. A live log took `waited_s` over them."""
        if self._counter:
            self._counter.wait(waited_s)
        if not (self._finder or self._recognise(text)):
            return
        assert self._finder
        stamps = (clock_s(line) for line in reversed(text[-2000:].split("\n")[1:]))
        self._last_line_s = next((s for s in stamps if not math.isnan(s)), self._last_line_s)
        yield from self._count(self._finder.entries(text))

    def read_table(self, table: "InputTable") -> Iterator[Update]:
        """All the updates of a whole table of detections."""
        self._format, self._finder = TABLE, DetectionRows(self._options, self._preambles())
        entries = self._finder.entries_of(table)
        log.info("%s: %s", self._source, table.summary())
        while some := list(islice(entries, 100_000)):
            yield from self._count(some)
        yield from self.finish()

    def begin_file(self) -> None:
        self._new_file = True

    def fill(self, at_least_slot: int) -> Iterator[Update]:
        """Take a live log's silence for empty occasions."""
        if self._counter:
            return self._counter.fill(at_least_slot)
        if not self._told["waiting"]:
            self._told["waiting"] = 1
            log.info("Waiting for the first PRACH entries in %s.", self._source)
        return iter(())

    def finish(self) -> Iterator[Update]:
        yield from self._count((), last=True)
        if not self._counter:
            raise InputError(
                f"{self._source} has no PRACH detections in a known format. srsRAN 4G writes them "
                "with phy_level = info, and OCUDU and srsRAN Project with phy_level or mac_level "
                "info, or with the scheduler's metrics in the log"
            )
        yield from self._counter.finish(self._last_line_s)

    def _tell_left_out(self) -> None:
        """At first, and then whenever there are ten times as many: a live log has no end."""
        assert self._finder
        dedicated = (
            f"numbered {self._settings.preambles} or more, which are dedicated; if they contend, "
            f"raise {option('preambles')}"
        )
        repeated = "that came within a period of another, perhaps from a cell with no pci"
        repeats = self._counter.repeats if isinstance(self._counter, TotalCounter) else 0
        kinds = ("detection", self._finder.dedicated, dedicated), ("report", repeats, repeated)
        for noun, number, reason in kinds:
            if number > 10 * self._told[noun]:
                self._told[noun] = number
                log.warning("Left out %s %s.", counted(number, noun), reason)

    def _recognise(self, text: str) -> bool:
        options = self._options
        if options.format == DETECTIONS or (not options.format and starts_a_table(text)):
            self._format, self._finder = TABLE, DetectionRows(options, self._preambles())
        elif found := self._format or FORMATS.get(recognise(text, self._source) or ""):
            options.refuse(found.title, "columns", "timezone")
            self._format, self._finder = found, EntryFinder(found, self._preambles())
        return bool(self._finder)

    def _preambles(self) -> int:
        if self._options.preambles is None:
            hint = f"give the cell's contention preambles with {option('preambles')}"
            raise InputError(f"{self._source} does not say how many preambles there are; {hint}")
        return self._options.preambles

    def _count(self, entries: Iterable[Entry], last: bool = False) -> Iterator[Update]:
        if not self._counter:
            self._held += entries
            self._counter = self._settle(last) if self._held else None
            if not self._counter:
                return
            entries, self._held = self._held, []
        for entry in entries:
            yield from self._counter.count(entry)
            if self._new_file:
                self._new_file = False
                self.landmarks[repr(entry[:4])] = round(self._counter.position)
            sample = self._occasions[entry.cell]
            grew = len(sample) < _SAMPLED_OCCASIONS and _sample(sample, entry)
            if grew and len(sample) % FEWEST_OCCASIONS == 0:
                self._check_spacing(sample)
        self._tell_left_out()

    def _settle(self, last: bool) -> DetectionCounter | TotalCounter | None:
        assert self._format
        options, first = self._options, self._held[0]
        own = [entry for entry in self._held if entry.cell == first.cell]
        slot_ms, bin_slots, period_ms = options.slot_ms, 1, 0.0
        options.refuse(self._format.title, "cumulative")
        if not self._format.has_totals:
            options.refuse("single detections", "bin_slots")
        elif not (period_ms := self._period_ms(own, last)):
            return None
        if slot_ms is None:
            sample: list[float] = []
            for entry in own[: 20 * _SAMPLED_OCCASIONS]:
                _sample(sample, entry)
            slot_ms = self._spacing_ms(sample) or _USUAL_SLOT_MS
            log.warning("Taking occasions to be %g ms apart (%s).", slot_ms, option("slot_ms"))
        if period_ms and options.bin_slots:
            given_ms = options.bin_slots * slot_ms
            if abs(given_ms / period_ms - 1) > 0.1:
                log.warning(
                    "%s has a report every %g ms by its clock, but %s times %s is %g ms.",
                    *(self._source, period_ms, option("bin_slots"), option("slot_ms"), given_ms),
                )
            period_ms = given_ms
        if period_ms:
            refuse_slow_counters(self._source, period_ms / 1000)
            bin_slots = max(math.ceil(period_ms / slot_ms - 0.05), 1)
            if abs(period_ms / slot_ms - bin_slots) < 0.05 * min(
                period_ms / slot_ms, 1
            ):  # 3.333 ms stands for a third of 10
                period_ms = bin_slots * slot_ms
        limits = options.grants or math.nan, options.detectable or self._format.detectable
        self._settings = cell = CellSettings(self._preambles(), slot_ms, bin_slots, *limits)
        self.first_cells = list(dict.fromkeys(entry.cell for entry in self._held))
        implied = f", in totals of {bin_slots} occasions" if period_ms else ""
        implied += f", with {cell.detectable:g} detectable" if cell.detectable > 0 else ""
        log.info("Reading %s as %s%s.", self._source, self._format.title, implied)
        if period_ms:
            return TotalCounter(cell, first, period_ms)
        return DetectionCounter(cell, first)

    def _period_ms(self, reports: Sequence[Entry], last: bool) -> float:
        """The roundest figure near the reports' usual spacing; 0 if more are needed."""
        if math.isnan(reports[0].clock_s):
            raise InputError(f"{self._source} has totals with no times; keep each line whole")
        steps = [clock_step_ms(a.clock_s, b.clock_s) for a, b in pairwise(reports)]
        steps = [step for step in steps if step >= 5]  # nearer ones are of different cells
        if len(steps) < _FEWEST_REPORTS - 1 and not last:
            return 0
        usual = statistics.median_low(steps or [1000])
        rounded = (float(f"{usual:.{digits}g}") for digits in (1, 2))
        return next(figure for figure in rounded if abs(figure / usual - 1) <= 0.051)

    def _spacing_ms(self, occasions: Sequence[float]) -> float | None:
        assert self._format
        longest_ms = layout.MAX_SLOT_MS if self._format is TABLE else _LONGEST_PERIOD_MS
        shown = not self._format.has_totals
        return spacing_ms(occasions, self._format.jitter_ms, longest_ms) if shown else None

    def _check_spacing(self, occasions: Sequence[float]) -> None:
        seen_ms, slot_ms = self._spacing_ms(occasions), self._settings.slot_ms
        if seen_ms and not 0.8 < seen_ms / slot_ms < 1.25 and not self._spacing_told:
            self._spacing_told = True
            log.warning(
                "%s contradicts %s %g: its detections show occasions %g ms apart, so the load "
                "reads %.2g times what it is. Give %s %g%s.",
                *(self._source, option("slot_ms"), slot_ms, seen_ms, slot_ms / seen_ms),
                *(option("slot_ms"), seen_ms),
                ", unless several occasions share a slot of the radio" * (seen_ms > slot_ms),
            )


def _sample(occasions: list[float], entry: Entry) -> bool:
    """Adds the entry's time if it is a new occasion's."""
    time_ms = entry.clock_s * 1000 if math.isnan(entry.air_ms) else entry.air_ms
    if new := occasions[-1:] != [time_ms]:
        occasions.append(time_ms)
    return new


def log_updates(path: Path, reader: LogReader) -> Iterator[Update]:
    lines = Lines()
    with open_bytes(path) as file:
        while block := file.read(BLOCK_BYTES):
            yield from reader.read(lines.add(block))
    yield from reader.read(lines.add(b"\n"))
    yield from reader.finish()


def traces_of_updates(path: Path, updates: Iterable[Update]) -> list[Trace]:
    cells: dict[str, tuple[list[int], list[float], list[float]]] = defaultdict(lambda: ([], [], []))
    for update in updates:
        settings = update.settings
        if len(update.occupied) == settings.update_values:
            starts, values, times = cells[update.cell]
            starts.append(update.start_slot)
            values += update.occupied
            times.append(update.time_s)
    return [
        Trace(
            f"{path}[{cell}]" if len(cells) > 1 else str(path),
            settings,
            np.array(starts),
            np.array(values, np.uint8 if settings.bin_slots == 1 else np.float32),
            times_s=None if math.isnan(times[0]) else np.array(times),
        )
        for cell, (starts, values, times) in cells.items()
    ]
