"""Tune, fit and score the entrants of docs/evaluation/flsp-paper.md, each on one thread."""

import logging
import pickle
import time
import warnings
from pathlib import Path

import torch
from cyclopts import App

from benchmarks.rivals import ours, tables
from benchmarks.rivals.base import AsMethod, step_means
from benchmarks.rivals.candidates import CANDIDATES
from models.rach.data.file_options import FileOptions
from models.rach.data.reading import read_traces
from models.rach.evaluation.scoring import mse_columns, score
from models.rach.evaluation.simulated import traces_of
from models.rach.evaluation.truth import Truth
from models.rach.simulation.runs import Run, simulate
from models.rach.training.corpus import FIRST_SEED
from slotcast.tables import show

OURS = {"ours": ours.default, "paper-centred": ours.paper_centred}
_SEED = FIRST_SEED + 10**6  # apart from those of any backtest, and of the shipped models

app = App(help=__doc__ + " --work is a folder of your own: it holds pickles.")


def _run(work: Path, cells: int, seed: int) -> Run:
    """Reference cells, simulated once for all entrants."""
    path = work / f"cells-{cells}-{seed}.pickle"
    if not path.exists():
        work.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(simulate("reference", cells, 33_400, seed)))
    return pickle.loads(path.read_bytes())


def _held_out(work: Path) -> Truth:
    return Truth(traces_of(_run(work, 100, _SEED + 1)))


def _read(data: Path) -> Truth:
    return Truth(read_traces([data], FileOptions(preambles=ours.PREAMBLES)))


@app.command
def tune(*entrants: str, work: Path, cpu_s: float = 12, cells: int = 1500) -> None:
    """Try each rival's candidate settings."""
    means, truth = step_means(traces_of(_run(work, cells, _SEED))), _held_out(work)
    for name in entrants or CANDIDATES:
        kind, settings, changes = CANDIDATES[name]
        for change in changes:
            rival = kind(**settings | change)
            rival.fit(means, cpu_s)
            errors = mse_columns(score(AsMethod(rival, truth.timeline), truth).mse.round(3))
            print(name, change, errors, flush=True)


@app.command
def fit(*entrants: str, work: Path, cpu_s: float = 180, cells: int = 1500) -> None:
    """Train each entrant on the same cells, for the same time."""
    run = _run(work, cells, _SEED)
    for name in entrants or [*OURS, *CANDIDATES]:
        started = time.process_time()
        if name in OURS:
            OURS[name](run, cpu_s).save(work / name)
        else:
            kind, settings, changes = CANDIDATES[name]
            rival = kind(**settings | changes[0])
            rival.fit(step_means(traces_of(run)), cpu_s)
            rival.choose_thresholds(_held_out(work))
            (work / f"{name}.rival").write_bytes(pickle.dumps(rival))
        print(f"{name}: {time.process_time() - started:.0f} CPU s, with preparation", flush=True)


@app.command(name="score")
def score_all(*, work: Path, data: Path | None = None, json: bool = False) -> None:
    """Score the shipped and the fitted entrants on an npz of reference cells, or simulated ones."""
    show(tables.all_tables(_read(data) if data else _held_out(work), work), json)


@app.command
def chronos(*, data: Path | None = None, samples: int = 600, json: bool = False) -> None:
    """Chronos-2 on an npz of reference cells; with no file, on cells with bursts on the clock."""
    from benchmarks.rivals.chronos2 import compare

    if data:
        table = compare(_read(data), 0, samples, mean_slots=25, context=256)
    else:
        # Every cell has had six bursts by 800 s, and the context reaches back over all of them.
        clocked = traces_of(simulate("clocked", 12, 240_000, _SEED + 2))
        truth = Truth([trace.coarsened(split_known=False, bin_slots=1) for trace in clocked])
        table = compare(truth, 800, samples, mean_slots=100, context=2048)
    show([table], json)


torch.set_num_threads(1)
logging.disable(logging.INFO)
warnings.filterwarnings("ignore", module="pytorch_lightning")
app()
