"""Where UEs are at their successive transmissions. Positions are complex metres from the mast."""

import numpy as np
from numpy.typing import NDArray

from models.timing_advance.units import Floats, Ints

# The paper's four trajectories, independent positions, and a heading that drifts.
PATTERNS = ("manhattan", "counterclockwise", "clockwise", "radial", "scattered", "wandering")
MANHATTAN, COUNTERCLOCKWISE, CLOCKWISE, RADIAL, SCATTERED, WANDERING = range(len(PATTERNS))
SPEEDS_KMH = {"walking": (5, 10), "residential": (20, 65), "motorway": (70, 120), "mixed": (0, 120)}

_NEAREST_M = 10
_CORNER_PROBABILITY = 0.3


def scatter(
    radius_m: Floats, crowding: Floats, count: int, rng: np.random.Generator
) -> NDArray[np.complex128]:
    """[UEs, count]. Crowding 1 is uniform in distance, as in the paper; 2 is uniform in area."""
    shape = len(radius_m), count
    share = rng.random(shape) ** (1 / crowding[:, None])
    distance_m = _NEAREST_M + share * (radius_m[:, None] - _NEAREST_M)
    return np.asarray(distance_m * _unit(rng.uniform(0, 2 * np.pi, shape)))


def travel(
    pattern: Ints,
    radius_m: Floats,
    crowding: Floats,
    hops_m: Floats,
    wobble_rad: Floats,
    rng: np.random.Generator,
) -> NDArray[np.complex128]:
    """Positions [UEs, hops + 1], from `hops_m` [UEs, hops]; the rest are [UEs].

    Each hop leaves its course by a normal angle of `wobble_rad`: the paper's random shifts.
    A wandering UE keeps the new course. At the cell's edge a UE turns back.
    """
    ues, hops = hops_m.shape
    places = scatter(radius_m, crowding, hops + 1, rng)
    moving = np.flatnonzero(pattern != SCATTERED)
    pattern, radius_m, ues = pattern[moving], radius_m[moving], len(moving)
    here = places[moving, 0]
    course = _unit(rng.uniform(0, 2 * np.pi, ues))
    course = np.where(pattern == RADIAL, here / abs(here) * rng.choice([-1, 1], ues), course)
    circling = (pattern == COUNTERCLOCKWISE).astype(int) - (pattern == CLOCKWISE)
    at_edge = np.where(pattern == WANDERING, rng.choice(4, ues, p=[0.3, 0.4, 0.2, 0.1]), 0)
    aim_rad = rng.uniform(-0.3, 0.7, ues).clip(0)
    for hop in range(hops):
        hop_m, shift = hops_m[moving, hop], _unit(rng.normal(0, wobble_rad[moving]))
        corner = (pattern == MANHATTAN) & (rng.random(ues) < _CORNER_PROBABILITY)
        course = np.where(corner, course * rng.choice([-1j, 1j], ues), course)
        half_arc = np.arcsin(np.minimum(hop_m / (2 * abs(here)), 1))
        chord = here / abs(here) * _unit(circling * (np.pi / 2 + half_arc))
        course = np.where(circling != 0, chord, course)
        there = here + hop_m * course * shift
        course = np.where(pattern == WANDERING, course * shift, course)

        out = np.flatnonzero(abs(there) > radius_m)
        outward, edge_m = there[out] / abs(there[out]), radius_m[out]
        inward = -here[out] / abs(here[out]) * _unit(rng.normal(0, aim_rad[out]))
        # It turns round, heads roughly for the mast, glances off the edge, or stops on it.
        turns = [-course[out], inward, -course[out].conj() * outward**2, -course[out]]
        course[out] = np.choose(at_edge[out], turns)
        back = here[out] + hop_m[out] * course[out]
        ends = [back, back, outward * (2 * edge_m - abs(there[out])), outward * edge_m]
        there[out] = np.choose(at_edge[out], ends)
        # A hop about as long as the cell may end anywhere in it.
        lost = (abs(there) > radius_m * 1.000001) | (hop_m > 2 * radius_m)
        here = places[moving, hop + 1] = np.where(lost, places[moving, hop + 1], there)
    return places


def _unit(angle_rad: Floats) -> NDArray[np.complex128]:
    angle = angle_rad.astype(np.float32)  # several times faster than a complex exponential
    return np.asarray(np.cos(angle) + 1j * np.sin(angle), np.complex128)
