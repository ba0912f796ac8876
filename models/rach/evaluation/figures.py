"""Plots of the backtest's tables."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from models.rach.evaluation.episodes import worst_misses, worst_table
from models.rach.evaluation.forecasters import FLAG_HORIZONS
from models.rach.evaluation.scoring import MSE_HORIZONS, Score
from models.rach.forecast import SERIES
from models.rach.layout import MAX_HORIZON_SLOTS
from models.reports.plots import figure
from models.reports.results import ResultTable

_SHOWN_PAST_SLOTS = 800
Rows = Sequence[dict[str, Any]]


def _error_by_horizon(axes: Axes, rows: Rows) -> None:
    for row in rows:
        style = ":" if row["method"].startswith("rolling") else "-"
        errors = [row[f"mse_{horizon}"] for horizon in MSE_HORIZONS]
        axes.plot(MSE_HORIZONS, errors, style, marker="o", label=row["method"])
    axes.set(xlabel="horizon, slots", ylabel="MSE against raw counts", xticks=MSE_HORIZONS, ylim=0)


def _against_persistence(axes: Axes, rows: Rows) -> None:
    for horizon in (MSE_HORIZONS[0], MSE_HORIZONS[-1]):
        naive, ours = (
            [row[f"{name}_{horizon}"] for row in rows] for name in ("persistence", "mse")
        )
        axes.loglog(naive, ours, "o", alpha=0.6, label=f"{horizon} slots ahead")
    axes.axline((1, 1), (10, 10), color="grey", linestyle="--", label="as good as persistence")
    axes.set(xlabel="MSE of persistence", ylabel="MSE of the forecast")


def _error_by_input(axes: Axes, rows: Rows) -> None:
    _error_by_horizon(
        axes, [{**row, "method": f"{row['input']}, bins of {row['bin_slots']}"} for row in rows]
    )


def _episodes(axes: Axes, rows: Rows) -> None:
    names = [f"{row['method']}, {row['horizon_slots']} slots" for row in rows]
    left = np.zeros(len(rows))
    for key, colour in {"flagged_early": "C2", "flagged_late": "C1", "missed": "C3"}.items():
        counts = [row[key] for row in rows]
        axes.barh(names, counts, left=left, color=colour, label=key.replace("_", " "))
        left += counts
    axes.barh(names, [-row["false_alarms"] for row in rows], color="grey", label="false alarms")
    axes.xaxis.set_major_formatter(lambda value, _: f"{abs(value):g}")
    axes.set(xlabel="episodes", ylim=(len(rows) - 0.5, -2))


def _reliability(axes: Axes, rows: Rows) -> None:
    axes.plot([0, 1], [0, 1], "--", color="grey", label="perfect")
    for horizon in FLAG_HORIZONS:
        chosen = [row for row in rows if row["horizon_slots"] == horizon]
        said, came = ([row[key] for row in chosen] for key in ("mean_probability", "came"))
        axes.plot(said, came, marker="o", label=f"within {horizon} slots")
    axes.set(xlabel="probability given", ylabel="share followed by congestion")


def _drops_against_delay(axes: Axes, rows: Rows) -> None:
    styles = {"none": "ks", "fixed factor": "C1x", "proportional": "C2+", "forecast": "C0o-"}
    for name, style in styles.items():
        chosen = [row for row in rows if row["control"] == name]
        delays, drops = (
            [row[key] for row in chosen] for key in ("mean_delay_s", "dropped_percent")
        )
        axes.plot(delays, drops, style, label=name)
    [served] = [row for row in rows if row["setting"] == "as served"]
    axes.plot(
        served["mean_delay_s"], served["dropped_percent"], "C3*", markersize=14, label="as served"
    )
    axes.set(xlabel="mean access delay, s", ylabel="devices dropped, %", xlim=0, ylim=0)


_PLOTS: dict[str, tuple[str, Callable[[Axes, Rows], None]]] = {
    "raw": ("Forecast error by horizon", _error_by_horizon),
    "scenarios": ("Each scenario, barred and not", _against_persistence),
    "counters": ("Forecast error by input", _error_by_input),
    "warnings": ("Congestion caught, missed and falsely flagged", _episodes),
    "reliability": ("Reliability of the congestion probability", _reliability),
    "sweep": ("Drops against delay, for each controller's settings", _drops_against_delay),
}


def _worst(score: Score, path: Path) -> None:
    truth, misses = score.truth, worst_misses(score)
    with figure(path, "The worst forecasts (thick), and the counts", len(misses)) as panels:
        for axes, miss, row in zip(panels, misses, worst_table(score).rows, strict=True):
            slots = np.arange(-_SHOWN_PAST_SLOTS, MAX_HORIZON_SLOTS)
            actual = truth.counts[miss.cell, truth.series][:, miss.now + slots]
            for index, name in enumerate(SERIES[truth.series]):
                axes.plot(slots, actual[index], f"C{index}", linewidth=0.5, alpha=0.5)
                axes.plot(miss.counts[index], f"C{index}", linewidth=2.5, label=name)
            axes.set(
                title=f"{row['cell'][-30:]}, slot {row['slot']}", xlabel="slots from the forecast"
            )
        panels[0].set(ylabel="preambles")
        panels[0].legend()


def plot(tables: Sequence[ResultTable], score: Score | None, folder: Path) -> None:
    if score:
        _worst(score, folder / "rach-worst.png")
    for table in tables:
        if table.name in _PLOTS:
            title, draw = _PLOTS[table.name]
            with figure(folder / f"rach-{table.name}.png", title) as [axes]:
                draw(axes, table.rows)
                axes.legend()
