"""Adapts a trained network to a user's traces, and keeps it only if it warns no worse."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError
from models.folders.folder import ModelFolder
from models.rach import layout
from models.rach.data.congestion import busy_share
from models.rach.data.traces import Trace
from models.rach.evaluation.forecasters import Persistence, Served
from models.rach.evaluation.scoring import Score, mse_columns, score, share
from models.rach.evaluation.simulated import traces_of
from models.rach.evaluation.truth import Truth, congestion_of, history_updates, source_of
from models.rach.inputs import LONGEST_TRAINED_BIN_STEPS
from models.rach.predictor import Predictor
from models.rach.simulation.runs import Run, run
from models.rach.simulation.scenarios import bursty_like
from models.rach.training import corpus
from models.rach.training.corpus import FIRST_SEED, Stream
from models.rach.training.examples import side_by_side, windows
from models.rach.training.fitting import export, fit, load_network
from models.reports.results import ResultTable

_TRAINING_END, _VALIDATION_END = 0.7, 0.85  # of each cell's updates
_SHORTEST_CROP_STEPS = 60
_CROPS = 1000
_RECORDED_IN_BATCH, _SIMULATED_IN_BATCH = 20, 12
_SIMULATED_CELLS, _SIMULATED_STEPS, _MOST_SIMULATED_SLOTS = 48, 200, 40_000
_CHECK_EVERY_STEPS = 100
_PATIENCE_CHECKS = 4
_LEARNING_RATE = 1e-3
_CLEAR_GAIN = 0.01
_MOST_LOST, _MOST_FALSE = 0.03, 0.02  # shares, by which a warning may differ through chance


class Tuned(NamedTuple):
    folder: ModelFolder
    tables: list[ResultTable]
    warns_worse: str  # how, if it does; such a model must not be kept


def _period(traces: Sequence[Trace], begin: float, end: float) -> list[Trace]:
    """Each cell between two shares of its length, with earlier slots as unscored history."""
    parts = (
        trace[max(int(len(trace) * begin) - history_updates(trace), 0) : int(len(trace) * end)]
        for trace in traces
    )
    return [part for part in parts if len(part)]


def _unlabelled(trace: Trace) -> bool:
    """A receiver that goes blind hides its storms from the counts."""
    return source_of(trace) == "counts" and math.isfinite(trace.settings.detectable)


def _overloaded(trace: Trace) -> NDArray[np.bool_]:
    """The updates in which most attempts failed, by the counts, however briefly."""
    cell = trace.settings
    full = busy_share(cell.preambles, cell.grants) * cell.preambles * cell.update_slots
    return np.asarray(trace.by_update(trace.occupied).sum(axis=1, dtype=float) > full)


def _steps(trace: Trace) -> float:
    return len(trace) * trace.settings.update_slots / int(layout.step_slots(trace.settings.slot_ms))


def _stream(trace: Trace) -> Stream:
    facts = np.full((corpus.FACTS, len(trace.occupied)), np.nan, np.float16)
    congested = congestion_of(trace)
    # Overloads that are too short to count drop devices all the same. They must not teach calm.
    counted = trace.by_update(congested)[_overloaded(trace)].max(axis=1)
    if not _unlabelled(trace) and 2 * counted.sum() >= len(counted):
        facts[corpus.CONGESTED] = congested
    collided = 0 * trace.occupied if trace.collided is None else trace.collided
    conditions = replace(trace, levers=None).conditions()
    counts = np.stack([trace.occupied, collided])
    return Stream(conditions, counts, facts, trace.settings.bin_slots, recorded=True)


def _crops(traces: Sequence[Trace], rng: np.random.Generator) -> list[Stream]:
    """Stretches with no gap in them, drawn at random."""
    unbroken = [
        trace[first:end]
        for trace in traces
        for edges in [np.flatnonzero(np.append(trace.gaps()[1:], 1)) + 1]
        for first, end in zip([0, *edges], edges, strict=False)
    ]
    if not (unbroken := [each for each in unbroken if _steps(each) >= _SHORTEST_CROP_STEPS]):
        raise InputError(
            f"fine-tuning needs {_SHORTEST_CROP_STEPS // 2} s, and at least {_SHORTEST_CROP_STEPS} "
            "slots, with no gap in the first 70% of a cell"
        )
    steps = np.array([_steps(each) for each in unbroken])
    crops = []
    for drawn in rng.choice(len(steps), min(_CROPS, int(steps.sum()) // 10), p=steps / steps.sum()):
        trace = unbroken[drawn]
        updates = math.ceil(len(trace) * min(corpus.STREAM_STEPS / 2 / steps[drawn], 1))
        first = rng.integers(len(trace) - updates + 1)
        crops.append(_stream(trace[first : first + updates]))
    return crops


def _simulated_like(traces: Sequence[Trace], seed: int, barred: bool) -> Run:
    """Cells with the traces' settings, under bursts of all kinds."""
    rng = np.random.default_rng(seed)
    chosen = rng.integers(len(traces), size=_SIMULATED_CELLS).tolist()
    settings = [traces[i].settings for i in chosen]
    cells = [bursty_like(rng, s.preambles, s.slot_ms, s.grants, s.detectable) for s in settings]
    step_slots = max(int(layout.step_slots(each.slot_ms)) for each in settings)
    slots = min(_SIMULATED_STEPS * step_slots + layout.MAX_HORIZON_SLOTS, _MOST_SIMULATED_SLOTS)
    return run(cells, slots, seed, barred)


