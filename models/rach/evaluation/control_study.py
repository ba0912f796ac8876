"""Closed-loop backtest: the advice beside no control and the best of many plain rules."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.progress import track
from models.rach.evaluation.announcements import FIRST_SCORED_TURN, Announcements
from models.rach.predictor import Predictor
from models.rach.simulation import clocked
from models.rach.simulation.closed_loop import (
    Advised,
    ControlledCells,
    Controller,
    FixedFactor,
    LongestBackoff,
    Proportional,
    Station,
    no_control,
    run,
)
from models.rach.simulation.scenarios import draw_cells
from models.rach.simulation.simulator import Cell
from models.reports.results import ResultTable

_DELAY_BUDGET_S = 0.125
_SCORED_TURNS = 3  # at least, in each clocked cell


def plain_rules(station: Station) -> list[tuple[str, Controller]]:
    """Rules on occupancy alone for these levers, each beside its family's name."""
    barring: list[tuple[str, Controller]] = []
    if station.delay_s is not None:
        barring += [
            ("fixed factor", FixedFactor(above, above - 0.08, factor))
            for above, factor in product((0.2, 0.35, 0.5), (0.3, 0.5, 0.7))
        ]
        barring += [
            ("proportional", Proportional(*pair)) for pair in product((0.35, 0.55), (0.2, 0.5))
        ]
    if station.max_backoff_ms is None:
        return barring
    return [
        *(("backoff", LongestBackoff(above)) for above in (0.2, 0.25, 0.3, 0.35, 0.4, 0.5)),
        *(("backoff and barring", LongestBackoff(0.3, rule)) for _, rule in barring[3:]),
    ]


def scored_from_s(cells: Sequence[Cell]) -> NDArray[np.float64]:
    """A clocked cell counts from halfway between its fifth burst and its sixth; others from 0."""
    turns = [clocked.turns_s(cell)[FIRST_SCORED_TURN - 1 : FIRST_SCORED_TURN + 1] for cell in cells]
    return np.array([(each[0, 1] + each[1, 0]) / 2 if len(each) == 2 else 0 for each in turns])


def best_rule(sweep: list[dict[str, Any]], delay_s: float) -> int:
    """The row that drops fewest with no more delay than this; failing that, the quickest."""
    budget_s = max(_DELAY_BUDGET_S, delay_s)
    ranks = [(max(row["mean_delay_s"], budget_s), row["dropped_percent"]) for row in sweep]
    return ranks.index(min(ranks))


def study(
    predictor: Predictor,
    scenario: str,
    cells: int,
    slots: int,
    seed: int,
    delay_s: float | None,
    max_backoff_ms: float | None = None,
) -> list[ResultTable]:
    """Every controller meets the same devices, and the plain rule is tuned on those very ones.

    Clocked cells run for as long as their timetables need, whatever `slots` is.
    """
    station, drawn = Station(delay_s, max_backoff_ms), draw_cells(scenario, cells, seed)
    seconds, from_s = slots * drawn[0].slot_ms / 1000, scored_from_s(drawn)
    whole_s = max(seconds, from_s.max() * (1 + _SCORED_TURNS / (FIRST_SCORED_TURN - 1)))

    def row(name: str, setting: object, rule: Controller, whole: bool = True) -> dict[str, Any]:
        controlled = run(ControlledCells(drawn, seed, station), rule, whole_s if whole else seconds)
        return {"control": name, "setting": str(setting), **controlled.outcome(from_s * whole)}

    advised = Advised(predictor, cells)
    announcements = Announcements(advised)
    served = row("forecast", "as served", announcements)
    rules = plain_rules(station)
    sweep = [row(name, rule, rule, whole=False) for name, rule in track(rules, "plain rules")]
    best = best_rule(sweep, served["mean_delay_s"])
    name, rule = rules[best]
    compared = [
        row("none", "", no_control),
        row(name, rule, rule) if from_s.any() else sweep[best],
        served,
    ]

    levers = [] if delay_s is None else [f"barring acts after {delay_s:g} s"]
    levers += [] if max_backoff_ms is None else [f"backoff up to {max_backoff_ms:g} ms"]
    since = ", from each cell's sixth burst on" if from_s.any() else ""
    return [
        ResultTable(
            "sweep",
            f"Simulated {scenario} cells; {' and '.join(levers)}",
            [compared[0], *sweep, served],
        ),
        ResultTable(
            "control",
            f"No control, the best plain rule that delays no more, and the advice{since}",
            compared,
        ),
        ResultTable("recurring", "What `recurring` announced", [announcements.columns()]),
    ]
