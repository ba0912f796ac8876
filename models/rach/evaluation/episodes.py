"""The moments that matter in a backtest: congestion caught, missed and falsely flagged, and the
worst forecasts."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.rach.evaluation.forecasters import FLAG_HORIZONS
from models.rach.evaluation.scoring import Miss, Score
from models.reports.results import ResultTable

_WORST_SHOWN = 3
_APART_SLOTS = 2000


def runs(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The start and end of each run of True in a row: [runs, 2]."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def warnings_table(scores: dict[str, Score]) -> ResultTable:
    rows = [
        {"method": name, "horizon_slots": horizon, **_warnings(each, index)}
        for name, each in scores.items()
        for index, horizon in enumerate(FLAG_HORIZONS)
    ]
    return ResultTable("warnings", "Episodes of congestion, and how early each was flagged", rows)


def _warnings(score: Score, index: int) -> dict[str, Any]:
    """An episode is flagged early if the flag was on at the last forecast before it; the lead
    counts from when it came on. A false alarm is a run of flags, none followed by congestion."""
    truth = score.truth
    made_at, slot_ms = truth.forecast_slots, truth.traces.slot_ms
    leads_s, late, missed, false_alarms = [], 0, 0, 0
    for cell, flagged in enumerate(score.flagged[..., index]):
        flag_runs = runs(flagged)
        false_alarms += sum(
            not truth.congestion_ahead[cell, a:b, index].any() for a, b in flag_runs
        )
        for onset, end in runs(truth.congested[cell]):
            before, last = np.searchsorted(made_at, [onset, end - 1], side="right") - 1
            if not (made_at[0] <= onset < made_at[-1] and truth.scored[cell, before]):
                continue
            if flagged[before]:
                first = flag_runs[flag_runs[:, 0] <= before][-1, 0]
                leads_s.append((onset - made_at[first]) * slot_ms[cell] / 1000)
            elif flagged[before : last + 1].any():
                late += 1
            else:
                missed += 1
    hours = truth.scored.sum(axis=1) @ slot_ms * truth.traces.update_slots / 3.6e6
    return {
        "flagged_early": len(leads_s),
        "flagged_late": late,
        "missed": missed,
        "median_lead_s": float(np.median(leads_s)) if leads_s else math.nan,
        "false_alarms": false_alarms,
        "per_cell_hour": false_alarms / hours,
    }


def worst_misses(score: Score) -> list[Miss]:
    """The largest errors, one for each occasion."""
    shown: list[Miss] = []
    for miss in score.worst:
        if all(
            miss.cell != other.cell or abs(miss.now - other.now) > _APART_SLOTS for other in shown
        ):
            shown.append(miss)
    return shown[:_WORST_SHOWN]


def worst_table(score: Score) -> ResultTable:
    traces = score.truth.traces
    rows = [
        {
            "cell": traces.name(miss.cell),
            "slot": traces.start_slots[miss.cell, miss.now // traces.update_slots],
            "mse": miss.mse,
        }
        for miss in worst_misses(score)
    ]
    return ResultTable("worst", "The worst forecasts", rows)
