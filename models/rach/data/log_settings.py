"""Settles a cell's settings from its log's first entries, and says where the two disagree."""

import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from models.errors import InputError, option
from models.rach.data.air_time import clock_step_ms, spacing_ms
from models.rach.data.file_options import FileOptions, refuse_slow_counters
from models.rach.data.log_formats import Entry, LogFormat
from models.rach.data.traces import CellSettings

log = logging.getLogger(__name__)

_USUAL_SLOT_MS = 10  # in the example configurations of srsRAN 4G and OCUDU
_FEWEST_REPORTS = 3  # that show their period
_FEWEST_OCCASIONS = 40  # that show their spacing
_SAMPLED_OCCASIONS = 5 * _FEWEST_OCCASIONS


class Spacing:
    """Samples the times of each cell's first occasions, to see how far apart they are."""

    def __init__(self, log_format: LogFormat) -> None:
        self._format = log_format
        self._samples: dict[str, list[float]] = defaultdict(list)

    def add(self, entry: Entry) -> float | None:
        """The spacing in ms, each time that enough new occasions have shown it."""
        sample, log_format = self._samples[entry.cell], self._format
        if len(sample) == _SAMPLED_OCCASIONS or log_format.has_totals:
            return None
        time_ms = entry.clock_s * 1000 if math.isnan(entry.air_ms) else entry.air_ms
        if sample[-1:] == [time_ms]:
            return None
        sample.append(time_ms)
        if len(sample) % _FEWEST_OCCASIONS:
            return None
        return spacing_ms(sample, log_format.jitter_ms, log_format.longest_period_ms)


def contradiction(source: object, slot_ms: float, seen_ms: float) -> str | None:
    if 0.8 < seen_ms / slot_ms < 1.25:
        return None
    unless = ", unless several occasions share a slot of the radio" * (seen_ms > slot_ms)
    return (
        f"{source} contradicts {option('slot_ms')} {slot_ms:g}: its detections show occasions "
        f"{seen_ms:g} ms apart, so the load reads {slot_ms / seen_ms:.2g} times what it is. "
        f"Give {option('slot_ms')} {seen_ms:g}{unless}."
    )


def settings_of(
    log_format: LogFormat, entries: Sequence[Entry], preambles: int, options: FileOptions
) -> CellSettings:
    """What the options say, and otherwise what the log shows or its format implies."""
    options.refuse(log_format.title, "cumulative", *["bin_slots"] * (not log_format.has_totals))
    if (slot_ms := options.slot_ms) is None:
        *_, slot_ms = _USUAL_SLOT_MS, *filter(None, map(Spacing(log_format).add, entries))
        log.warning("Taking occasions to be %g ms apart (%s).", slot_ms, option("slot_ms"))
    detectable = options.detectable or log_format.detectable
    return CellSettings(preambles, slot_ms, 1, options.grants or math.nan, detectable)


def report_period_ms(source: object, reports: Sequence[Entry], last: bool) -> float | None:
    """The roundest figure near the reports' usual spacing; None if more of them are needed."""
    if math.isnan(reports[0].clock_s):
        raise InputError(f"{source} has totals with no times; keep each line whole")
    times = [report.clock_s for report in reports if report.cell == reports[0].cell]
    steps = [clock_step_ms(*pair) for pair in pairwise(times)]
    steps = [step for step in steps if step >= 5]  # nearer ones are of different cells
    if len(steps) < _FEWEST_REPORTS - 1 and not last:
        return None
    usual = statistics.median_low(steps or [1000])
    rounded = (float(f"{usual:.{digits}g}") for digits in (1, 2))
    return next(figure for figure in rounded if abs(figure / usual - 1) <= 0.051)


def binned(
    source: object, cell: CellSettings, period_ms: float, bin_slots: int | None
) -> tuple[CellSettings, float]:
    """The cell with bins that hold a report, and the occasions in one, which need not be whole."""
    slots = bin_slots or period_ms / cell.slot_ms
    if abs(slots * cell.slot_ms / period_ms - 1) > 0.1:
        given = f"{option('bin_slots')} times {option('slot_ms')} is {slots * cell.slot_ms:g} ms"
        log.warning("%s has a report every %g ms by its clock, but %s.", source, period_ms, given)
    if abs(round(slots) / slots - 1) < 0.002:  # as when 3.333 ms stands for a third of 10
        slots = round(slots)
    refuse_slow_counters(source, slots * cell.slot_ms / 1000)
    return replace(cell, bin_slots=math.ceil(slots)), slots
