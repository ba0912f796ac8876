"""TR 38.901 7.4.1 and 7.4.2 for outdoor UEs 1.5 m high, with the default mast heights.

The formulas are stated for 10 m to 5 km; beyond that they are simply continued.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.timing_advance.units import Floats

_UE_HEIGHT_M = 1.5
_LIGHT_M_PER_NS = 0.3


@dataclass(frozen=True)
class Environment:
    name: str
    mast_m: float
    exponent: float  # without line of sight, which is most of a cell
    shadowing_db: tuple[float, float]  # with line of sight, and without
    decorrelation_m: tuple[float, float]
    los_decorrelation_m: float
    delay_spreads_ns: tuple[float, float, float]  # short, normal, long (Table 7.7.3-2)

    def breakpoint_m(self, carrier_ghz: Floats | float) -> Floats:
        if self.name == "rma":
            heights = 2 * np.pi * self.mast_m * _UE_HEIGHT_M
        else:
            heights = 4 * (self.mast_m - 1) * (_UE_HEIGHT_M - 1)
        return np.asarray(heights * carrier_ghz / _LIGHT_M_PER_NS)

    def los_probability(self, distance_m: Floats) -> Floats:
        if self.name == "rma":
            return np.exp(-np.maximum(distance_m - 10, 0) / 1000)
        near = 18 / np.maximum(distance_m, 18)
        return np.asarray(
            near + np.exp(-distance_m / (63 if self.name == "uma" else 36)) * (1 - near)
        )

    def loss_db(
        self, distance_m: Floats, carrier_ghz: Floats | float, los: NDArray[np.bool_] | bool
    ) -> Floats:
        """`distance_m` is along the ground."""
        ground_m = np.maximum(distance_m, 10)
        rise_m = self.mast_m - _UE_HEIGHT_M
        direct_m = np.hypot(ground_m, rise_m)
        log_d, log_f = np.log10(direct_m), np.log10(carrier_ghz)
        break_m = self.breakpoint_m(carrier_ghz)
        log_break = np.log10(break_m**2 + rise_m**2)
        if self.name == "uma":
            near = 28 + 22 * log_d + 20 * log_f
            far = 28 + 40 * log_d + 20 * log_f - 9 * log_break
            blocked = 13.54 + 39.08 * log_d + 20 * log_f
        elif self.name == "umi":
            near = 32.4 + 21 * log_d + 20 * log_f
            far = 32.4 + 40 * log_d + 20 * log_f - 9.5 * log_break
            blocked = 22.4 + 35.3 * log_d + 21.3 * log_f
        else:
            near = _rural_near_db(direct_m, carrier_ghz)
            far = _rural_near_db(break_m, carrier_ghz) + 40 * np.log10(direct_m / break_m)
            blocked = _rural_blocked_db(log_d, self.mast_m) + 20 * log_f
        clear = np.where(ground_m <= break_m, near, far)
        return np.asarray(np.where(los, clear, np.maximum(clear, blocked)))

    def shadowing_sigma_db(
        self, distance_m: Floats, carrier_ghz: Floats | float, los: NDArray[np.bool_]
    ) -> Floats:
        past_break = (self.name == "rma") & (distance_m > self.breakpoint_m(carrier_ghz))
        return np.where(los, np.where(past_break, 6, self.shadowing_db[0]), self.shadowing_db[1])


ENVIRONMENTS = {
    "uma": Environment("uma", 25, 3.908, (4, 6), (37, 50), 50, (93, 363, 1148)),
    "umi": Environment("umi", 10, 3.53, (4, 7.82), (10, 13), 50, (65, 129, 634)),
    "rma": Environment("rma", 35, 3.863, (4, 8), (37, 120), 60, (32, 37, 153)),
}

_BUILDING_M, _STREET_M = 5, 20


def _rural_near_db(direct_m: Floats, carrier_ghz: Floats | float) -> Floats:
    clutter = _BUILDING_M**1.72
    return np.asarray(
        20 * np.log10(40 * np.pi * direct_m * carrier_ghz / 3)
        + min(0.03 * clutter, 10) * np.log10(direct_m)
        - min(0.044 * clutter, 14.77)
        + 0.002 * np.log10(_BUILDING_M) * direct_m
    )


def _rural_blocked_db(log_distance: Floats, mast_m: float) -> Floats:
    return np.asarray(
        161.04
        - 7.1 * np.log10(_STREET_M)
        + 7.5 * np.log10(_BUILDING_M)
        - (24.37 - 3.7 * (_BUILDING_M / mast_m) ** 2) * np.log10(mast_m)
        + (43.42 - 3.1 * np.log10(mast_m)) * (log_distance - 3)
        - (3.2 * np.log10(11.75 * _UE_HEIGHT_M) ** 2 - 4.97)
    )
