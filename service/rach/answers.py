"""A round's results as the bodies of their answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from models.rach.barring import BARRING_TIME_S
from models.rach.forecast import FLAG_PROBABILITY, Forecast
from service.rach.cell import READ, Table
from service.rach.series import Shape, render


@dataclass
class Outcome:
    """What a round worked out, by row.

    Its bodies are built only once the store has confirmed it. That is never if it must be worked
    out again, and otherwise just before they are encoded, so they are still in the CPU's cache.
    """

    model: str
    cells: Table  # as they now are
    reports: Table
    unchanged: Sequence[int]
    statuses: list[str]
    forecast: Forecast
    shapes: list[Shape]
    probabilities: NDArray[np.float64]
    advised: NDArray[np.float64]
    # Squared errors of the last forecast and of persistence, where the update can score them.
    scored: list[bool]
    errors: list[list[float]]

    @cached_property
    def bodies(self) -> list[dict[str, Any]]:
        """The route fills in `cell_id` and `durable`."""
        cells, horizons = self.cells, self.reports["horizon_slots"].tolist()
        next_slots, probabilities = cells["next_slot"].tolist(), self.probabilities.tolist()
        bodies: list[dict[str, Any]] = [
            {
                "cell_id": "",
                "next_slot": next_slot,
                "status": status,
                "replayed": False,
                "gap_slots": gap_slots,
                "overlap_slots": overlap_slots,
                "durable": True,
                "model": self.model,
                "forecast": series,
                "congestion": {
                    "flag": False,
                    "probability": probability,
                    "horizon_slots": horizon,
                    "starts_in_slots": None,
                },
            }
            for next_slot, status, gap_slots, overlap_slots, series, probability, horizon in zip(
                next_slots,
                self.statuses,
                cells["gap_slots"].tolist(),
                cells["overlap_slots"].tolist(),
                render(self.forecast, self.shapes, horizons, next_slots),
                probabilities,
                horizons,
                strict=True,
            )
        ]
        if flagged := [row for row, each in enumerate(probabilities) if each >= FLAG_PROBABILITY]:
            for row, slots in zip(flagged, self.forecast.starts_in_slots(flagged), strict=True):
                bodies[row]["congestion"].update(flag=True, starts_in_slots=slots)
        for body, factor in zip(bodies, self.advised.tolist(), strict=True):
            if factor:
                body["advice"] = {"pass_probability": factor, "time_s": BARRING_TIME_S}
        for row in self.unchanged:
            if self.reports["kind"][row] == READ:
                bodies[row]["updated_at"] = datetime.fromtimestamp(cells["updated_at"][row], UTC)
            else:
                bodies[row]["replayed"] = True
        return bodies


class Reply(Struct, gc=False):
    outcome: Outcome
    row: int

    def body(self, cell_id: str, durable: bool) -> dict[str, Any]:
        body = self.outcome.bodies[self.row]
        body["cell_id"], body["durable"] = cell_id, durable
        return body
