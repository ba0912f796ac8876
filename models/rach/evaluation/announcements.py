"""Scores `recurring` against the bursts that simulated cells then had."""

import math
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from models.rach.data.congestion import window_sums
from models.rach.simulation import clocked
from models.rach.simulation.closed_loop import ControlledCells, Decision

FIRST_SCORED_TURN = 5  # the sixth
AHEAD_S, WITHIN_S = 10, 1.5
_PARTS = 5  # of an update, to time a start by


class Announcer(Protocol):
    recurring: NDArray[np.void]  # of its last answer

    def __call__(self, cells: ControlledCells) -> Decision: ...


class Announcements:
    """Stands in for a controller, and keeps what it announced and what devices arrived."""

    def __init__(self, controller: Announcer) -> None:
        self._controller = controller
        self._recurring: list[NDArray[np.void]] = []
        self._arrived: list[NDArray[np.float32]] = []

    def __call__(self, cells: ControlledCells) -> Decision:
        decision, self._cells = self._controller(cells), cells
        self._recurring.append(self._controller.recurring)
        parts = math.gcd(cells.update_slots, _PARTS)
        arrived = cells.counts.arrived.reshape(len(cells.announced), parts, -1)
        self._arrived.append(arrived.sum(axis=2, dtype=np.float32))
        return decision

    def columns(self) -> dict[str, float]:
        """A start is when half a second's new devices first pass the cell's capacity.

        It was announced if the last answer ten seconds before it placed it within 1.5 s. A turn
        that stays under capacity has no start.
        """
        recurring, arrived = np.array(self._recurring), np.concatenate(self._arrived, axis=1)
        update_s = self._cells.update_slots * self._cells.slot_s
        part_s = update_s * len(recurring) / arrived.shape[1]
        half = int(0.25 / part_s)
        per_s = window_sums(arrived, half, half) / ((2 * half + 1) * part_s)
        errors_s, probabilities = [], []
        for row, cell in enumerate(self._cells.simulator.cells):
            over_s = (np.flatnonzero(per_s[row] > clocked.capacity_per_s(cell)) + 0.5) * part_s
            for begins_s, ends_s in clocked.turns_s(cell)[FIRST_SCORED_TURN:]:
                for start_s in over_s[(over_s > begins_s) & (over_s < ends_s)][:1]:
                    updates = int((start_s - AHEAD_S) / update_s)
                    answer = recurring[updates - 1, row]
                    error_s = updates * update_s + answer["starts_in_s"] - start_s
                    errors_s.append(abs(error_s) if answer["seen"] else math.inf)
                    probabilities.append(answer["probability"])
        columns = {"answers_announcing_percent": 100 * float(np.mean(recurring["seen"] > 0))}
        if errors_s:
            columns |= {
                "starts": len(errors_s),
                "announced_percent": 100 * float(np.mean(np.less_equal(errors_s, WITHIN_S))),
                "median_error_s": float(np.median(errors_s)),
                "mean_probability": float(np.mean(probabilities)),
            }
        return columns
