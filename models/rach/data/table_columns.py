"""The columns that a table of counts or of detections may have, and their other headers."""

from pathlib import Path
from typing import TYPE_CHECKING

from models.rach.data.file_options import SETTING_LIMITS, FileOptions
from models.rach.data.traces import LEVERS, TRUTH

if TYPE_CHECKING:
    from models.files.tables import InputTable

SEEN = ("succeeded", "collided", "occupied")
NUMBERS = (*SEEN, *TRUTH, *LEVERS, *SETTING_LIMITS)
OTHER_HEADERS = {
    "slot": ("start_slot", "slot_index", "occasion"),
    "time": ("time_s", "result_time"),
    "cell_id": ("cell", "pci", "cell_name", "object_name"),
    "occupied": ("detected", "nof_prach_preambles", "nof_rach", "pmRaAttCbra"),
    "preamble": ("preamble_id", "preamble_index", "preamble_idx", "rapid", "sequence_index"),
    "frame": ("sfn",),
}
_OF_DETECTIONS = ("preamble", "tti", "frame", "subframe")


def read_rach_table(path: Path, options: FileOptions) -> InputTable:
    from models.files.tables import Column, read_table  # slow to import

    wanted = [
        Column("time", "time", OTHER_HEADERS["time"], required=False, relative=True),
        Column("cell_id", "text", OTHER_HEADERS["cell_id"], required=False),
        *(
            Column(name, "number", OTHER_HEADERS.get(name, ()), required=False)
            for name in ("slot", *NUMBERS, *_OF_DETECTIONS)
        ),
    ]
    return read_table(path, wanted, options.columns, options.timezone)
