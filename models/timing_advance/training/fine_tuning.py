"""Fine-tunes `auto` on the earlier rows of a real log, and scores it on the later ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from models.errors import InputError
from models.folders.folder import ModelFolder
from models.reports.results import ResultTable
from models.timing_advance.data.logs import Log
from models.timing_advance.evaluation import backtest, scoring
from models.timing_advance.predictor import Predictor
from models.timing_advance.queries import COUNT, Queries
from models.timing_advance.training import assembly, fitting
from models.timing_advance.training.features import Described

_HELD_OUT_SHARE = 0.25
_FEWEST_ROWS, _MOST_ROWS = 200, 200_000
_LOG_ROWS_PER_BATCH = 128
_MOST_PASSES = 20  # over a short log, which more would learn by heart
_LEAST_GAIN = 0.02  # in log loss; less is not worth a model of one's own


def _mixed(own: fitting.Batch, rng: np.random.Generator) -> Iterator[fitting.Batch]:
    """Mostly simulation, so that the model stays right about what the log never shows."""
    for simulated in fitting.simulated_batches(rng):
        real = fitting.pick(own, torch.randint(len(own[1]), (_LOG_ROWS_PER_BATCH,)))
        seen = Described(*(torch.cat(pair) for pair in zip(simulated[0], real[0], strict=True)))
        yield seen, torch.cat([simulated[1], real[1]]), torch.cat([simulated[2], real[2]])


def _scores(name: str, folder: ModelFolder, case: backtest.Case) -> dict[str, Any]:
    results = backtest.score(Predictor(folder), [case], paper_too=False)
    predicted, validated = (
        next(row for row in rows if row["method"] == "auto")
        for rows in (results.predictors, results.validators)
    )
    with torch.no_grad():
        loss = fitting.loss(
            fitting.from_folder(folder), fitting.prepare(case.queries, case.distance_m)
        )
    row = {"model": name} | {key: predicted[key] for key in list(predicted)[2:]}
    return row | {key: validated[key] for key in list(validated)[-2:]} | {"log_loss": float(loss)}


def tune(
    base: ModelFolder, log: Log, steps: int, seed: int
) -> tuple[ModelFolder, ResultTable, bool]:
    """The tuned model, held-out scores before and after, and whether it is better."""
    if not log.ta_index.any():
        raise InputError(
            "the TA is always 0: the phone reports no TA, so there is nothing to learn"
        )
    queries = log.queries()
    learned, held = log.with_learned_cells(queries), queries.rows[:, COUNT] > 0
    later = log.time_s > np.quantile(log.time_s[held], 1 - _HELD_OUT_SHARE)
    train, test = np.flatnonzero(held & ~later), np.flatnonzero(held & later)
    if held.sum() < _FEWEST_ROWS or not len(test):
        raise InputError(
            f"the log has {held.sum()} rows that follow an earlier TA; "
            f"fine-tuning needs at least {_FEWEST_ROWS}, spread over time"
        )
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    train, test = rng.permutation(train)[:_MOST_ROWS], rng.permutation(test)[:_MOST_ROWS]
    both = Queries(np.concatenate([queries.rows[train], learned.rows[train]]))
    own = fitting.prepare(both, np.tile(log.distance_m[train], 2))
    network = fitting.from_folder(base)
    steps = min(steps, _MOST_PASSES * len(train) // _LOG_ROWS_PER_BATCH)
    fitting.fit(network, _mixed(own, rng), steps, 2e-4)
    tuned = assembly.with_network(base, network, seed)

    case = backtest.Case("held out", queries[test], learned[test], log.distance_m[test])
    before, after = _scores("before", base, case), _scores("after", tuned, case)
    kept = scoring.prediction_scores(
        case.queries.held_m, scoring.Truth.of(case.queries, case.distance_m)
    )
    baseline = dict.fromkeys(before) | {"model": backtest.KEEP, "asked": len(test)} | kept
    better = (
        after["fallback_percent"] <= before["fallback_percent"]
        and after["log_loss"] < before["log_loss"] - _LEAST_GAIN
        and not after["specificity_percent"] < min(before["specificity_percent"], 90)
    )
    title = "The latest quarter of the log, which training never saw"
    return tuned, ResultTable("held_out", title, [baseline, before, after]), better
