"""The options that say how to read a user's RACH counter files."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter

from slotcast.options import Columns, between, renamed, shared

if TYPE_CHECKING:
    from models.rach.data.traces import Traces

FILES = "slot counts in CSV, Parquet or npz"


@shared
@Parameter(group=Group("What a file does not say"))
@dataclass(frozen=True)
class CounterFiles:
    preambles: Annotated[int | None, between(4, 64, "In a cell.")] = None
    slot_ms: Annotated[float, between(1, 40, "Between slots.")] = 5
    bin_slots: Annotated[int, between(1, 60000, "Summed in a row.")] = 1
    column: Columns = ()

    def read(self, paths: Sequence[Path]) -> "Traces":
        from models.rach.data.assembly import read_traces
        from models.rach.data.counter_files import FileOptions

        options = FileOptions(self.preambles, self.slot_ms, self.bin_slots, renamed(self.column))
        traces = read_traces(list(paths), options)
        print(f"Read {traces}.", file=sys.stderr)
        return traces
