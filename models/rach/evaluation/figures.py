"""Plots of the backtest's tables."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from models.rach.evaluation.episodes import incidents, worst_misses, worst_table
from models.rach.evaluation.scoring import MSE_HORIZONS, Score
from models.rach.evaluation.truth import FLAG_HORIZONS, runs
from models.rach.forecast import SERIES
from models.rach.layout import MAX_HORIZON_SLOTS
from models.reports.plots import figure
from models.reports.results import ResultTable

_SHOWN_PAST_SLOTS = 800
_SHOWN_PAST_BINS = 10
_SHOWN_UPDATES = 600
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
    axes.set(xlabel="episodes", ylim=(len(rows) - 0.5, -1.5))
    axes.legend(loc="upper center", ncols=2)


def _reliability(axes: Axes, rows: Rows) -> None:
    axes.plot([0, 1], [0, 1], "--", color="grey", label="perfect")
    for horizon in FLAG_HORIZONS:
        chosen = [row for row in rows if row["horizon_slots"] == horizon]
        said, came = ([row[key] for row in chosen] for key in ("mean_probability", "came"))
        axes.plot(said, came, marker="o", label=f"within {horizon} slots")
    axes.set(xlabel="probability given", ylabel="share followed by congestion")


def _drops_against_delay(axes: Axes, rows: Rows) -> None:
    styles = {"none": "ks", "forecast": "C0o"}
    others = cycle(["C1x", "C2+", "C4^", "C5v"])
    for name in dict.fromkeys(row["control"] for row in rows):
        chosen, style = [r for r in rows if r["control"] == name], styles.get(name) or next(others)
        delays, drops = (
            [row[key] for row in chosen] for key in ("mean_delay_s", "dropped_percent")
        )
        axes.plot(delays, drops, style, label=name)
    [served] = [row for row in rows if row["setting"] == "as served"]
    axes.plot(
        served["mean_delay_s"], served["dropped_percent"], "C3*", markersize=14, label="as served"
    )
    axes.locator_params("x", nbins=5)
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
    title = "The worst forecasts (thick), and the counts"
    with figure(path, title, len(misses), stacked=True) as panels:
        for axes, miss, place in zip(panels, misses, worst_table(score).rows, strict=True):
            rows = np.array([miss.row])
            [cell] = cells = truth.timeline.cells(rows)
            settings = truth.traces[cell].settings
            past = max(_SHOWN_PAST_SLOTS, _SHOWN_PAST_BINS * settings.bin_slots)
            past = min(past, truth.timeline.slots_so_far(rows, cells)[0])
            # A bin is one point, at its middle: a line through them reads better than steps.
            slots = np.arange(-past, MAX_HORIZON_SLOTS, settings.bin_slots)
            middles_s = (slots + settings.bin_slots / 2) * settings.slot_ms / 1000
            ahead = np.arange(0, MAX_HORIZON_SLOTS + 1, truth.resolution_slots)
            ahead_s = (ahead[1:] + ahead[:-1]) / 2 * settings.slot_ms / 1000
            binned = settings.bin_slots > 1
            series = zip(
                SERIES[truth.series], truth.counts(rows, slots)[0], miss.counts, strict=True
            )
            for index, (name, actual, forecast) in enumerate(series):
                line, width = (f"C{index}.-", 1.2) if binned else (f"C{index}", 0.5)
                axes.plot(middles_s, actual, line, linewidth=width, alpha=0.7)
                axes.plot(ahead_s, forecast, f"C{index}", linewidth=3, label=f"forecast {name}")
            axes.set(title=f"{place['cell'][-24:]} at {place['time']}", ylabel="preambles a slot")
        panels[-1].set(xlabel="seconds from the forecast")
        panels[0].legend()


def _flag(score: Score, path: Path) -> None:
    """A few minutes of the cell with the most incidents, around its first."""
    truth, found = score.truth, list(incidents(score))
    [(cell, _)] = Counter(incident.cell for incident in found).most_common(1) or [(0, 0)]
    trace, rows = truth.traces[cell], truth.timeline.span(cell)
    each, update_s = trace.settings.update_slots, trace.settings.update_s
    onset = min((one.start_slot for one in found if one.cell == cell), default=0) // each
    first = max(min(onset - _SHOWN_UPDATES // 4, len(trace) - _SHOWN_UPDATES), 0)
    shown = trace[first : first + _SHOWN_UPDATES]
    end = first + len(shown)
    with figure(path, f"Counts, congestion and the flag in {trace.name[-24:]}") as [axes]:
        means = shown.by_update(shown.occupied).sum(axis=1) / each
        axes.plot((np.arange(len(shown)) + 0.5) * update_s, means, "C0", label="preambles seen")
        bands = {  # each as updates, with its colour, and its bottom and height in the plot
            "warm-up": (runs(~truth.watched[rows]), "0.9", (0, 1)),
            "congested": (truth.episodes[cell] / each, "mistyrose", (0, 1)),
            "flag up": (runs(score.flagged[rows, 0]) + 1, "C1", (0.95, 0.05)),
        }
        for label, (spans, colour, height) in bands.items():
            spans_s = (spans.clip(first, end) - first) * update_s
            bars = [(start, stop - start) for start, stop in spans_s if stop > start]
            across = axes.get_xaxis_transform()
            axes.broken_barh(bars, height, color=colour, label=label, transform=across, zorder=0)
        axes.set(
            xlabel=f"seconds from {trace.locate(first * each)[1]}",
            ylabel="preambles a slot",
            xlim=(0, len(shown) * update_s),
            ylim=(0, 1.15 * means.max() or 1),
        )
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=4, columnspacing=1)


def plot(tables: Sequence[ResultTable], score: Score | None, folder: Path) -> None:
    if score:
        _worst(score, folder / "rach-worst.png")
        _flag(score, folder / "rach-flag.png")
    for table in tables:
        if table.name in _PLOTS:
            title, draw = _PLOTS[table.name]
            with figure(folder / f"rach-{table.name}.png", title) as [axes]:
                draw(axes, table.rows)
                if not axes.get_legend():
                    axes.legend()
