"""Reads a table with a row for each detection as a log's entries."""

import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from models.errors import InputError, option
from models.rach.data.air_time import WRAP_MS
from models.rach.data.file_options import FileOptions
from models.rach.data.log_formats import DAY_S, Entry, LogFormat
from models.rach.data.table_columns import OTHER_HEADERS, SEEN, read_rach_table

if TYPE_CHECKING:
    from models.files.tables import InputTable

TABLE = LogFormat("a table of detections", "", "", jitter_ms=3, longest_period_ms=WRAP_MS)
_HEADERS = "|".join(("preamble", *OTHER_HEADERS["preamble"]))
_HEADER_LINE = re.compile(rf'(.*[,;\t])? *"?({_HEADERS})"? *([,;\t].*)?\r?\n', re.IGNORECASE)


def starts_a_table(text: str) -> bool:
    return bool(_HEADER_LINE.match(text[:2000]))


def holds_detections(table: InputTable) -> bool:
    return "preamble" in table and not any(name in table for name in SEEN)


class DetectionRows:
    """A row's time is `tti`, or `frame` and `subframe`, or else `slot` or `time`."""

    def __init__(self, options: FileOptions, preambles: int) -> None:
        self._options, self._preambles = options, preambles
        self._header = ""
        self.dedicated = 0

    def entries(self, text: str) -> Iterator[Entry]:
        """Of the next lines of a table that is still being written."""
        self._header = self._header or text[: text.find("\n") + 1]
        if not (rows := text.replace(self._header, "")).strip():
            return iter(())
        with TemporaryDirectory() as folder:
            path = Path(folder, "the newest rows")
            path.write_text(self._header + rows, encoding="utf-8")
            return self.entries_of(read_rach_table(path, self._options))

    def entries_of(self, table: InputTable) -> Iterator[Entry]:
        on_air = (
            ["tti"] if "tti" in table else ["frame", "subframe" if "subframe" in table else "slot"]
        )
        on_air = on_air if all(name in table for name in on_air) else []
        placing = on_air or [name for name in ("slot", "time") if name in table][:1]
        if not placing:
            hint = f"name one with {option('column')} time=HEADER"
            raise InputError(f"{table.path} has no time, slot or tti column; {hint}")
        for name in placing:
            table.leave_out(np.isnan(table[name]), f"no {name}")
        unknown = np.full(len(table), np.nan)
        clock_s, air_ms = table.columns.get("time", unknown), unknown
        if placing == ["slot"]:
            if self._options.slot_ms is None:
                raise InputError(f"{table.path} counts slots; give their {option('slot_ms')}")
            clock_s = table["slot"] * self._options.slot_ms / 1000
        elif on_air:
            within = table[on_air[-1]]
            if len(on_air) == 2:
                a_frame = 10 * 2 ** np.ceil(np.log2(max(within.max(initial=0) + 1, 10) / 10))
                within = 10 * (table["frame"] + within / a_frame)
            air_ms = within % WRAP_MS
            if within.max(initial=0) >= WRAP_MS:  # a count that does not wrap is a clock itself
                clock_s = within / 1000
        elif clock_s.max(initial=0) < DAY_S:
            clock_s = clock_s + DAY_S * (np.diff(clock_s, prepend=0) < -DAY_S / 2).cumsum()

        contends = ~(table.columns.get("preamble", unknown) >= self._preambles)
        self.dedicated += int((~contends).sum())
        cells = table.columns.get("cell_id", np.full(len(table), "", object))
        order = np.arange(len(table)) if np.isnan(clock_s).any() else clock_s.argsort(kind="stable")
        columns = (values[order].tolist() for values in (cells, clock_s, air_ms, contends * 1))
        return map(Entry, *columns, strict=True)
