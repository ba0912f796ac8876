"""A controller of simulated cells that takes its advice from a running service."""

from typing import Any

import httpx
import numpy as np

from models.errors import InputError
from models.rach.layout import MAX_HORIZON_SLOTS
from models.rach.simulation.closed_loop import ControlledCells, Decision
from models.rach.timetable import RECURRING

_RESOLUTION_SLOTS = 100


class AdvisedOverHttp:
    """Posts `occupied` alone, all cells in one request. `answers` are the last ones."""

    def __init__(self, service: httpx.Client, cell_ids: list[str]) -> None:
        self._service, self._cell_ids = service, cell_ids

    def __call__(self, cells: ControlledCells) -> Decision:
        updates = [self._update(cells, row) for row in range(len(self._cell_ids))]
        response = self._service.post("/slots", json={"updates": updates}).raise_for_status()
        self.answers: list[dict[str, Any]] = response.json()["results"]
        self.recurring = np.zeros(len(updates), RECURRING)
        for row, answer in enumerate(self.answers):
            if "error" in answer:
                raise InputError(f"{answer['cell_id']}: {answer['error']['message']}")
            for name, value in (answer["recurring"] or {}).items():
                self.recurring[name][row] = value
        advice = [answer.get("advice") or {} for answer in self.answers]
        return Decision(*(np.array([a.get(n) for a in advice], float) for n in Decision._fields))

    def _update(self, cells: ControlledCells, row: int) -> dict[str, Any]:
        simulator, bin_slots = cells.simulator, cells.station.bin_slots
        limits = {"grants": simulator.grants[row], "detectable": simulator.detectable[row]}
        levers = {
            lever: {name: np.take(value, row, mode="clip").item() for name, value in told.items()}
            for lever, told in cells.levers().items()
        }
        return {
            "cell_id": self._cell_ids[row],
            "start_slot": simulator.now - cells.update_slots,
            "reset": simulator.now == cells.update_slots,
            "preambles": int(simulator.preambles[row]),
            "slot_ms": float(simulator.slot_ms[row]),
            "bin_slots": bin_slots,
            "occupied": cells.occupied[row].reshape(-1, bin_slots).sum(axis=1).tolist(),
            "horizon_slots": MAX_HORIZON_SLOTS,
            "resolution_slots": _RESOLUTION_SLOTS,
            **{name: float(limit) for name, limit in limits.items() if not np.isnan(limit)},
            **levers,
        }
