"""The options that say how to read a user's RACH counters and base stations' logs."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter

from models.rach.data.file_options import SETTING_LIMITS, FileOptions
from models.rach.data.log_formats import DETECTIONS, FORMATS
from slotcast.options import Columns, about, between, one_of, renamed, shared

if TYPE_CHECKING:
    from models.rach.data.traces import Trace

FILES = "slot counts in CSV, Parquet, xlsx or npz, or base stations' logs"


def _setting(name: str, text: str) -> Parameter:
    return between(*SETTING_LIMITS[name], text)


@shared
@Parameter(group=Group("What a file does not say"))
@dataclass(frozen=True)
class CounterFiles:
    preambles: Annotated[int | None, _setting("preambles", "Contention preambles in a cell.")] = (
        None
    )
    slot_ms: Annotated[
        float | None,
        _setting(
            "slot_ms", "Between occasions. Otherwise 5 for counts, and what a log shows or 10."
        ),
    ] = None
    # No upper limit here: the reader explains why long bins are of no use.
    bin_slots: Annotated[int | None, between(1, text="Occasions summed in a row.")] = None
    grants: Annotated[float | None, _setting("grants", "Most preambles answered at once.")] = None
    detectable: Annotated[
        float | None, _setting("detectable", "Equally strong preambles that the receiver can see.")
    ] = None
    cumulative: Annotated[
        bool | None, about("The counts are running totals.", negative="--no-cumulative")
    ] = None
    format: Annotated[
        str | None,
        one_of([*FORMATS, DETECTIONS], "Of a log; otherwise recognised.", metavar="NAME"),
    ] = None
    column: Columns = ()
    timezone: Annotated[
        str | None,
        about("Of a table's times that name none, such as Europe/Paris.", metavar="ZONE"),
    ] = None

    def options(self) -> FileOptions:
        given = asdict(self)
        return FileOptions(columns=renamed(given.pop("column")), **given)

    def read(self, paths: Sequence[Path]) -> list[Trace]:
        from models.rach.data.reading import read_traces
        from models.rach.data.traces import describe

        traces = read_traces(paths, self.options())
        print(f"Read {describe(traces)}.", file=sys.stderr)
        return traces
