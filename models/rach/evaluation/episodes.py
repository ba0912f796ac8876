"""The moments that matter in a backtest: congestion caught, missed and falsely flagged, and the
worst forecasts."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from models.rach.evaluation.scoring import Miss, Score
from models.rach.evaluation.truth import FLAG_HORIZONS, Truth, runs
from models.reports.results import ResultTable

_WORST_SHOWN = 3
_APART_UPDATES = 20
_MOST_LISTED = 200

Outcome = Literal["flagged early", "flagged late", "missed", "false alarm", "not scored"]


class Incident(NamedTuple):
    """An episode of congestion, or a false alarm. Slots count along the cell's updates."""

    cell: int
    outcome: Outcome
    start_slot: int
    end_slot: int
    lead_s: float = math.nan


def incidents(score: Score, horizon_index: int = 0) -> Iterator[Incident]:
    """An episode is flagged early if the flag was on at the last forecast before it; the lead
    counts from when it came on. A false alarm is a run of flags, none followed by congestion."""
    truth = score.truth
    for cell, trace in enumerate(truth.traces):
        rows, each = truth.timeline.span(cell), trace.settings.update_slots
        flagged, watched = score.flagged[rows, horizon_index], truth.watched[rows]
        justified = truth.congestion_ahead[rows, horizon_index] | ~truth.calm[rows]
        flag_runs = runs(flagged)
        for first, end in flag_runs.tolist():
            if not justified[first:end].any() and truth.scored[rows][first]:
                yield Incident(cell, "false alarm", (first + 1) * each, (end + 1) * each)
        for onset, end in truth.episodes[cell].tolist():
            before, last = onset // each - 1, (end - 1) // each - 1
            if before < 0 or not watched[before]:
                yield Incident(cell, "not scored", onset, end)
            elif flagged[before]:
                raised = flag_runs[flag_runs[:, 0] <= before][-1, 0] + 1
                lead_s = (onset - raised * each) * trace.settings.slot_ms / 1000
                yield Incident(cell, "flagged early", onset, end, lead_s)
            else:
                late = flagged[before : last + 1].any()
                yield Incident(cell, "flagged late" if late else "missed", onset, end)


def warnings_table(scores: dict[str, Score]) -> ResultTable:
    rows = [
        {"method": name, "horizon_slots": horizon, **_warnings(each, index)}
        for name, each in scores.items()
        for index, horizon in enumerate(FLAG_HORIZONS)
    ]
    return ResultTable(
        "warnings",
        "Episodes of congestion, and how early each was flagged",
        rows,
        "Early means that the flag was up when the episode began, and the lead is for how long. "
        "Late means that it rose during the episode. False alarms are also given for each hour "
        "of one cell.",
    )


def _warnings(score: Score, index: int) -> dict[str, Any]:
    found = list(incidents(score, index))
    outcomes = Counter(incident.outcome for incident in found)
    leads_s = [incident.lead_s for incident in found if incident.outcome == "flagged early"]
    return {
        "flagged_early": outcomes["flagged early"],
        "flagged_late": outcomes["flagged late"],
        "missed": outcomes["missed"],
        "not_scored": outcomes["not scored"],
        "median_lead_s": float(np.median(leads_s)) if leads_s else math.nan,
        "false_alarms": outcomes["false alarm"],
        "per_cell_hour": outcomes["false alarm"] / score.truth.scored_s().sum() * 3600,
    }


def _place(truth: Truth, cell: int, slot: int) -> dict[str, Any]:
    recorded, time = truth.traces[cell].locate(slot)
    return {"cell": truth.traces[cell].name, "time": time, "slot": recorded}


def incidents_table(truth: Truth, found: Sequence[Incident]) -> ResultTable:
    """What went wrong, the gravest kind and then the longest first."""
    kinds = "missed", "false alarm", "not scored", "flagged late"

    def length_s(incident: Incident) -> float:
        slot_ms = truth.traces[incident.cell].settings.slot_ms
        return (incident.end_slot - incident.start_slot) * slot_ms / 1000

    wrong = [incident for incident in found if incident.outcome in kinds]
    wrong.sort(key=lambda incident: (kinds.index(incident.outcome), -length_s(incident)))
    rows = [
        {
            "what": each.outcome,
            **_place(truth, each.cell, each.start_slot),
            "lasted_s": length_s(each),
        }
        for each in wrong[:_MOST_LISTED]
    ]
    listed = f" (the first {_MOST_LISTED} of {len(wrong):,})" * (len(wrong) > _MOST_LISTED)
    return ResultTable(
        "incidents",
        f"Misses, false alarms and late flags{listed}",
        rows,
        "Times and slots are the file's own. A time that named a zone is shown in UTC, unless a "
        "zone was given for the whole file.",
        brief=True,
    )


def worst_misses(score: Score) -> list[Miss]:
    """The largest errors, one for each occasion."""
    shown: list[Miss] = []
    for miss in score.worst:
        if all(abs(miss.row - other.row) > _APART_UPDATES for other in shown):
            shown.append(miss)
    return shown[:_WORST_SHOWN]


def worst_table(score: Score) -> ResultTable:
    timeline, misses = score.truth.timeline, worst_misses(score)
    rows = np.array([miss.row for miss in misses])
    cells = timeline.cells(rows)
    places = zip(cells.tolist(), timeline.slots_so_far(rows, cells).tolist(), misses, strict=True)
    listed = [{**_place(score.truth, cell, slot), "mse": miss.mse} for cell, slot, miss in places]
    return ResultTable("worst", "The worst forecasts", listed)
