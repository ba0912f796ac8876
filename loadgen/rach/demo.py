"""A few simulated cells, and a commentary on one whose meters all report on the clock."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import httpx
import numpy as np

from loadgen.rach.remote import AdvisedOverHttp
from models.rach.data.congestion import THROUGH_SHARE, window_sums
from models.rach.simulation import clocked
from models.rach.simulation.closed_loop import ControlledCells, Station
from models.rach.simulation.scenarios import NAMED
from models.rach.simulation.simulator import Cell

CELL_ID = "meters"
_OTHERS = {"harbour": "reference", "old-town": "reference", "farms": "quiet"}
_FIRST_S, _PERIOD_S, _BURST_S, _DELAY_S = 11, 60, 12, 5
_TOLD_AGAIN = 5  # the turn from which the story goes on in real time
_BAR_WIDTH = 20
_HEADER = f"   time  {'preambles in use':{_BAR_WIDTH + 7}}  risk  pass"


def story(service: httpx.Client, seconds: float) -> Iterator[str]:
    """The commentary's lines, for `seconds` of real time and a short fast-forward."""
    plain = Cell(())
    starts_s = np.arange(_FIRST_S, seconds + (_TOLD_AGAIN + 1) * _PERIOD_S, _PERIOD_S)
    turns = [clocked.burst(plain, 1.6, _BURST_S, start_s) for start_s in starts_s]
    meters = replace(plain, groups=(clocked.steady(plain, 0.2), *turns))
    others = [NAMED[name] for name in _OTHERS.values()]
    cells = ControlledCells([meters, *others], 1, Station(_DELAY_S))
    controller = AdvisedOverHttp(service, [CELL_ID, *_OTHERS])
    commentary = _Commentary(cells)
    update_s = cells.update_slots * cells.slot_s
    skipped_s = _FIRST_S + _BURST_S, starts_s[_TOLD_AGAIN] - 15

    yield (
        f"\nCell '{CELL_ID}', simulated: {turns[0].devices:,} meters report every {_PERIOD_S} s, "
        f"and a change of barring takes {_DELAY_S} s to act.\n"
        "Risk is of congestion within 2 s. Pass is the share of devices that barring lets in.\n"
    )
    yield _HEADER
    due = time.monotonic()
    while seconds > 0:
        if cells.now_s == skipped_s[0]:
            yield "\nFast-forward, while the service learns the cell's timetable:"
        elif cells.now_s == skipped_s[1]:
            yield f"\nIn real time again.\n\n{_HEADER}"
        told = cells.now_s >= _FIRST_S - 1 and not skipped_s[0] <= cells.now_s < skipped_s[1]
        cells.step()
        cells.obey(controller(cells))
        line = commentary.line(controller.answers[0])
        if told:
            due, seconds = max(due + update_s, time.monotonic()), seconds - update_s
            time.sleep(max(due - time.monotonic(), 0))
            yield line
        turn, into_s = divmod(cells.now_s - _FIRST_S, _PERIOD_S)
        if into_s == _BURST_S + 12:
            outcome = cells.outcome(cells.now_s - into_s, np.arange(len(others) + 1) == 0)
            yield (
                f"  Burst {turn + 1:.0f}: {outcome['dropped_percent']:.1f}% of devices dropped, "
                f"mean delay {outcome['mean_delay_s']:.1f} s"
            )


class _Commentary:
    """The service never sees the simulator's truth; this does."""

    def __init__(self, cells: ControlledCells) -> None:
        self._cells = cells
        self._flagged_s: float | None = None
        self._was_congested = False

    def line(self, answer: dict[str, Any]) -> str:
        cells, congestion, recurring = self._cells, answer["congestion"], answer["recurring"]
        tried, through = (
            window_sums(each[0], 25, 25) for each in (cells.counts.attempts, cells.counts.granted)
        )
        failing = through < THROUGH_SHARE * tried
        note = ""
        if failing.any():
            note = "congested"
            if not self._was_congested and self._flagged_s is not None:
                began_s = cells.now_s - (len(failing) - failing.argmax()) * cells.slot_s
                note += f": flagged {began_s - self._flagged_s:.1f} s before it began"
        elif congestion["flag"]:
            note = f"FLAG: expected in {congestion['starts_in_slots'] * cells.slot_s:.1f} s"
        elif recurring and recurring["starts_in_s"]:
            note = f"burst announced in {recurring['starts_in_s']:.0f} s"
        elif recurring:
            note = "the burst is here"
        self._was_congested = bool(failing.any())
        self._flagged_s = (self._flagged_s or cells.now_s) if congestion["flag"] else None

        share = cells.occupied_share()[0]
        bar = "#" * round(share * _BAR_WIDTH)
        return (
            f"{cells.now_s - _FIRST_S + 1:6.1f}s  [{bar:{_BAR_WIDTH}}] {share:4.0%}  "
            f"{congestion['probability']:4.0%}  {cells.in_force[0]:4.0%}  {note}"
        ).rstrip()
