"""Tune, fit and score the entrants of docs/flsp-paper.md. Each runs on one thread."""

import argparse
import logging
import pickle
import time
import warnings
from pathlib import Path

import torch

from benchmarks.rivals import ours, tables
from benchmarks.rivals.base import Served, step_means
from benchmarks.rivals.candidates import CANDIDATES
from models.rach.data.traces import Traces
from models.rach.evaluation.scoring import Truth, mse_columns, score
from models.rach.simulation.runs import Streams, simulate
from models.rach.training.examples import TAIL_SLOTS
from models.rach.training.fitting import FIRST_SEED
from models.reports import results

OURS = {"ours": ours.default, "paper-centred": ours.paper_centred}
_SEED = FIRST_SEED + 1000  # apart from those of any backtest, and of the shipped models


def _streams(work: Path, cells: int, seed: int) -> Streams:
    """Reference cells, simulated once for all entrants."""
    path = work / f"cells-{cells}-{seed}.pickle"
    if not path.exists():
        work.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(simulate("reference", cells, 32000 + TAIL_SLOTS, seed)))
    return pickle.loads(path.read_bytes())


def _held_out(work: Path) -> Traces:
    return Traces.of(_streams(work, 100, _SEED + 1))


def tune(options: argparse.Namespace) -> None:
    means = step_means(Traces.of(_streams(options.work, options.cells, _SEED)))
    truth = Truth(_held_out(options.work))
    for name in options.entrants or CANDIDATES:
        kind, settings, changes = CANDIDATES[name]
        for change in changes:
            rival = kind(**settings | change)
            rival.fit(means, options.cpu_s)
            errors = mse_columns(score(Served(rival, truth.traces), truth).mse.round(3))
            print(name, change, errors, flush=True)


def fit(options: argparse.Namespace) -> None:
    streams = _streams(options.work, options.cells, _SEED)
    for name in options.entrants or [*OURS, *CANDIDATES]:
        started = time.process_time()
        if name in OURS:
            OURS[name](streams, options.cpu_s).save(options.work / name)
        else:
            kind, settings, changes = CANDIDATES[name]
            rival = kind(**settings | changes[0])
            rival.fit(step_means(Traces.of(streams)), options.cpu_s)
            rival.choose_thresholds(_held_out(options.work))
            (options.work / f"{name}.pickle").write_bytes(pickle.dumps(rival))
        print(f"{name}: {time.process_time() - started:.0f} CPU s, with preparation", flush=True)


def show(options: argparse.Namespace) -> None:
    traces = tables.read(options.data) if options.data else _held_out(options.work)
    results.show(tables.all_tables(traces, options.work), options.json)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = {"tune": tune, "fit": fit, "score": show}
    parser.add_argument("command", choices=commands)
    parser.add_argument(
        "--work", type=Path, required=True, help="a folder of your own: it holds pickles"
    )
    parser.add_argument("--entrants", nargs="+", choices=[*OURS, *CANDIDATES], help="default all")
    parser.add_argument("--cpu-s", type=float, default=180, help="training time of each")
    parser.add_argument("--cells", type=int, default=1500, help="to train on")
    parser.add_argument("--data", type=Path, help="npz of reference cells; else simulated ones")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.command == "tune" and set(options.entrants or ()) & set(OURS):
        parser.error(f"only {', '.join(CANDIDATES)} are tuned")
    torch.set_num_threads(1)
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module="pytorch_lightning")
    commands[options.command](options)


main()
