"""What each base station writes about random access, as data, and how to find it in a log."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from models.errors import InputError

DAY_S = 86_400
_USUAL_LINES = re.compile(r".*(?:\n- .*)*")  # a debug entry goes on in lines that begin with a dash


@dataclass(frozen=True)
class LogFormat:
    """`entry` may capture `cell`, a time on the air (`tti`, or `frame` and `slot`), and a `total`.

    An entry with no `total` holds one detection for each match of `preamble`.
    """

    title: str
    mark: str  # in the first line of every entry; it is searched for first, which is fast
    entry: str
    preamble: str = r"preamble=(\d+)"
    lines: str = _USUAL_LINES.pattern  # from an entry's start to its end
    cell_label: str = "pci"
    detectable: float = math.nan
    jitter_ms: float = 0  # how late after its occasion an entry may be stamped
    longest_period_ms: float = 160  # after which its occasions repeat: the most in LTE and NR

    @property
    def has_totals(self) -> bool:
        return "<total>" in self.entry


_SRSENB_DETECTABLE = 14  # its detector wants a peak of 60 times the mean, out of a possible 839
_SRSENB_RACH = r"(?<!order )\bRACH: +tti=(?P<tti>\d+)(?:, cc=\d+)?(?:, pci=(?P<cell>\d+))?"
_FRAME_SLOT = r"\[ *(?P<frame>\d+)\.(?P<slot>\d+)\] "

# A log may hold the same detections in several of these. The first that is found is the best.
FORMATS = {
    "srsran-4g": LogFormat(
        "srsRAN 4G's PHY log",
        "PRACH: ",
        r"\[ *(?P<tti>\d+)\] PRACH: (?:cc=(?P<cell>\d+), )?\d+/\d+, ",
        # An occasion's lines, "0/3" to "2/3", are one entry: a storm reads three times as fast.
        lines=r".*?(\[ *\d+\] PRACH: (?:cc=\d+, )?)(?!0/1,)\d.*(?:\n.*?\1[1-9].*)*|.*",
        cell_label="cc",
        detectable=_SRSENB_DETECTABLE,
        jitter_ms=3,  # the bracket is the radio's TTI when the detector finishes
    ),
    "srsran-4g-mac": LogFormat(
        "srsRAN 4G's MAC log", "RACH:  ", r"\[MAC.*?" + _SRSENB_RACH, detectable=_SRSENB_DETECTABLE
    ),
    "srsran-4g-console": LogFormat(
        "srsRAN 4G's console",
        "RACH:  ",
        r"^(?!.*\[MAC).*?" + _SRSENB_RACH,
        detectable=_SRSENB_DETECTABLE,
    ),
    "ocudu-phy": LogFormat(
        "OCUDU's or srsRAN Project's PHY log",
        "detected_preambles=",
        _FRAME_SLOT + "PRACH: ",
        r"idx=(\d+)",
    ),
    "ocudu-scheduler": LogFormat(
        "OCUDU's or srsRAN Project's scheduler log",
        "Processed slot events",
        _FRAME_SLOT
        + r"Processed slot events(?: pci=(?P<cell>\d+))?:(?=(?s:.*?)(?:prach\(|PRACH: ))",
        r"(?:prach\(|- PRACH: slot=).*?preamble=(\d+)",  # at the info level, and at debug
        jitter_ms=3,
    ),
    "ocudu-metrics": LogFormat(
        "OCUDU's or srsRAN Project's metrics log",
        "nof_prach_preambles=",
        r"(?:Scheduler cell pci=(?P<cell>\d+) metrics|Cell Scheduler Metrics):"
        r".* nof_prach_preambles=(?P<total>\d+)",
    ),
    "amarisoft": LogFormat(
        "Amarisoft's log",
        "PRACH: sequence_index=",
        r"\[PHY\] UL +- +(?P<cell>\w+) +- +(?P<frame>\d+)\.(?P<slot>\d+) PRACH: ",
        r"sequence_index=(\d+)",
        cell_label="cell",
    ),
}

DETECTIONS = "detections"  # the format of a table with a row for each

_OPENAIRINTERFACE_MARKS = ("[RAPROC]", "Initiating RA procedure with preamble", "[NR_MAC] ")
# What a base station writes once, as it starts.
_START_MARKS = ("] Built in ", "# Started", "==== eNodeB started")
_STAMP = re.compile(r"(?:(\d{4}-\d\d-\d\d)[T ])?(\d\d):(\d\d):(\d\d(?:\.\d+)?)")
_SAMPLED_ENTRIES = 2000
_STAMP_WITHIN = 80  # characters of a line's start, where a log collector may put its own prefix
_ANY_LOG_LINE = re.compile(r"\d\d:\d\d:\d\d\.\d+ +\[[\w -]+\]|^-+ +Software Radio Systems", re.M)


class Entry(NamedTuple):
    """What a log says of one occasion, or of one reporting period. NaN is "not said"."""

    cell: str  # such as "pci1"; "" if the log names none
    clock_s: float  # Unix seconds, or since midnight if the log has no date
    air_ms: float  # within the 1,024 frames after which the radio's count wraps
    preambles: int
    restarted: bool = False  # the base station, since the entry before

    @property
    def landmark(self) -> str:
        """Tells the file that it begins from other files."""
        return repr(self[:4])


class EntryFinder:
    """Takes a log's text piece by piece, in whole lines."""

    def __init__(self, log_format: LogFormat, preambles: int) -> None:
        self._format, self._preambles = log_format, preambles
        self._entry, self._preamble = re.compile(log_format.entry), re.compile(log_format.preamble)
        self._lines = re.compile(log_format.lines)
        self._slots_a_frame = 10  # no log states the numerology, so it is the least that fits
        self._restarted = False
        self.dedicated = 0  # detections left out: preambles past the contention ones are assigned

    def entries(self, text: str) -> Iterator[Entry]:
        starts = sorted((at for mark in _START_MARKS for at in _places(text, mark)), reverse=True)
        # The first entry may be a landmark, which must not depend on how much of it has come.
        end, extent = 0, _USUAL_LINES
        while (at := text.find(self._format.mark, end)) >= 0:
            lines = extent.match(text, text.rfind("\n", 0, at) + 1)
            assert lines
            end = lines.end()
            while starts and starts[-1] < at:
                starts.pop()
                self._restarted = True
            if entry := self._read(lines[0]):
                self._restarted, extent = False, self._lines
                yield entry
        self._restarted |= bool(starts)

    def _read(self, text: str) -> Entry | None:
        if not (match := self._entry.search(text)):
            return None
        fields = match.groupdict()
        air_ms = math.nan
        if "total" in fields:
            count = int(fields["total"])
        else:
            indices = self._preamble.findall(text, match.end())
            count = sum(map(self._preambles.__gt__, map(int, indices)))
            self.dedicated += len(indices) - count
            air_ms = int(fields["tti"]) if "tti" in fields else self._air_ms(fields)
        cell = self._format.cell_label + number if (number := fields.get("cell")) else ""
        return Entry(cell, clock_s(text), air_ms, count, self._restarted)

    def _air_ms(self, fields: dict[str, str]) -> float:
        slot = int(fields["slot"])
        while slot >= self._slots_a_frame:
            self._slots_a_frame *= 2
        return 10 * (int(fields["frame"]) + slot / self._slots_a_frame)