def _warning(scored: Score) -> dict[str, float]:
    truth, flagged = scored.truth, scored.flagged[:, 0]
    calm = truth.watched & truth.far & ~truth.congestion_ahead[:, 0]
    overloaded = truth.watched & np.concatenate([_overloaded(trace) for trace in truth.traces])
    return scored.flag_columns() | {
        "overloads_flagged": share((flagged & overloaded).sum(), overloaded.sum()),
        "calm_flagged": share((flagged & calm).sum(), calm.sum()),
        "updates_flagged": share(flagged.sum(), truth.watched.sum()),
    }


def _worse(before: Score, after: Score) -> str:
    """How the second warns worse than the first, or nothing."""
    was, now = _warning(before), _warning(after)
    problems = {
        **{
            name: now[name] < was[name] - _MOST_LOST
            for name in ("drops_flagged", "congestion_flagged", "overloads_flagged")
        },
        "calm_flagged": now["calm_flagged"] > was["calm_flagged"] + _MOST_FALSE,
        # With no truth to go by, the flags that were raised before are taken to be right.
        "updates_flagged": any(map(_unlabelled, before.truth.traces))
        and now["updates_flagged"] < 0.9 * was["updates_flagged"],
    }
    return ", ".join(
        f"{name.replace('_', ' ')} went from {was[name]:.0%} to {now[name]:.0%}"
        for name, found in problems.items()
        if found
    )


def _score(folder: ModelFolder, truth: Truth) -> Score:
    return score(Served(truth.timeline, Predictor(folder)), truth)


def fine_tune(base: ModelFolder, traces: Sequence[Trace], steps: int, seed: int) -> Tuned:
    """Train on the first 70% of each cell, stop early on the next 15%, score on the last 15%.

    Part of each batch is simulated, because recordings show neither the demand that advice rests
    on nor, often, any congestion. For the same reason, other simulated cells test the warning.
    """
    cell = traces[0].settings
    if max(_steps(trace[:1]) for trace in traces) > LONGEST_TRAINED_BIN_STEPS:
        longest = LONGEST_TRAINED_BIN_STEPS * int(layout.step_slots(cell.slot_ms))
        raise InputError(f"fine-tuning takes bins of up to {longest:,} slots")
    rng, network = np.random.default_rng(seed), load_network(base)
    crops = _crops(_period(traces, 0, _TRAINING_END), rng)
    validation = Truth(_period(traces, _TRAINING_END, _VALIDATION_END))
    held_out = Truth(_period(traces, _VALIDATION_END, 1))
    simulated = [
        stream
        for barred in (False, True)
        for stream in corpus.streams_of(_simulated_like(traces, FIRST_SEED + seed + barred, barred))
    ]
    storms = traces_of(_simulated_like(traces, FIRST_SEED + seed + 2, barred=False))
    exam = Truth([trace.coarsened(traces[0].split_known, cell.bin_slots) for trace in storms])
    batches = side_by_side(
        windows(crops, network.steps, _RECORDED_IN_BATCH, rng),
        windows(simulated, network.steps, _SIMULATED_IN_BATCH, rng),
    )

    validated, examined = _score(base, validation), _score(base, exam)
    best, best_mse, best_step = export(copy.deepcopy(network), seed), validated.mse.mean(), 0

    def stop(step: int) -> bool:
        nonlocal best, best_mse, best_step
        if step % _CHECK_EVERY_STEPS == 0 or step == steps:
            candidate = export(copy.deepcopy(network), seed)
            scored = _score(candidate, validation)
            if scored.mse.mean() < best_mse and not (
                _worse(validated, scored) or _worse(examined, _score(candidate, exam))
            ):
                best, best_mse, best_step = candidate, scored.mse.mean(), step
        return step - best_step >= _PATIENCE_CHECKS * _CHECK_EVERY_STEPS

    fit(network.train(), batches, steps, _LEARNING_RATE, stop=stop)
    before, after = _score(base, held_out), _score(best, held_out)
    warnings = [
        {"cells": cells, "model": model, **_warning(scored)}
        for cells, pair in {
            "yours": (before, after),
            "simulated": (examined, _score(best, exam)),
        }.items()
        for model, scored in zip(("before", "after"), pair, strict=True)
    ]
    title = "The warning, on the last 15% and on simulated storms in cells with the same settings"
    tables = [_errors(before, after), ResultTable("warning", title, warnings)]
    return Tuned(best, tables, _worse(before, after))


def _errors(before: Score, after: Score) -> ResultTable:
    truth = before.truth
    persistence, floor = score(Persistence(truth.timeline), truth), truth.noise_floor()
    rows = [
        {"model": name, **mse_columns(s.mse), "above_noise": s.mse.mean() - floor, **s.f1_columns()}
        for name, s in {"persistence": persistence, "before": before, "after": after}.items()
    ]
    was, now = before.mse.mean(), after.mse.mean()
    if now > (1 - _CLEAR_GAIN) * was or math.isclose(was, 0):
        verdict = "NO BETTER than before; keep the model that you have"
    else:
        verdict = f"the MSE fell by {1 - now / was:.0%}"
    return ResultTable(
        "held_out", f"On the last 15% of the traces, which training never saw: {verdict}", rows
    )
