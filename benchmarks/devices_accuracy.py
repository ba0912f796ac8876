"""The shipped predictor beside its baselines, and how well load and overdue follow from it.

    python -m benchmarks.devices_accuracy [LOG]

Without a log, simulated fleets are scored.
"""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path

import numpy as np

from models.devices import history
from models.devices.activity import hourly_load, send_probability
from models.devices.data.files import read_log
from models.devices.data.log import Log
from models.devices.evaluation import backtest, scoring
from models.devices.evaluation.baselines import Baseline, recent_median
from models.devices.evaluation.examples import Examples
from models.devices.predictor import Predictor
from models.devices.simulation.fleets import FLEETS
from models.devices.simulation.simulator import simulate
from models.folders.folder import ModelFolder
from models.reports.results import ResultTable
from slotcast.tables import show

HOURS = 12
MOMENTS = 40


def on_log(entrants: list, log: Log) -> list[ResultTable]:
    examples = Examples.of(log)
    tables = backtest.compare(entrants, examples)[:1]
    rows = []
    for name, method, _ in entrants:
        forecast = method(examples.gaps)
        mean = scoring.device_means(scoring.right(forecast, examples), examples).mean()
        rows.append(
            {"method": name, **scoring.timing(forecast, examples), "within_device_mean": mean}
        )
    title = f"With gaps across lost frames too, divided by the counter step: {len(examples):,}"
    tables.append(ResultTable("shared", title, rows))
    rows = []
    for device in np.unique(examples.device[examples.exact]):
        own = examples[examples.exact & (examples.device == device)]
        ours, *others = (scoring.timing(method(own.gaps), own) for _, method, _ in entrants)
        rows.append(
            {
                "device": list(log.devices)[device],
                "gaps": len(own),
                "within_3.5%": ours["within_3.5%"],
                "best_baseline": max(each["within_3.5%"] for each in others),
                "mae_s": ours["mae_s"],
                "least_baseline_mae_s": min(each["mae_s"] for each in others),
                "coverage_80%": ours["coverage_80%"],
            }
        )
    return [*tables, ResultTable("devices", "By device", rows[:20])]


def ahead(predictor: Predictor, fleet: str, within_s: float) -> dict:
    """At moments when every device is still sending. Lost frames are placed by their counters."""
    log = simulate(fleet, 290, 3000 if fleet != "water-meters" else 400, seed=1)
    logs = list(log.devices.values())
    sent = [np.interp(np.arange(u["fcnt"][-1]), u["fcnt"], u["time"]) for u in logs]
    start = max(times[20] for times in sent)
    end = min(times[-1] for times in sent) - HOURS * 3600
    errors, overdue, briers = [], [], []
    for now in np.linspace(start, end, MOMENTS):
        held = [u[u["time"] <= now][-history.CAPACITY :].tobytes() for u in logs]
        outlooks = predictor.outlooks(list(map(history.History, held)))
        late = outlooks["overdue_at"] < now
        edges = now + 3600 * np.arange(HOURS + 1)
        true = np.histogram(np.concatenate(sent), edges)[0]
        flat = np.sum(3600 / outlooks["traits"][:, -1])
        errors.append(
            [hourly_load(outlooks[~late], now, HOURS)[0].sum(axis=0) - true, flat - true, true]
        )
        overdue.append(late.mean())
        sends = np.array([((now < times) & (times <= now + within_s)).any() for times in sent])
        by_rate = np.minimum(within_s / outlooks["traits"][:, -1], 1)
        briers.append([send_probability(outlooks, now, within_s) - sends, by_rate - sends])
    error, flat_error, true = np.abs(errors).mean(axis=(0, 2))
    brier, flat_brier = np.square(briers).mean(axis=(0, 2))
    return {
        "fleet": fleet,
        "uplinks_an_hour": true,
        "hourly_mae": error,
        "mean_rate_mae": flat_error,
        "within_s": within_s,
        "send_brier": brier,
        "mean_rate_brier": flat_brier,
        "wrongly_overdue": np.mean(overdue),
    }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, nargs="?")
    options = parser.parse_args()
    folder = ModelFolder.find("devices")
    training = Examples.of(backtest.training_log(150, seed=0))
    entrants = [backtest.served(folder), *backtest.baselines(training)]
    for gaps in (3, 5, 32):
        rule = Baseline(partial(recent_median, count=gaps), training)
        entrants.append(backtest.Entrant(f"median of {gaps}", rule))
    if options.log:
        show(on_log(entrants, read_log(options.log)))
        return
    for fleet in FLEETS:
        [table, *_] = backtest.compare(entrants, Examples.of(simulate(fleet, 290, 400, seed=0)))
        show([ResultTable(fleet, f"Simulated {fleet}. {table.title}", table.rows)])
    predictor = Predictor(folder)
    rows = [
        ahead(predictor, *case)
        for case in (("water-meters", 3600), ("events", 60), ("quasi-periodic", 60))
    ]
    show([ResultTable("ahead", "Load, sending and overdue, beside each device's mean rate", rows)])


if __name__ == "__main__":
    main()