def _places(text: str, mark: str) -> Iterator[int]:
    at = -1
    while (at := text.find(mark, at + 1)) >= 0:
        yield at


@lru_cache(maxsize=4)
def _midnight_s(day: str) -> float:
    try:
        return (date.fromisoformat(day) - date(1970, 1, 1)).total_seconds()
    except ValueError:
        return math.nan


def clock_s(line: str) -> float:
    """The time at the start of a line, as it is written; NaN if there is none."""
    if not (stamp := _STAMP.search(line, 0, _STAMP_WITHIN)):
        return math.nan
    day, hours, minutes, seconds = stamp.groups()
    return (_midnight_s(day) if day else 0) + int(hours) * 3600 + int(minutes) * 60 + float(seconds)


def recognise(text: str, source: object) -> str | None:
    """The format in this part of a log that tells the most cells apart, if it has any."""
    found = {name: EntryFinder(each, 0).entries(text) for name, each in FORMATS.items()}
    cells = {name: len({e.cell for e in islice(found[name], _SAMPLED_ENTRIES)}) for name in found}
    if any(cells.values()):
        return max(cells, key=lambda name: cells[name])
    if any(mark in text for mark in _OPENAIRINTERFACE_MARKS):
        raise InputError(
            f"{source} is an OpenAirInterface log, which cannot be used: it reports only the "
            "strongest preamble of each occasion, so it cannot show congestion"
        )
    return None


def looks_like_a_log(text: str) -> bool:
    return bool(_ANY_LOG_LINE.search(text))
