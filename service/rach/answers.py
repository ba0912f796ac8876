"""A round's results as the bodies of their answers."""

from collections.abc import Sequence
from datetime import UTC, datetime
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
    scores: list[list[Any]]  # the last three fields of Reply, a column each


class Reply(Struct, gc=False):
    body: Body  # `to_bodies` fills in `cell_id` and `durable`
    cell: bytes | None  # as it now is
    # If this update scores the forecast before it: that one's squared error, and persistence's.
    scored: bool
    model_error: float
    persistence_error: float


def make_bodies(
    model: str, cells: Table, statuses: list[str], shapes: list[Shape], plan: Plan, results: Results
) -> list[Body]:
    """`cells` are as they now are."""
    forecast, horizons, probabilities, advised, _ = results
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
            "model": model,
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
            statuses,
            cells["gap_slots"].tolist(),
            cells["overlap_slots"].tolist(),
            render(forecast, shapes, horizons, next_slots),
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
    for row in plan.read:
        bodies[row]["updated_at"] = datetime.fromtimestamp(cells["updated_at"][row], UTC)
    for row in plan.retried:
        bodies[row]["replayed"] = True
    return bodies


def refusal_body(cell_id: str | None, error: ApiError) -> Body:
    return {"cell_id": cell_id, "error": error.body}


def to_bodies(cell_ids: list[str], results: Sequence[tuple[Reply | ApiError, bool]]) -> list[Body]:
    """From the engine's results: a reply or a refusal, and whether it is durable."""
    bodies = []
    for cell_id, (reply, durable) in zip(cell_ids, results, strict=True):
        if isinstance(reply, Reply):
            body = reply.body
            body["cell_id"], body["durable"] = cell_id, durable
        else:
            body = refusal_body(cell_id, reply)
        bodies.append(body)
    return bodies
