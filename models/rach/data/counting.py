"""Turns a log's entries into each cell's updates, with zeros for the occasions that it omits."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from models.rach.data.air_time import AirClock, clock_step_ms
from models.rach.data.log_formats import Entry
from models.rach.data.traces import CellSettings

LONGEST_SILENCE_S = 3600  # a longer one is a gap, not zeros
_GRACE_S = 0.5  # for which a live log's next entry is awaited, before silence counts as zeros


class Update(NamedTuple):
    cell: str
    settings: CellSettings
    start_slot: int
    occupied: list[float]  # a sum over each bin
    time_s: float  # of its start, by the log's clock; NaN if it has none
    collided: list[float] | None = None

    @property
    def end_slot(self) -> int:
        return self.start_slot + len(self.occupied) * self.settings.bin_slots


class _Pending:
    """A cell's counts from `start_slot` on, which no update has taken yet."""

    def __init__(self, cell: str, start_slot: int, settings: CellSettings) -> None:
        self.cell, self.start_slot, self.settings = cell, start_slot, settings
        self._values: list[float] = []

    def add(self, slot: int, count: float) -> None:
        index = (slot - self.start_slot) // self.settings.bin_slots
        self._values += [0] * (index + 1 - len(self._values))
        self._values[index] += count

    def take(self, end_slot: float, whole: bool, zero_s: float) -> Iterator[Update]:
        """The updates before `end_slot`, and unless `whole`, the last one's beginning too.

        `zero_s` is the log's time at slot 0.
        """
        cell = self.settings
        most = cell.preambles * cell.bin_slots
        while (known := int(end_slot - self.start_slot) // cell.bin_slots) >= (
            cell.update_values if whole else 1
        ):
            size = min(known, cell.update_values)
            values = self._values[:size]
            del self._values[:size]
            values += [0] * (size - len(values))
            if max(values) > most:  # occasions that share a slot of the radio are logged as one
                values = _levelled(values, most)
            time_s = zero_s + self.start_slot * cell.slot_ms / 1000
            yield Update(self.cell, cell, self.start_slot, values, time_s)
            self.start_slot += size * cell.bin_slots


def _levelled(values: list[float], most: int) -> list[float]:
    """With what passes `most` moved to the next values."""
    excess, levelled = 0.0, []
    for value in values:
        levelled.append(min(value + excess, most))
        excess += value - levelled[-1]
    return levelled


