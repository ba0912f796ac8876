"""Recorded or simulated slot counts, and the npz files that hold them."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError
from models.rach.streams import Streams


@dataclass(frozen=True)
class Traces:
    succeeded: NDArray[np.uint8]  # [cells, slots]
    collided: NDArray[np.uint8]  # [cells, slots]
    preambles: NDArray[np.int64]  # [cells]
    slot_ms: NDArray[np.float64]  # [cells]
    pass_percent: NDArray[np.uint8] | None = None  # [cells, slots]: the barring in force
    barring_time_s: NDArray[np.float64] | None = None  # [cells]

    @staticmethod
    def of(streams: Streams) -> "Traces":
        counts = streams.counts
        return Traces(
            counts.succeeded,
            counts.collided,
            streams.preambles,
            streams.slot_ms,
            counts.pass_percent,
            streams.barring_time_s,
        )

    def __str__(self) -> str:
        def span(values: NDArray[Any]) -> str:
            return " to ".join(f"{value:g}" for value in sorted({values.min(), values.max()}))

        cells, slots = self.succeeded.shape
        settings = f"{span(self.preambles)} preambles, {span(self.slot_ms)} ms a slot"
        return f"{cells:,} cells of {slots:,} slots, {settings}"

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez_compressed(
                file,
                succeeded=self.succeeded,
                collided=self.collided,
                preambles=self.preambles,
                slot_ms=self.slot_ms,
            )

    @staticmethod
    def load(path: Path, preambles: int, slot_ms: float) -> "Traces":
        """The two settings apply where the file has no array of that name."""
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                arrays = dict(archive)
        except (zipfile.BadZipFile, ValueError) as error:
            raise InputError(f"{path} is not an npz file of numbers: {error}") from None
        succeeded, collided = (_counts(path, arrays, name) for name in ("succeeded", "collided"))
        if succeeded.shape != collided.shape:
            raise InputError(f"{path}: succeeded is {succeeded.shape}, collided {collided.shape}")
        cells = len(succeeded)
        limits = _per_cell(path, "preambles", arrays.get("preambles", preambles), cells, 4, 64)
        over = np.argwhere(succeeded + collided > limits[:, None])
        if over.size:
            cell, slot = over[0]
            raise InputError(
                f"{path}: cell {cell}, slot {slot} uses more than its {limits[cell]:g} preambles; "
                "check --preambles"
            )
        lengths_ms = _per_cell(path, "slot_ms", arrays.get("slot_ms", slot_ms), cells, 1, 40)
        return Traces(succeeded, collided, limits.astype(np.int64), lengths_ms)


def _counts(path: Path, arrays: dict[str, NDArray[Any]], name: str) -> NDArray[np.uint8]:
    if name not in arrays:
        raise InputError(f"{path} has no array named {name}; it has {', '.join(arrays) or 'none'}")
    values = np.atleast_2d(arrays[name])
    if values.ndim != 2 or values.dtype.kind not in "iuf" or not values.size:
        raise InputError(f"{path}: {name} should be numbers, shaped [cells, slots] or [slots]")
    bad = np.argwhere(~((values >= 0) & (values <= 64) & (values == values.round())))
    if bad.size:
        cell, slot = bad[0]
        raise InputError(
            f"{path}: {name} is {values[cell, slot]} at cell {cell}, slot {slot}; "
            "counts are whole numbers from 0 to 64"
        )
    return values.astype(np.uint8)


def _per_cell(
    path: Path, name: str, given: Any, cells: int, low: int, high: int
) -> NDArray[np.float64]:
    values = np.ravel(given)
    numeric = values.dtype.kind in "iuf" and len(values) in (1, cells)
    if not (numeric and ((low <= values) & (values <= high)).all()):
        raise InputError(
            f"{path}: {name} should be one number, or one a cell, from {low} to {high}"
        )
    return np.broadcast_to(values, cells).astype(float)
