"""UEs of one cell with equally many steps each, and the npz files that hold them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from models.errors import InputError
from models.files.npz import read_arrays
from models.timing_advance import units
from models.timing_advance.observations import KEPT_PER_UE, Sample
from models.timing_advance.queries import Queries
from models.timing_advance.units import Floats, Ints

UNTIMED_GAP_S = 3600  # long enough to be anywhere in the cell


@dataclass(frozen=True)
class Tracks:
    ta_index: Ints  # [UEs, steps], oldest first
    rsrp_dbm: Floats  # [UEs, steps]
    distance_m: Floats  # [UEs, steps], or [UEs, 1] for the last step alone
    time_s: Floats | None  # [UEs, steps]
    radius_m: float  # 0 if not known
    scs_khz: int

    def queries(self, history: int) -> Queries:
        """Each UE's question at its last step, knowing at most `history` earlier TAs."""
        past = slice(max(self.ta_index.shape[1] - 1 - history, 0), -1)
        step = units.step_m(self.scs_khz)
        distance_m = units.to_metres(self.ta_index[:, past], step)
        age_s = None if self.time_s is None else self.time_s[:, -1:] - self.time_s[:, past]
        return Queries.of(
            self.rsrp_dbm[:, -1], step, self.radius_m, distance_m, self.rsrp_dbm[:, past], age_s
        )

    def samples(self, ue: int) -> list[Sample]:
        """Its latest. Steps with no time are taken to be far apart."""
        steps = self.ta_index.shape[1]
        time_s = np.arange(steps) * UNTIMED_GAP_S if self.time_s is None else self.time_s[ue]
        columns = time_s, self.ta_index[ue], np.full(steps, self.scs_khz), self.rsrp_dbm[ue]
        return list(
            map(Sample, *(column[-KEPT_PER_UE:].tolist() for column in columns), strict=True)
        )

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            "ta": self.ta_index.astype(np.int16),
            "rsrp_dbm": self.rsrp_dbm,
            "distance_m": self.distance_m[:, -1],
            "cell_radius_m": self.radius_m,
            "scs_khz": self.scs_khz,
        }
        if self.time_s is not None:
            arrays["time_s"] = self.time_s
        with path.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @staticmethod
    def load(path: Path) -> Tracks:
        arrays = read_arrays(path)

        def checked(name: str, shape: tuple[int, ...], low: float, high: float) -> Floats:
            values = arrays.get(name)
            if values is None or values.shape != shape or values.dtype.kind not in "iuf":
                raise InputError(f"{path} needs an array {name} shaped {shape}")
            if not ((low <= values) & (values <= high)).all():
                raise InputError(f"{path}: {name} should be from {low} to {high}")
            return values.astype(float)

        shape = np.shape(arrays.get("ta", 0))
        if len(shape) != 2 or shape[0] < 1 or shape[1] < 2:
            raise InputError(f"{path} needs an array ta shaped [UEs, steps], with 2 steps or more")
        scs_khz = float(checked("scs_khz", (), 15, 120))
        if scs_khz not in units.SPACINGS_KHZ:
            raise InputError(f"{path}: scs_khz should be one of {units.SPACINGS_KHZ}")
        return Tracks(
            checked("ta", shape, 0, units.MAX_TA_INDEX).astype(np.int64),
            checked("rsrp_dbm", shape, units.MIN_RSRP_DBM, 0),
            checked("distance_m", shape[:1], 0, 1e6)[:, None],
            checked("time_s", shape, 0, 1e11) if "time_s" in arrays else None,
            float(checked("cell_radius_m", (), 0, 1e6)),
            int(scs_khz),
        )
