"""Closed-loop backtest: the advice beside no control and the best of many reactive rules."""

from dataclasses import astuple
from itertools import product
from typing import Any

from tqdm import tqdm

from models.rach.barring import TARGET_LOAD
from models.rach.predictor import Predictor
from models.rach.simulation import closed_loop
from models.rach.simulation.closed_loop import (
    Controller,
    FixedFactor,
    ForecastControl,
    Proportional,
)
from models.rach.simulation.scenarios import draw_cells
from models.reports.results import ResultTable

DELAY_BUDGET_S = 0.125

_FIXED = [
    FixedFactor(above, round(above - gap, 2), factor)
    for above, gap, factor in product((0.3, 0.35, 0.4, 0.55), (0, 0.08), (0.3, 0.6, 0.7, 0.8))
]
_PROPORTIONAL = [
    Proportional(*pair) for pair in product((0.35, 0.4, 0.45, 0.55, 0.8), (0.2, 0.5, 0.7))
]


def study(
    predictor: Predictor, scenario: str, cells: int, slots: int, seed: int, delay_s: float
) -> list[ResultTable]:
    """Every controller meets the same devices. The reactive rule is tuned on those very devices."""
    controllers: list[tuple[str, str, Controller]] = [("none", "", closed_loop.no_control)]
    for name, rules in (("fixed factor", _FIXED), ("proportional", _PROPORTIONAL)):
        controllers += [(name, str(astuple(rule)), rule) for rule in rules]
    for load in sorted({0.85, 0.92, 1.1, 1.25, TARGET_LOAD}):
        setting = "as served" if load == TARGET_LOAD else f"load {load}"
        controllers.append(("forecast", setting, ForecastControl(predictor, cells, load)))

    sweep: list[dict[str, Any]] = []
    for name, setting, controller in tqdm(controllers, "controllers", leave=False, disable=None):
        controlled = closed_loop.ControlledCells(draw_cells(scenario, cells, seed), seed, delay_s)
        outcome = closed_loop.outcome_columns(closed_loop.run(controlled, controller, slots))
        sweep.append({"control": name, "setting": setting, **outcome})

    [served] = [row for row in sweep if row["setting"] == "as served"]
    budget_s = max(DELAY_BUDGET_S, served["mean_delay_s"])
    reactive = [
        row for row in sweep if row["control"] != "forecast" and row["mean_delay_s"] <= budget_s
    ]
    best = sorted(reactive, key=lambda row: row["dropped_percent"])[:1]
    return [
        ResultTable("sweep", f"Simulated {scenario} cells; barring acts after {delay_s} s", sweep),
        ResultTable(
            "control",
            f"No control, the best reactive rule within {budget_s:.3f} s of delay, and the advice",
            [sweep[0], *best, served],
        ),
    ]
