"""The paper's Tables 4 and 5, and the comparison with the rivals that have been fitted."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.rivals.base import AsMethod
from benchmarks.rivals.ours import centred
from models.folders.folder import ModelFolder
from models.rach.data.traces import Trace
from models.rach.evaluation.backtest import ROLLING_BUFFERS
from models.rach.evaluation.forecasters import Method, Persistence, Rolling, Served
from models.rach.evaluation.scoring import Score, mse_columns, score, share
from models.rach.evaluation.timeline import Timeline
from models.rach.evaluation.truth import FLAG_HORIZONS, Truth
from models.rach.predictor import Predictor
from models.reports.results import ResultTable


def _flag_columns(scored: Score) -> dict[str, float]:
    columns, truth = {}, scored.truth
    pairs = zip(scored.flagged[truth.scored].T, truth.congestion_ahead[truth.scored].T, strict=True)
    for horizon, (flagged, happened) in zip(FLAG_HORIZONS, pairs, strict=True):
        columns[f"precision_{horizon}"] = share((flagged & happened).sum(), flagged.sum())
        columns[f"recall_{horizon}"] = share((flagged & happened).sum(), happened.sum())
    return columns | scored.f1_columns()


def _row(name: str, scored: Score) -> dict:
    return {
        "method": name,
        **mse_columns(scored.mse),
        **mse_columns(scored.filtered_mse, "filtered"),
        "us_per_update": scored.update_us,
        **_flag_columns(scored),
    }


def _buffers(name: str, folder: ModelFolder, inputs: Timeline, truth: Truth) -> ResultTable:
    predictor = Predictor(folder)
    methods = {"flsp": Served(inputs, predictor)}
    methods |= {f"rolling {n}": Rolling(inputs, predictor, n) for n in ROLLING_BUFFERS}
    rows = [_row(label, score(method, truth)) for label, method in methods.items()]
    return ResultTable(name, f"Tables 4 and 5: {name}", rows)


def _rivals(entrants: dict[str, Callable[[Timeline], Method]], truth: Truth) -> ResultTable:
    rows = [_row(name, score(method(truth.timeline), truth)) for name, method in entrants.items()]
    return ResultTable("rivals", "Every entrant, from raw inputs", rows)


def _centred(trace: Trace) -> Trace:
    occupied, collided = centred(trace.occupied, trace.collided)
    return replace(trace, occupied=occupied, collided=collided)


def all_tables(truth: Truth, work: Path) -> list[ResultTable]:
    shipped = {name: ModelFolder.find("rach", shipped=name) for name in ("default", "paper")}
    folders = dict(shipped)
    if (work / "ours").exists():
        folders["ours"] = ModelFolder.find("rach", work / "ours")
    entrants = {name: partial(Served, predictor=Predictor(each)) for name, each in folders.items()}
    for path in sorted(work.glob("*.rival")):
        entrants[path.stem] = partial(AsMethod, pickle.loads(path.read_bytes()))
    tables = [_rivals(entrants | {"persistence": Persistence}, truth)]
    tables += [_buffers(name, folder, truth.timeline, truth) for name, folder in shipped.items()]
    if (work / "paper-centred").exists():
        non_causal = ModelFolder.find("rach", work / "paper-centred")
        inputs = Timeline([_centred(trace) for trace in truth.traces])
        tables.append(_buffers("paper-centred", non_causal, inputs, truth))
    return tables
