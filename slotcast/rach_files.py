"""The options that say how to read a user's RACH counter files."""

import sys
from argparse import ArgumentParser, Namespace, _ArgumentGroup
from pathlib import Path
from typing import TYPE_CHECKING

from slotcast.options import DEFAULT, between

if TYPE_CHECKING:
    from models.rach.data.traces import Traces

FILES = "slot counts in CSV, Parquet or npz"


def add_file_options(parser: ArgumentParser | _ArgumentGroup) -> None:
    unsaid = ", where a file does not say"
    parser.add_argument("--preambles", type=between(int, 4, 64), help="in a cell" + unsaid)
    parser.add_argument(
        "--slot-ms", type=between(float, 1, 40), default=5, help="between slots" + unsaid + DEFAULT
    )
    parser.add_argument(
        "--bin-slots",
        type=between(int, 1, 60000),
        default=1,
        help="summed in a row" + unsaid + DEFAULT,
    )


def read_files(paths: list[Path], options: Namespace) -> "Traces":
    from models.rach.data.assembly import read_traces
    from models.rach.data.counter_files import FileOptions

    settings = options.preambles, options.slot_ms, options.bin_slots
    traces = read_traces(paths, FileOptions(*settings, dict(options.column)))
    print(f"Read {traces}.", file=sys.stderr)
    return traces
