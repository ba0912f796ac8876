"""A cell's slot counts, recorded or simulated, in the updates that a controller would send."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from models.rach import layout

TRUTH = ("attempts", "granted", "dropped")
COUNTS = ("occupied", "collided", *TRUTH)
LEVERS = ("pass_probability", "barring_time_s", "backoff_ms")
_EARLIEST_DATE_S = 1e8  # an earlier time counts from midnight, or from the start of a run


@dataclass(frozen=True)
class CellSettings:
    """As in an update. NaN means "not told"."""

    preambles: int
    slot_ms: float = 5
    bin_slots: int = 1
    grants: float = math.nan
    detectable: float = math.nan

    @cached_property
    def update_values(self) -> int:
        """The fewest whole bins that make a step."""
        return -(-int(layout.step_slots(self.slot_ms)) // self.bin_slots)

    @property
    def update_slots(self) -> int:
        return self.update_values * self.bin_slots

    @property
    def update_s(self) -> float:
        return self.update_slots * self.slot_ms / 1000


@dataclass(frozen=True)
class Trace:
    """One cell's whole updates, end to end. Counts are [values], each a sum over a bin."""

    name: str
    settings: CellSettings
    start_slots: NDArray[np.int64]  # [updates]: where each lay in the recording
    occupied: NDArray[Any]
    collided: NDArray[Any] | None = None
    # What became of the devices, where a file or the simulator knows. No model sees these.
    attempts: NDArray[Any] | None = None
    granted: NDArray[Any] | None = None
    dropped: NDArray[Any] | None = None
    levers: NDArray[Any] | None = None  # [updates, LEVERS] in force; NaN where not told
    times_s: NDArray[np.float64] | None = None  # [updates]: Unix time, or since the file's origin
    timezone: str | None = None  # in which the file gave its times

    @staticmethod
    def unbroken(
        name: str,
        settings: CellSettings,
        occupied: NDArray[Any],
        collided: NDArray[Any] | None = None,
        **others: Any,
    ) -> Trace:
        """From slot 0, with no gaps. Values that do not fill a last update are left out."""
        starts = np.arange(len(occupied) // settings.update_values) * settings.update_slots
        return Trace(name, settings, starts, occupied, collided, **others)[:]

    def __len__(self) -> int:
        return len(self.start_slots)

    def __getitem__(self, updates: slice) -> Trace:
        first, end, _ = updates.indices(len(self))
        each = self.settings.update_values
        spans = dict.fromkeys(COUNTS, slice(first * each, end * each))
        spans |= dict.fromkeys(("start_slots", "levers", "times_s"), slice(first, end))
        held = {name: getattr(self, name) for name in spans}
        return replace(self, **{k: v[spans[k]] for k, v in held.items() if v is not None})

    @property
    def split_known(self) -> bool:
        return self.collided is not None

    def by_update(self, values: NDArray[Any]) -> NDArray[Any]:
        """From [values] to [updates, values in an update]."""
        return values.reshape(len(self), self.settings.update_values)

    def gaps(self) -> NDArray[np.int64]:
        """The slots missing before each update."""
        slots = self.settings.update_slots
        return np.diff(self.start_slots, prepend=self.start_slots[:1] - slots) - slots

    def locate(self, slot: int) -> tuple[int, str]:
        """The file's own slot and time, for a slot counted along the updates."""
        update, into = divmod(slot, self.settings.update_slots)
        recorded = int(self.start_slots[update]) + into
        if self.times_s is None:
            return recorded, f"{recorded * self.settings.slot_ms / 1000:,.1f} s"
        seconds = self.times_s[update] + into * self.settings.slot_ms / 1000
        return recorded, clock_text(seconds, self.timezone)

    def conditions(self) -> NDArray[np.float64]:
        """What the predictor is told: [CONDITIONS], or one such row an update if levers are."""
        cell = self.settings
        levers = () if self.levers is None else self.levers.T
        limits = cell.grants, cell.detectable
        return layout.conditions(
            cell.preambles, cell.slot_ms, self.split_known, cell.bin_slots, *limits, *levers
        )

    def coarsened(self, split_known: bool, bin_slots: int) -> Trace:
        """An unbroken trace of single slots, as poorer counters would report it."""
        whole = len(self.occupied) // bin_slots * bin_slots
        sums = {
            name: values[:whole].reshape(-1, bin_slots).sum(axis=1, dtype=np.float32)
            for name in COUNTS
            if (values := getattr(self, name)) is not None and (split_known or name != "collided")
        }
        return Trace.unbroken(self.name, replace(self.settings, bin_slots=bin_slots), **sums)


def clock_text(seconds: float, timezone: str | None = None) -> str:
    """To a tenth of a second, and with its date if it has one."""
    dated = seconds > _EARLIEST_DATE_S
    time = datetime.fromtimestamp(round(seconds, 1), ZoneInfo((dated and timezone) or "UTC"))
    return time.strftime("%Y-%m-%d %H:%M:%S.%f" if dated else "%H:%M:%S.%f")[:-5]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe(traces: Sequence[Trace]) -> str:
    def span(values: Iterable[float]) -> str:
        ordered = sorted(values)
        return " to ".join(dict.fromkeys(f"{value:g}" for value in (ordered[0], ordered[-1])))

    cells = [trace.settings for trace in traces]
    slots = sum(len(trace) * trace.settings.update_slots for trace in traces)
    gaps = sum(int(np.count_nonzero(trace.gaps())) for trace in traces)
    return (
        f"{counted(len(traces), 'cell')}, {slots:,} slots, {counted(gaps, 'gap')}; "
        f"{span(cell.preambles for cell in cells)} preambles, "
        f"{span(cell.slot_ms for cell in cells)} ms a slot, "
        f"bins of {span(cell.bin_slots for cell in cells)}"
        f"{'' if traces[0].split_known else ', occupied only'}"
    )
