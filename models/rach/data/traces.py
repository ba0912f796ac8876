"""Cells' slot counts, recorded or simulated, in the form that a controller reports them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.rach.layout import MAX_BRIDGED_GAP_SLOTS
from models.rach.simulation.runs import UPDATE_SLOTS, Streams

NO_UPDATE = -1


def update_slots(bin_slots: int) -> int:
    """The slots in an update: the fewest whole bins that make 100 or more."""
    return -(-UPDATE_SLOTS // bin_slots) * bin_slots


@dataclass(frozen=True)
class Traces:
    """Counts are [cells, slots], a bin's sum spread evenly over its slots. A cell's updates lie
    end to end; `start_slots` says where each was in the recording, and so where the gaps are."""

    succeeded: NDArray[Any]  # occupied, if not `split_known`
    collided: NDArray[Any]  # zero, if not `split_known`
    preambles: NDArray[np.int64]  # [cells]
    slot_ms: NDArray[np.float64]  # [cells]
    split_known: bool = True
    bin_slots: int = 1
    recorded_starts: NDArray[np.int64] | None = None
    names: tuple[str, ...] = ()
    pass_percent: NDArray[np.uint8] | None = None  # [cells, slots]: the barring, if it is told
    barring_time_s: NDArray[np.float64] | None = None  # [cells]

    @staticmethod
    def of(streams: Streams, barring_told: bool = False) -> "Traces":
        counts = streams.counts
        traces = Traces(counts.succeeded, counts.collided, streams.preambles, streams.slot_ms)
        told = replace(
            traces, pass_percent=counts.pass_percent, barring_time_s=streams.barring_time_s
        )
        return told if barring_told else traces

    @property
    def update_slots(self) -> int:
        return update_slots(self.bin_slots)

    @property
    def start_slots(self) -> NDArray[np.int64]:
        """[cells, updates]; NO_UPDATE past the end of a cell that is shorter than the others."""
        if self.recorded_starts is not None:
            return self.recorded_starts
        cells, slots = self.succeeded.shape
        return np.tile(np.arange(slots // self.update_slots) * self.update_slots, (cells, 1))

    def gaps(self) -> NDArray[np.int64]:
        """The slots missing before each update, [cells, updates]; past a cell's end, very many."""
        starts = self.start_slots
        gaps = np.diff(starts, prepend=starts[:, :1] - self.update_slots) - self.update_slots
        return np.where(starts == NO_UPDATE, 2**40, gaps)

    def restarts(self) -> NDArray[np.bool_]:
        """The updates at which the service would start a cell afresh, [cells, updates]."""
        return self.gaps() > MAX_BRIDGED_GAP_SLOTS

    def coarsened(self, split_known: bool, bin_slots: int) -> "Traces":
        """The same per-slot traces, as poorer counters would report them."""
        cells, slots = self.succeeded.shape
        counts = np.stack([self.succeeded, self.collided])[..., : slots - slots % bin_slots]
        means = counts.reshape(2, cells, -1, bin_slots).mean(axis=-1, dtype=np.float32)
        first, second = means.repeat(bin_slots, axis=-1)
        if not split_known:
            first, second = first + second, np.zeros_like(second)
        return Traces(first, second, self.preambles, self.slot_ms, split_known, bin_slots)

    def name(self, cell: int) -> str:
        return self.names[cell] if self.names else str(cell)

    def __str__(self) -> str:
        def span(values: NDArray[Any]) -> str:
            return " to ".join(f"{value:g}" for value in sorted({values.min(), values.max()}))

        present = self.start_slots != NO_UPDATE
        return (
            f"{len(present):,} cells, {present.sum() * self.update_slots:,} slots, "
            f"{np.count_nonzero(self.gaps()[present]):,} gaps; {span(self.preambles)} preambles, "
            f"{span(self.slot_ms)} ms a slot, bins of {self.bin_slots}"
            f"{'' if self.split_known else ', occupied only'}"
        )

    def save(self, path: Path) -> None:
        """Per-slot traces without gaps, as npz."""
        with path.open("wb") as file:
            np.savez_compressed(
                file,
                succeeded=self.succeeded,
                collided=self.collided,
                preambles=self.preambles,
                slot_ms=self.slot_ms,
            )
