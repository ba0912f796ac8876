"""Scores predictors side by side, each seeing only what the service would have held."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from models.devices.data.log import Log
from models.devices.evaluation import scoring
from models.devices.evaluation.baselines import RULES, Baseline
from models.devices.evaluation.examples import Examples
from models.devices.forecast import Method
from models.devices.gap_models import load_method
from models.devices.simulation.simulator import drifted, simulate
from models.folders.folder import ModelFolder
from models.reports.results import ResultTable

DRIFTS = (0, 0.05, 0.1, 0.2, 0.3)
TRAINING_FRAMES = 130  # short lives, so that new devices are well represented
_FIRST_TRAINING_SEED = 2**32  # beyond any seed that `simulate` or `backtest` accepts
_DRIFT_EXAMPLES = 20_000


class Entrant(NamedTuple):
    name: str
    method: Method
    training_cpu_s: float = 0


def training_log(devices: int, seed: int) -> Log:
    return simulate("mixed", devices, TRAINING_FRAMES, _FIRST_TRAINING_SEED + seed)


def served(folder: ModelFolder) -> Entrant:
    settings = folder.card.settings
    return Entrant(
        f"served ({settings['method']})", load_method(folder), settings["training_cpu_s"]
    )


def baselines(training: Examples) -> list[Entrant]:
    return [Entrant(name, Baseline(rule, training)) for name, rule in RULES.items()]


def compare(
    entrants: Sequence[Entrant], examples: Examples, plots: Path | None = None
) -> list[ResultTable]:
    """The true next gap is known only where no frame was lost, so those gaps are scored."""
    exact = examples[examples.exact]
    timing, activity, cost, curves = [], [], [], {}
    for name, method, training_cpu_s in entrants:
        began_s = time.process_time()
        forecast = method(exact.gaps)
        inference_us = (time.process_time() - began_s) / len(exact) * 1e6
        right = scoring.right(forecast, exact)
        row = {"method": name, **scoring.timing(forecast, exact)}
        row["within_device_mean"] = scoring.device_means(right, exact).mean()
        if exact.regular.any():
            row["within_regular"] = right[exact.regular].mean()
        timing.append(row)
        slots = scoring.Activity.of(forecast, exact)
        activity.append({"method": name, **slots.scores()})
        curves[name] = slots.roc()
        cost.append(
            {
                "method": name,
                "size_kb": method.size_bytes / 1000,
                "training_cpu_s": float(training_cpu_s),
                "inference_us": inference_us,
            }
        )
    if plots:
        _plot(
            plots / "devices-roc.png",
            "Will the device send in the next slot?",
            curves,
            "false positive rate",
            "true positive rate",
        )
    title = f"The next gap: {len(exact):,} gaps of {len(np.unique(exact.device)):,} devices"
    return [
        ResultTable("timing", title, timing),
        ResultTable("activity", "Will the device send in the next slot?", activity),
        ResultTable("cost", "Cost; inference is for one device in a batch", cost),
    ]


def under_drift(
    entrants: Sequence[Entrant], log: Log, seed: int, plots: Path | None
) -> list[ResultTable]:
    rows = []
    for share in DRIFTS:
        examples = Examples.of(drifted(log, share, seed))
        places = np.flatnonzero(examples.exact)
        sample = examples[np.random.default_rng(seed).permutation(places)[:_DRIFT_EXAMPLES]]
        for name, method, _ in entrants:
            forecast = method(sample.gaps)
            scores = (
                scoring.timing(forecast, sample) | scoring.Activity.of(forecast, sample).scores()
            )
            rows.append({"method": name, "drift": float(share), **scores})
    if plots:
        curves = {
            name: (DRIFTS, [row["within_3.5%"] for row in rows if row["method"] == name])
            for name, *_ in entrants
        }
        _plot(
            plots / "devices-drift.png",
            "As the traffic drifts",
            curves,
            "drift",
            "share within 3.5%",
        )
    return [ResultTable("drift", "As each device's pace drifts by up to this share", rows)]


def _plot(path: Path, title: str, curves: dict[str, Any], across: str, up: str) -> None:
    from models.reports import plots

    with plots.figure(path, title) as [panel]:
        for name, (x, y) in curves.items():
            panel.plot(x, y, label=name)
        panel.set(xlabel=across, ylabel=up)
        panel.legend(loc="upper left", bbox_to_anchor=(1, 1))
