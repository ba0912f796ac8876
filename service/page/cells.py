"""What the page shows of the cells."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from service.page.schemas import CellView, ComingBurst, ForecastPoint, Point, RankedCell, Ranking
from service.rach.service import CellService, Survey
from service.runtime import Runtime
from service.state import clock

CellFilter = Literal["all", "flagged", "silent"]

_WORST_CELLS = 6
_SOONEST_BURSTS = 20


def _riskiest(
    survey: Survey, silent: NDArray[np.bool_], rows: NDArray[np.intp], most: int
) -> list[int]:
    """By whole percents and then by id, so that calm cells keep their places."""
    rank = np.where(silent[rows], -1, np.round(survey.risk[rows] * 100) + survey.flagged[rows])
    ranked: list[int] = rows[np.argsort(-rank, kind="stable")[:most]].tolist()
    return ranked


def _lead_up(cell: dict[str, Any]) -> list[Point]:
    """Each whole step at its middle, and then the last update, which may be part of the next."""
    step_s, steps = cell["lead_up"]["step_s"], cell["lead_up"]["occupied"]
    slot_s = cell["slot_ms"] / 1000
    ended_s = -(cell["next_slot"] % round(step_s / slot_s)) * slot_s
    points = [
        Point(at_s=ended_s + (step + 0.5) * step_s, occupied=occupied)
        for step, occupied in enumerate(steps, -len(steps))
    ]
    return [*points, Point(at_s=0, occupied=round(cell["occupied_share"] * cell["preambles"], 2))]


def _forecast(series: dict[str, Any]) -> list[ForecastPoint]:
    values = zip(*(series[f"occupied{end}"] for end in ("", "_lower", "_upper")), strict=True)
    return [
        ForecastPoint(at_s=(step + 0.5) * series["step_s"], occupied=mean, lower=lower, upper=upper)
        for step, (mean, lower, upper) in enumerate(values)
    ]


class CellReads:
    def __init__(self, runtime: Runtime) -> None:
        self._cells = runtime.service(CellService)

    async def ranking(self, q: str, show: CellFilter, limit: int) -> Ranking:
        survey, now = await self._cells.survey(), clock.now()
        silent = np.zeros(len(survey.cell_ids), bool)
        silent[survey.matching(status="stale")] = True
        rows = survey.matching(q)
        if show != "all":
            rows = rows[(silent if show == "silent" else survey.flagged)[rows]]
        listed = [
            RankedCell(
                cell_id=survey.cell_ids[row],
                status=survey.status[row],
                probability=None if silent[row] else round(float(survey.risk[row]), 6),
                flag=survey.flagged[row],
                silent_s=now - survey.updated_at[row],
            )
            for row in _riskiest(survey, silent, rows, limit)
        ]
        expecting = np.flatnonzero(np.isfinite(survey.burst_at) & ~silent)
        bursts = [
            ComingBurst(
                cell_id=survey.cell_ids[row],
                starts_in_s=max(survey.burst_at[row] - now, 0),
                probability=round(float(survey.burst_probability[row]), 3),
            )
            for row in expecting[np.argsort(survey.burst_at[expecting])[:_SOONEST_BURSTS]]
        ]
        worst = _riskiest(survey, silent, np.flatnonzero(survey.flagged), _WORST_CELLS)
        return Ranking(
            cells=listed,
            matching=len(rows),
            total=len(silent),
            flagged=survey.flagged.sum(),
            silent=silent.sum(),
            worst=sorted(survey.cell_ids[row] for row in worst),
            expecting=len(expecting),
            bursts=bursts,
            store="up" if survey.store_up else "away",
        )

    async def view(self, cell_id: str) -> CellView:
        cell = await self._cells.view(cell_id)
        view = cell | {
            "flag": cell["flagged"],
            "probability": cell["risk"],
            "horizon_s": cell["risk_horizon_s"],
            "starts_in_s": cell["risk_starts_in_s"],
            "lead_up": _lead_up(cell),
            "forecast": _forecast(cell["forecast"]),
        }
        if cell["status"] == "stale":
            view |= dict.fromkeys(("probability", "forecast", "advice", "recurring"))
        elif burst := cell["recurring"]:  # from now, as in the ranking, not from the last update
            starts_in_s = max(burst["starts_in_s"] - cell["silent_s"], 0)
            view["recurring"] = burst | {"starts_in_s": starts_in_s}
        return CellView.model_validate(view)
