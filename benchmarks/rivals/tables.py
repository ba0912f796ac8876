"""The paper's Tables 4 and 5, and the comparison with the rivals."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.rivals.base import Served
from benchmarks.rivals.candidates import CANDIDATES
from benchmarks.rivals.ours import PREAMBLES, centred
from models.folders.folder import ModelFolder
from models.rach.data.traces import Traces
from models.rach.evaluation.backtest import ROLLING_BUFFERS
from models.rach.evaluation.forecasters import FLAG_HORIZONS, Flsp, Method, Persistence, Rolling
from models.rach.evaluation.scoring import Score, Truth, mse_columns, score
from models.rach.predictor import Predictor
from models.reports.results import ResultTable


def read(path: Path) -> Traces:
    with np.load(path) as file:
        succeeded, collided = file["succeeded"], file["collided"]
    cells = len(succeeded)
    return Traces(succeeded, collided, np.full(cells, PREAMBLES), np.full(cells, 5.0))


def _flag_columns(scored: Score) -> dict[str, float]:
    columns = {}
    for index, horizon in enumerate(FLAG_HORIZONS):
        flagged, happened = scored.flagged[..., index], scored.truth.congestion_ahead[..., index]
        columns[f"precision_{horizon}"] = (flagged & happened).sum() / max(flagged.sum(), 1)
        columns[f"recall_{horizon}"] = (flagged & happened).sum() / max(happened.sum(), 1)
    return columns | scored.f1_columns()


def _row(name: str, scored: Score) -> dict:
    return {
        "method": name,
        **mse_columns(scored.mse),
        **mse_columns(scored.filtered_mse, "filtered"),
        "us_per_update": scored.update_us,
        **_flag_columns(scored),
    }


def _buffers(name: str, folder: ModelFolder, inputs: Traces, truth: Truth) -> ResultTable:
    predictor = Predictor(folder)
    methods = {"flsp": Flsp(inputs, predictor)}
    methods |= {f"rolling {n}": Rolling(inputs, predictor, n) for n in ROLLING_BUFFERS}
    rows = [_row(label, score(method, truth)) for label, method in methods.items()]
    return ResultTable(name, f"Tables 4 and 5: {name}", rows)


def _rivals(entrants: dict[str, Callable[[Traces], Method]], truth: Truth) -> ResultTable:
    """Costs are for all cells in one call, and for the first cell alone."""
    traces = truth.traces
    per_cell = ("succeeded", "collided", "preambles", "slot_ms")
    alone = replace(traces, **{name: getattr(traces, name)[:1] for name in per_cell})
    rows = [
        _row(name, score(method(traces), truth))
        | {"us_alone": score(method(alone), Truth(alone)).update_us}
        for name, method in entrants.items()
    ]
    return ResultTable("rivals", "Every entrant, from raw inputs", rows)


def all_tables(traces: Traces, work: Path) -> list[ResultTable]:
    truth = Truth(traces)
    folders = {
        "shipped": ModelFolder.find("rach"),
        "shipped paper": ModelFolder.find("rach", shipped="paper"),
        "ours": ModelFolder.find("rach", work / "ours"),
    }
    entrants = {name: partial(Flsp, predictor=Predictor(each)) for name, each in folders.items()}
    for name in CANDIDATES:
        entrants[name] = partial(Served, pickle.loads((work / f"{name}.pickle").read_bytes()))
    non_causal = ModelFolder.find("rach", work / "paper-centred")
    return [
        _rivals(entrants | {"persistence": Persistence}, truth),
        *(_buffers(name, folders[name], traces, truth) for name in ("shipped", "shipped paper")),
        _buffers("paper-centred", non_causal, centred(traces), truth),
    ]
