"""Adapts a trained network to a user's traces, and says honestly whether that helped."""

import copy
import math
from dataclasses import replace

import numpy as np

from models.errors import InputError
from models.folders.folder import ModelFolder
from models.rach.data.traces import NO_UPDATE, Traces
from models.rach.evaluation.episodes import runs
from models.rach.evaluation.forecasters import Flsp, Persistence
from models.rach.evaluation.scoring import HISTORY_SLOTS, Score, Truth, mse_columns, score
from models.rach.layout import LONGEST_TRAINED_BIN_SLOTS
from models.rach.predictor import Predictor
from models.rach.simulation.runs import Streams, simulate
from models.rach.simulation.simulator import Counts
from models.rach.training.examples import TAIL_SLOTS, WINDOW_SLOTS, Recorded, side_by_side, windows
from models.rach.training.fitting import BATCH_CELLS, FIRST_SEED, export, fit, load_network
from models.reports.results import ResultTable

_TRAINING_END, _VALIDATION_END = 0.7, 0.85  # of each cell's updates
_CROP_SLOTS = 3 * WINDOW_SLOTS + TAIL_SLOTS
_CROPS = 2000
_SIMULATED_IN_BATCH = 8
_SIMULATED_CELLS = 64
_CHECK_EVERY_STEPS = 100
_PATIENCE_CHECKS = 4
_LEARNING_RATE = 1.5e-3
_CLEAR_GAIN = 0.01


def _period(traces: Traces, begin: float, end: float) -> Traces:
    """Each cell between two shares of its length, with earlier slots as unscored history."""
    starts, slots = traces.start_slots, traces.update_slots
    lengths = (starts != NO_UPDATE).sum(axis=1, keepdims=True)
    first = np.maximum((lengths * begin).astype(int) - -(-HISTORY_SLOTS // slots), 0)
    last = (lengths * end).astype(int)
    chosen = first + np.arange((last - first).max())
    past_end, chosen = chosen >= last, np.minimum(chosen, starts.shape[1] - 1)
    cells = np.arange(len(starts))[:, None]
    succeeded, collided = (
        counts.reshape(len(starts), -1, slots)[cells, chosen].reshape(len(starts), -1)
        for counts in (traces.succeeded, traces.collided)
    )
    kept_starts = np.where(past_end, NO_UPDATE, starts[cells, chosen])
    return replace(traces, succeeded=succeeded, collided=collided, recorded_starts=kept_starts)


def _crops(traces: Traces, rng: np.random.Generator) -> Streams:
    """Stretches with no gap in them, drawn at random, each starting on a bin."""
    slots, stride = traces.update_slots, traces.bin_slots
    spans = [
        (cell, (first - 1) * slots, end * slots - _CROP_SLOTS)
        for cell, joined in enumerate(traces.gaps() == 0)
        for first, end in runs(joined[1:]) + 1
        if (end - first + 1) * slots >= _CROP_SLOTS
    ]
    if not spans:
        raise InputError(
            f"fine-tuning needs {_CROP_SLOTS:,} slots with no gap in the first 70% of a cell"
        )
    cell, first, last = np.array(spans).T
    choices = (last - first) // stride + 1
    drawn = rng.choice(len(spans), _CROPS, p=choices / choices.sum())
    starts, cell = first[drawn] + rng.integers(choices[drawn]) * stride, cell[drawn]
    succeeded, collided = (
        np.stack(
            [counts[c, start : start + _CROP_SLOTS] for c, start in zip(cell, starts, strict=True)]
        )
        for counts in (traces.succeeded, traces.collided)
    )
    unknown = np.zeros(succeeded.shape, np.uint16), np.full(succeeded.shape, 100, np.uint8)
    settings = traces.preambles[cell], traces.slot_ms[cell], np.full(_CROPS, 4.0)
    return Streams(Counts(succeeded, collided, *unknown), *settings, np.full(_CROPS, np.nan))


def _score(folder: ModelFolder, truth: Truth) -> Score:
    return score(Flsp(truth.traces, Predictor(folder)), truth)


def fine_tune(
    base: ModelFolder, traces: Traces, steps: int, seed: int, command: str
) -> tuple[ModelFolder, ResultTable]:
    """Train on the first 70% of each cell, stop early on the next 15%, score on the last 15%.

    A quarter of each batch is simulated barred traffic. Recordings do not show the demand behind
    barring, and without it the network would forget how to advise.
    """
    if traces.bin_slots > LONGEST_TRAINED_BIN_SLOTS:
        raise InputError(f"fine-tuning takes bins of up to {LONGEST_TRAINED_BIN_SLOTS} slots")
    rng = np.random.default_rng(seed)
    crops = _crops(_period(traces, 0, _TRAINING_END), rng)
    validation = Truth(_period(traces, _TRAINING_END, _VALIDATION_END))
    held_out = Truth(_period(traces, _VALIDATION_END, 1))
    simulated = simulate(
        "near-reference", _SIMULATED_CELLS, _CROP_SLOTS, FIRST_SEED + seed, barred=True
    )
    batches = side_by_side(
        windows(
            crops,
            BATCH_CELLS - _SIMULATED_IN_BATCH,
            rng,
            Recorded(traces.split_known, traces.bin_slots),
        ),
        windows(simulated, _SIMULATED_IN_BATCH, rng),
    )

    network = load_network(base)
    best = export(copy.deepcopy(network), command, seed)
    best_mse, best_step = _score(best, validation).mse.mean(), 0

    def stop(step: int) -> bool:
        nonlocal best, best_mse, best_step
        if step % _CHECK_EVERY_STEPS == 0 or step == steps:
            candidate = export(copy.deepcopy(network), command, seed)
            if (mse := _score(candidate, validation).mse.mean()) < best_mse:
                best, best_mse, best_step = candidate, mse, step
        return step - best_step >= _PATIENCE_CHECKS * _CHECK_EVERY_STEPS

    fit(network.train(), batches, steps, _LEARNING_RATE, stop)
    return best, _verdict(base, best, held_out)


def _verdict(base: ModelFolder, tuned: ModelFolder, truth: Truth) -> ResultTable:
    scores = {
        "persistence": score(Persistence(truth.traces), truth),
        "before": _score(base, truth),
        "after": _score(tuned, truth),
    }
    floor = truth.noise_floor()
    rows = [
        {"model": name, **mse_columns(s.mse), "above_noise": s.mse.mean() - floor, **s.f1_columns()}
        for name, s in scores.items()
    ]
    before, after = scores["before"].mse.mean(), scores["after"].mse.mean()
    if after > (1 - _CLEAR_GAIN) * before or math.isclose(before, 0):
        verdict = "NO BETTER than before; keep the model that you have"
    else:
        verdict = f"the MSE fell by {1 - after / before:.0%}"
    return ResultTable(
        "held_out", f"On the last 15% of the traces, which training never saw: {verdict}", rows
    )