class DetectionCounter:
    """For a log of detections. Slot 0 begins the 1,024 frames in which the first one lies."""

    def __init__(self, settings: CellSettings, first: Entry) -> None:
        self.settings, self._clock, self._last = settings, AirClock(first), first
        since_ms = first.air_ms if first.air_ms >= 0 else first.clock_s * 1000
        dated = since_ms > 1e11
        self.position = 0.0 if dated else (since_ms + 1e-6) // settings.slot_ms  # of the last entry
        self._cells: dict[str, _Pending] = {}
        self._placed: dict[
            str, tuple[int, int]
        ] = {}  # each cell's last occasion, and where it went
        self._closed = self._update_start(self.position)  # all updates before it have been made
        self._live = self.position  # where a live base station is by now
        self._filled = 0.0  # how far silence has been taken for zeros

    def count(self, entry: Entry) -> Iterator[Update]:
        slot_ms, last = self.settings.slot_ms, self._last
        silent_ms = max(self._filled - self.position, 0) * slot_ms
        step_ms, restarted = self._clock.step_ms(entry, silent_ms)
        position = self.position + step_ms / slot_ms
        if self._cells and (restarted or step_ms > LONGEST_SILENCE_S * 1000):
            yield from self.finish()
            position = max(round(position), self._closed)
            self._closed = max(self._closed, self._update_start(position))
            for pending in self._cells.values():
                pending.start_slot = self._closed
        elif position < self._filled and clock_step_ms(last.clock_s, entry.clock_s) >= silent_ms:
            position += math.ceil(self._filled - position)  # not late: the radio had paused
        self.position, self._last = position, entry
        self._live = position if position >= self._filled else self._live

        occasion = math.floor(position + 0.5)
        if occasion >= self._closed + self.settings.update_slots:
            yield from self._close(occasion)
        if not (counts := self._cells.get(entry.cell)):
            counts = self._cells[entry.cell] = _Pending(entry.cell, self._closed, self.settings)
        # A buffered log is late, and its occasions have gone as zeros. They take the next ones.
        before, slot = self._placed.get(entry.cell, (-1, -1))
        slot = max(occasion, self._closed, slot + (occasion > before))
        self._placed[entry.cell] = max(occasion, before), slot
        counts.add(slot, entry.preambles)

    def wait(self, seconds: float) -> None:
        self._live += seconds * 1000 / self.settings.slot_ms

    def fill(self, at_least_slot: int) -> Iterator[Update]:
        """Take a live log's silence until now for empty occasions."""
        self._live = max(self._live, at_least_slot)
        reached = self._live - _GRACE_S * 1000 / self.settings.slot_ms
        if reached > self.position:
            yield from self._close(reached)
            self._filled = self._closed

    def finish(self, last_line_s: float = math.nan) -> Iterator[Update]:
        """The rest: up to the last entry, or to a line of the log that is well after it."""
        ends = [self.position + 1, *(slot + 1 for _, slot in self._placed.values())]
        quiet_s = clock_step_ms(self._last.clock_s, last_line_s) / 1000
        if self.settings.update_s < quiet_s < LONGEST_SILENCE_S:
            ends.append(self.position + quiet_s * 1000 / self.settings.slot_ms)
        yield from self._close(max(ends))
        for pending in self._cells.values():
            yield from pending.take(max(ends), False, self._zero_s())
        self._closed = max(pending.start_slot for pending in self._cells.values())

    def _close(self, end_slot: float) -> Iterator[Update]:
        while (end := self._closed + self.settings.update_slots) <= end_slot:
            self._closed = end
            for pending in self._cells.values():
                yield from pending.take(end, True, self._zero_s())

    def _update_start(self, slot: float) -> int:
        return int(slot // self.settings.update_slots) * self.settings.update_slots

    def _zero_s(self) -> float:
        return self._last.clock_s - self.position * self.settings.slot_ms / 1000


class TotalCounter:
    """For a log of one total a period. An idle cell still reports, so silence is a gap."""

    def __init__(
        self, settings: CellSettings, first: Entry, period_ms: float, slots: float
    ) -> None:
        """A period lasts `period_ms` by the log's clock, and holds `slots` occasions."""
        self.settings, self._period_ms, self._period_slots = settings, period_ms, slots
        self._cells: dict[str, tuple[_Pending, float, float]] = {}  # last report's start and time
        self.position, self._clock_s = 0.0, first.clock_s  # the same of the last of any cell
        self.repeats = 0

    def count(self, entry: Entry) -> Iterator[Update]:
        pending, start, clock_s = self._cells.get(entry.cell, (None, self.position, self._clock_s))
        periods = clock_step_ms(clock_s, entry.clock_s) / self._period_ms
        if pending and abs(periods) < 0.25:
            self.repeats += 1
            return
        periods = max(round(periods), 1 if pending else 0)
        start += periods * self._period_slots
        end, size = start + self._period_slots, self.settings.bin_slots
        zero_s = entry.clock_s - end * self.settings.slot_ms / 1000
        if pending and periods > 1:
            yield from pending.take(start - (periods - 1) * self._period_slots, False, zero_s)
        if not pending or periods > 1:
            pending = _Pending(entry.cell, int(start), self.settings)
        self._cells[entry.cell] = pending, start, entry.clock_s
        self.position, self._clock_s = start, entry.clock_s

        # A period that is not a whole number of occasions is shared between two bins.
        first = int(start) - (int(start) - pending.start_slot) % size
        share = min((first + size - start) / self._period_slots, 1) if size > 1 else 1
        pending.add(first, round(entry.preambles * share, 3))
        if share < 1:
            pending.add(first + size, round(entry.preambles * (1 - share), 3))
        yield from pending.take(end + 1e-6, True, zero_s)

    def wait(self, seconds: float) -> None:
        pass

    def fill(self, at_least_slot: int) -> Iterator[Update]:
        return iter(())

    def finish(self, last_line_s: float = math.nan) -> Iterator[Update]:
        for pending, start, clock_s in self._cells.values():
            end = start + self._period_slots
            yield from pending.take(end, False, clock_s - end * self.settings.slot_ms / 1000)
