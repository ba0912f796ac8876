"""One occasion of many cells: which preambles the receiver sees, and which it answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.rach.layout import MAX_PREAMBLES
from models.rach.simulation.traffic import Group

_LOG_PER_DB = math.log(10) / 10


@dataclass(frozen=True)
class Cell:
    """A cell's devices, RACH settings and receiver."""

    groups: tuple[Group, ...]
    preambles: int = 54
    slot_ms: float = 5
    max_transmissions: int = 10
    backoff_ms: int = 20
    response_ms: float = 5  # from a preamble until the device knows that it failed
    grants_per_slot: float = math.inf
    answers_collisions: bool = False  # as a real cell must, which wastes those grants
    weak_first_tries: bool = False  # TR 37.868: try i is answered with probability 1 - e^-i
    # A receiver sees a preamble whose power exceeds the occasion's total over `detectable`.
    detectable: float = math.inf
    power_spread_db: float = 3
    loss_db: float = 3  # at most, where a preamble falls between the detector's samples
    ramp_db: float = 6  # added at each retry
    headroom_db: float = 6  # the most that ramping adds


class Contention:
    def __init__(self, cells: Sequence[Cell], rng: np.random.Generator) -> None:
        def column(name: str) -> NDArray[np.float64]:
            return np.array([getattr(cell, name) for cell in cells], float)

        self._rng, self._cells = rng, len(cells)
        self._preambles, self._detectable = column("preambles"), column("detectable")
        self._grants = np.minimum(column("grants_per_slot"), MAX_PREAMBLES)
        self._wasteful = column("answers_collisions").astype(bool)
        self._weak = column("weak_first_tries").astype(bool)
        self._spread_db, self._ramp_db = column("power_spread_db"), column("ramp_db")
        self._headroom_db, self._loss_db = column("headroom_db"), column("loss_db")
        self._blind = bool(np.isfinite(self._detectable).any())
        self._limited = bool(self._weak.any() or (self._grants < self._preambles).any())

    def resolve(
        self, slot: int, cell: NDArray[np.intp], sent: NDArray[np.int32]
    ) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """For each attempt, given its cell and its number among its device's tries: how many
        share its preamble (0 if the receiver missed that), and whether it gets through."""
        chosen = (self._rng.random(len(cell)) * self._preambles[cell]).astype(np.intp)
        preamble = cell * MAX_PREAMBLES + chosen
        senders = np.bincount(preamble)[preamble]
        if self._blind:
            senders *= self._seen(cell, preamble, sent)
        alone = senders == 1
        if not self._limited:
            return senders, alone
        alone &= ~self._weak[cell] | (self._rng.random(len(cell)) >= np.exp(-sent))
        waiting = alone | (self._wasteful[cell] & (senders > 1))
        # Preambles were picked at random, so answering the lowest ones is fair.
        queue = np.zeros((self._cells, MAX_PREAMBLES), np.uint8)
        queue.ravel()[preamble[waiting]] = 1
        rank = queue.cumsum(axis=1, dtype=np.uint8).ravel()[preamble]
        grants = np.floor(self._grants * (slot + 1)) - np.floor(self._grants * slot)
        return senders, alone & (rank <= grants[cell])

    def _seen(
        self, cell: NDArray[np.intp], preamble: NDArray[np.intp], sent: NDArray[np.int32]
    ) -> NDArray[np.bool_]:
        ramped_db = np.minimum((sent - 1) * self._ramp_db[cell], self._headroom_db[cell])
        power_db = ramped_db + self._rng.standard_normal(len(cell)) * self._spread_db[cell]
        power = np.exp(power_db * _LOG_PER_DB)
        kept = np.empty(self._cells * MAX_PREAMBLES)
        kept[preamble] = np.exp(self._rng.random(len(cell)) * self._loss_db[cell] * -_LOG_PER_DB)
        peak = np.bincount(preamble, power)[preamble] * kept[preamble]
        return np.asarray(peak * self._detectable[cell] > np.bincount(cell, power)[cell])
