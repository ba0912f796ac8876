"""This project's networks, trained as the rivals are: on their data, for as long."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from models.folders.folder import ModelFolder
from models.rach.evaluation.scoring import savitzky_golay
from models.rach.simulation.runs import Streams
from models.rach.training import fitting, paper_training
from models.rach.training.examples import Recorded, windows
from models.rach.training.network import Network
from models.rach.training.paper_network import PaperNetwork

PREAMBLES = 54  # of the reference cell


def centred(counts):
    """Streams' counts, or traces, through the paper's filter: each slot then holds its future."""
    succeeded, collided = (
        savitzky_golay(series.astype(np.float32)).clip(min=0)
        for series in (counts.succeeded, counts.collided)
    )
    return replace(counts, succeeded=succeeded, collided=collided.clip(max=PREAMBLES - succeeded))


def _within(cpu_s: float, new: Callable, fit: Callable, streams: Streams):
    """Time a few steps, then fit a new network for as many as the rest of the time holds."""
    torch.manual_seed(0)
    batches = windows(streams, fitting.BATCH_CELLS, np.random.default_rng(0), Recorded(True, 1))
    fit(new(), batches, 2)  # imports and first calls
    started, trial_steps = time.process_time(), 24
    fit(new(), batches, trial_steps)
    spent = time.process_time() - started
    network = new()
    fit(network, batches, max(1, int((cpu_s - spent) / spent * trial_steps)))
    return network


def default(streams: Streams, cpu_s: float) -> ModelFolder:
    network = _within(cpu_s, lambda: Network(64), fitting.fit, streams)
    return fitting.export(network, "python -m benchmarks.rivals fit", 0)


def paper_centred(streams: Streams, cpu_s: float) -> ModelFolder:
    filtered = replace(streams, counts=centred(streams.counts))
    network = _within(
        cpu_s, lambda: PaperNetwork(64, "lstm", 0.02), paper_training.fit_paper, filtered
    )
    return paper_training.export(network, "python -m benchmarks.rivals fit", 0)
