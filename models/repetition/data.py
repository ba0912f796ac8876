"""Channels with their reports, and the npz files that hold them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError
from models.files.npz import read_arrays
from models.repetition.grants import MAX_ABS_SINR_DB, MAX_SUBCARRIERS
from models.repetition.link import Floats, prbs


@dataclass(frozen=True)
class Channels:
    sinr_db: Floats  # [channels, subcarriers]: what the block meets
    reported_db: Floats  # [channels, values]: what a selection is made from

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, sinr_db=self.sinr_db, reported_db=self.reported_db)

    @staticmethod
    def load(path: Path) -> Channels:
        names = "sinr_db", "reported_db"
        arrays = read_arrays(path, required=names)
        true, reported = (_sinr(path, name, arrays[name]) for name in names)
        if len(true) != len(reported) or prbs(true.shape[1]) != prbs(reported.shape[1]):
            raise InputError(
                f"{path}: sinr_db is {true.shape} and reported_db {reported.shape}; "
                "they should cover the same channels and PRBs"
            )
        return Channels(true, reported)


def _sinr(path: Path, name: str, values: NDArray[Any]) -> Floats:
    shaped = values.ndim == 2 and values.size and values.shape[1] <= MAX_SUBCARRIERS
    if not shaped or values.dtype.kind not in "iuf":
        raise InputError(
            f"{path}: {name} should be numbers, shaped [channels, 1 to {MAX_SUBCARRIERS}]"
        )
    sinr_db = values.astype(float)
    bad = np.argwhere(~(np.abs(sinr_db) <= MAX_ABS_SINR_DB))
    if bad.size:
        channel, subcarrier = bad[0]
        raise InputError(
            f"{path}: {name} is {sinr_db[channel, subcarrier]} at channel {channel}, subcarrier "
            f"{subcarrier}; SINR is in dB, from -{MAX_ABS_SINR_DB} to {MAX_ABS_SINR_DB}"
        )
    return sinr_db
