"""What is known when a UE asks, as one row of float32: the input of every method."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.timing_advance import movement, relation, units
from models.timing_advance.units import Floats, Ints

HISTORY = 12  # the most past TAs that any method reads
NO_AGE = -1.0
ANYWHERE_M = 1e9

# The radius and the exponent are 0 when not given. The tolerance is in steps, and the travel is
# the most metres that the UE can have gone since its held TA.
RSRP, STEP, RADIUS, EXPONENT, COUNT, TOLERANCE, TRAVEL = range(7)
# What was learned of the cell.
RELATION = slice(7, 7 + relation.RELATION_FLOATS)
MOVEMENT = slice(RELATION.stop, RELATION.stop + movement.MOVEMENT_FLOATS)
OBSERVATIONS = RELATION.start + relation.OBSERVATIONS
# Then (distance_m, rsrp_dbm, age_s) of each past TA, newest first, and zeros after the last.
PAST = slice(MOVEMENT.stop, MOVEMENT.stop + 3 * HISTORY)
ROW_FLOATS = PAST.stop


def travel_m(max_speed_mps: float, age_s: float) -> float:
    """A speed limits nothing without the held TA's age, unless it is 0."""
    if age_s == NO_AGE:
        return ANYWHERE_M if max_speed_mps else 0.0
    return min(max_speed_mps * age_s, ANYWHERE_M)


@dataclass(frozen=True, slots=True)
class Queries:
    rows: NDArray[np.float32]  # [queries, ROW_FLOATS]

    @staticmethod
    def of(
        rsrp_dbm: Floats,
        step_m: Floats | float,
        radius_m: Floats | float,
        past_m: Floats,
        past_dbm: Floats,
        age_s: Floats | None,
        count: Any = HISTORY,
    ) -> Queries:
        """The past is [queries, steps], oldest first; each query knows its last `count` steps."""
        ages = np.full(past_m.shape, NO_AGE) if age_s is None else age_s
        past = np.stack([past_m, past_dbm, ages], axis=2, dtype=np.float32)[:, ::-1][:, :HISTORY]
        rows = np.zeros((len(rsrp_dbm), ROW_FLOATS), np.float32)
        rows[:, RSRP], rows[:, STEP], rows[:, RADIUS] = rsrp_dbm, step_m, radius_m
        rows[:, TOLERANCE] = units.DEFAULT_TOLERANCE_CP * units.CP_STEPS
        rows[:, TRAVEL] = ANYWHERE_M
        rows[:, COUNT] = np.minimum(count, past.shape[1])
        past = past * (np.arange(past.shape[1]) < rows[:, COUNT, None])[..., None]
        rows[:, PAST][:, : 3 * past.shape[1]] = past.reshape(len(rows), 3 * past.shape[1])
        return Queries(rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> Queries:
        return Queries(self.rows[rows])

    def given(self, column: int | slice, values: Any) -> Queries:
        rows = self.rows.copy()
        rows[:, column] = values
        return Queries(rows)

    def limited(self, tolerance_cp: Any, max_speed_mps: Any = None) -> Queries:
        limited = self.given(TOLERANCE, tolerance_cp * units.CP_STEPS)
        if max_speed_mps is not None:
            limited.rows[:, TRAVEL] = np.vectorize(travel_m)(max_speed_mps, self.held_age_s)
            limited.rows[self.rows[:, COUNT] == 0, TRAVEL] = ANYWHERE_M
        return limited

    @property
    def tolerance_m(self) -> Floats:
        return self.rows[:, TOLERANCE] * self.rows[:, STEP]

    @property
    def cannot_be_wrong(self) -> NDArray[np.bool_]:
        """Whether the UE is too slow to have left its held TA's tolerance."""
        return np.asarray(self.rows[:, TRAVEL] + self.step_m / 2 <= self.tolerance_m)

    @property
    def step_m(self) -> Floats:
        return self.rows[:, STEP]

    @property
    def past_m(self) -> Floats:
        return self.rows[:, PAST][:, 0::3]

    @property
    def past_dbm(self) -> Floats:
        return self.rows[:, PAST][:, 1::3]

    @property
    def held_m(self) -> Floats:
        return self.rows[:, PAST.start]

    @property
    def held_index(self) -> Ints:
        return units.to_index(self.held_m, self.step_m)

    @property
    def held_age_s(self) -> Floats:
        return self.rows[:, PAST.start + 2]

    @property
    def loss_rise_db(self) -> Floats:
        """The paper's delta P: how much weaker the signal is than when the held TA was granted."""
        return self.rows[:, PAST.start + 1] - self.rows[:, RSRP]
