"""A round's results as the bodies of their answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

from msgspec import Struct

from models.rach.barring import BARRING_TIME_S
from models.rach.forecast import FLAG_PROBABILITY, Forecast
from service.errors import ApiError
from service.rach.cell import Table
from service.rach.ordering import Plan
from service.rach.series import Shape, render

Body = dict[str, Any]


class Results(NamedTuple):
    """What the model gave, by row."""

    forecast: Forecast
    horizons: list[int]
    probabilities: list[float]
    advised: list[float]  # 0 where no advice was asked for
    # Where the update is `scored`: the squared errors of the last forecast and of persistence.
    scored: list[bool]
    model_errors: list[float]
    persistence_errors: list[float]


@dataclass
class Outcome:
    """What a round came to, by row.

    Its bodies are built once the store has confirmed it: never if it must be worked out again,
    and otherwise just before they are encoded, so that they are still in the CPU's cache.
    """

    model: str
    cells: Table  # as they now are
    statuses: list[str]
    shapes: list[Shape]
    plan: Plan
    results: Results

    @cached_property
    def bodies(self) -> list[Body]:
        """`to_bodies` fills in `cell_id` and `durable`."""
        cells, (forecast, horizons, probabilities, advised, *_) = self.cells, self.results
        next_slots = cells["next_slot"].tolist()
        bodies: list[Body] = [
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
                render(forecast, self.shapes, horizons, next_slots),
                probabilities,
                horizons,
                strict=True,
            )
        ]
        if flagged := [row for row, each in enumerate(probabilities) if each >= FLAG_PROBABILITY]:
            for row, slots in zip(flagged, forecast.starts_in_slots(flagged), strict=True):
                bodies[row]["congestion"].update(flag=True, starts_in_slots=slots)
        for row in compress(range(len(bodies)), advised):
            bodies[row]["advice"] = {"pass_probability": advised[row], "time_s": BARRING_TIME_S}
        for row in self.plan.read:
            bodies[row]["updated_at"] = datetime.fromtimestamp(cells["updated_at"][row], UTC)
        for row in self.plan.retried:
            bodies[row]["replayed"] = True
        return bodies


class Reply(Struct, gc=False):
    outcome: Outcome
    row: int


def to_bodies(cell_ids: list[str], results: Sequence[tuple[Reply | ApiError, bool]]) -> list[Body]:
    """From the engine's results: a reply or a refusal, and whether it is durable."""
    bodies = []
    for cell_id, (reply, durable) in zip(cell_ids, results, strict=True):
        if isinstance(reply, Reply):
            body = reply.outcome.bodies[reply.row]
            body["cell_id"], body["durable"] = cell_id, durable
        else:
            body = {"cell_id": cell_id, "error": reply.body}
        bodies.append(body)
    return bodies
