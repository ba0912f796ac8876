"""`slotcast feed`."""

import json as json_text
import math
import os
import sys
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from models.errors import InputError
from models.rach.data.traces import clock_text, counted
from models.rach.layout import MAX_HORIZON_SLOTS
from slotcast.invocation import given
from slotcast.options import OUTPUT, about, between
from slotcast.rach_files import CounterFiles

if TYPE_CHECKING:
    from models.rach.data.counting import Update


def feed(
    file: Annotated[
        Path,
        about("A log or a table, gzipped or not; - is standard input.", allow_leading_hyphen=True),
    ],
    /,
    *,
    cell_id: Annotated[
        str, about("Of the cell. Several cells each get a suffix, as in ID-pci1.", metavar="ID")
    ],
    url: Annotated[str, about("Of the service.", metavar="URL")] = "http://127.0.0.1:8000",
    follow: Annotated[
        bool, about("Keep posting as the log grows, and through silence.", show_default=False)
    ] = False,
    reset: Annotated[
        bool, about("Start the cell afresh, forgetting what it has learned.", show_default=False)
    ] = False,
    horizon_slots: Annotated[int, between(1, MAX_HORIZON_SLOTS, "How far to forecast.")] = 200,
    counters: CounterFiles = CounterFiles(),
    json: Annotated[
        bool, about("Print each answer as a line of JSON.", group=OUTPUT, show_default=False)
    ] = False,
) -> None:
    """Post a base station's log to a service, and say when the flag rises and falls.

    The key is read from SLOTCAST_API_KEY.
    """
    from loadgen.client import Target
    from loadgen.feed.feeder import Feeder
    from loadgen.feed.inputs import FollowedFile, Pipe
    from loadgen.feed.link import Link
    from loadgen.feed.run import feed_file, feed_input
    from models.rach.data.logs import LogReader
    from models.rach.data.reading import BINARY_SUFFIXES

    if follow and file.suffix.lower() in (".gz", *BINARY_SUFFIXES):
        raise InputError(f"--follow needs plain text that grows, not {file.name}")
    options, commentary = counters.options(), _Commentary(counters.timezone)
    fields = {"horizon_slots": horizon_slots} | (
        {} if json else {"resolution_slots": horizon_slots}
    )
    with ExitStack() as stack:
        target = Target(url, os.environ.get("SLOTCAST_API_KEY"))
        implied = [name for name in ("grants", "detectable") if not given(name)]
        link = stack.enter_context(closing(Link(target, follow, dispensable=implied)))
        stack.callback(commentary.sum_up)
        feeder = Feeder(link, cell_id, fields, reset, _print_answer if json else commentary.note)
        stack.callback(feeder.close)
        piped = str(file) == "-"
        reader = LogReader("the input" if piped else file, options, feeder.has_fed)
        if piped or file.is_fifo():
            pipe = sys.stdin if piped else stack.enter_context(file.open("rb"))
            feed_input(feeder, Pipe(pipe.fileno()), reader, follow)
        elif follow:
            feed_input(feeder, FollowedFile(file), reader, live=True)
        else:
            feed_file(feeder, file, reader, options)


def _print_answer(_: Update, answer: dict[str, Any]) -> None:
    print(json_text.dumps(answer, separators=(",", ":")), flush=True)


@dataclass
class _Story:
    updates: int = 0
    fed_s: float = 0
    rises: int = 0
    flagged_s: float = 0
    up_s: float | None = None  # for how long the flag has been up
    recurring: bool = False


class _Commentary:
    """A line when a cell's flag rises or falls, or when it learns of a recurring burst."""

    def __init__(self, timezone: str | None) -> None:
        self._timezone = timezone
        self._cells: dict[str, _Story] = defaultdict(_Story)

    def note(self, update: Update, answer: dict[str, Any]) -> None:
        story, congestion = self._cells[answer["cell_id"]], answer["congestion"]
        slot_s = update.settings.slot_ms / 1000
        length_s = (update.end_slot - update.start_slot) * slot_s
        story.updates += 1
        story.fed_s += length_s

        def say(text: str) -> None:
            timed = not math.isnan(update.time_s)
            time = clock_text(update.time_s + length_s, self._timezone) + "  " if timed else ""
            place = f"{answer['cell_id']} at {update.end_slot * slot_s:,.1f} s"
            print(f"{time}{place}: {text}", flush=True)

        if story.up_s is not None:
            story.up_s += length_s
            story.flagged_s += length_s
        if congestion["flag"] and story.up_s is None:
            story.rises, story.up_s = story.rises + 1, 0
            within_s = congestion["horizon_slots"] * slot_s
            likely = f"{congestion['probability']:.0%} likely within {within_s:g} s"
            say(f"FLAG UP, congestion is {likely}")
        elif not congestion["flag"] and story.up_s is not None:
            say(f"flag down, after {story.up_s:,.1f} s")
            story.up_s = None
        burst = answer.get("recurring")
        if burst and not story.recurring:
            say(
                "bursts recur every {period_s:,.0f} s; next in {starts_in_s:,.0f} s".format(**burst)
            )
        story.recurring = bool(burst)

    def sum_up(self) -> None:
        for cell_id, story in self._cells.items():
            flag = "The flag never rose"
            if story.rises:
                flag = f"The flag rose {counted(story.rises, 'time')}"
                flag += f" and was up for {story.flagged_s:,.1f} s"
                flag += "; it is still up" * (story.up_s is not None)
            fed = f"{counted(story.updates, 'update')} over {story.fed_s:,.1f} s"
            print(f"{cell_id}: posted {fed}. {flag}.")
