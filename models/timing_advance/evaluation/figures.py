"""A backtest's results as pictures."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from models.reports.plots import figure
from models.timing_advance.evaluation import scoring
from models.timing_advance.evaluation.backtest import Results

_MARKERS = "xsv^DPo*"
_FEWEST_IN_A_BIN = 20


def _dots(axes: Axes, rows: list[dict[str, Any]], key: str) -> None:
    sets = list(dict.fromkeys(row["set"] for row in rows))
    methods = list(dict.fromkeys(row["method"] for row in rows))
    for place, method in enumerate(methods):
        own = [row for row in rows if row["method"] == method]
        heights = [sets.index(row["set"]) + 0.5 * (place / len(methods) - 0.45) for row in own]
        axes.plot([row[key] for row in own], heights, _MARKERS[place], markersize=5, label=method)
    axes.set_yticks(range(len(sets)), sets, fontsize="small")
    axes.set(xlabel=key.replace("_percent", ", %"), ylim=(len(sets) - 0.5, -0.5))


def draw(results: Results, folder: Path) -> None:
    with figure(folder / "ta-prediction.png", "TA prediction", 2) as (fallback, reliability):
        _dots(fallback, results.predictors, "fallback_percent")
        fallback.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
        reliability.plot([0, 1], [0, 1], ":", color="grey")
        for method, parts in results.confidences.items():
            count, claimed, found = scoring.calibration(
                *map(np.concatenate, zip(*parts, strict=True))
            )
            full = count >= _FEWEST_IN_A_BIN
            reliability.plot(
                claimed[full] / count[full], found[full] / count[full], "o-", label=method
            )
        reliability.set(xlabel="confidence, all sets", ylabel="share right")
        reliability.legend(fontsize="small")
    with figure(folder / "ta-validation.png", "TA validation", 2) as (sensitivity, specificity):
        _dots(sensitivity, results.validators, "sensitivity_percent")
        _dots(specificity, results.validators, "specificity_percent")
        specificity.axvline(90, color="grey", linestyle=":")
        specificity.tick_params(labelleft=False)
        specificity.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
