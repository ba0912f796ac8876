"""This project's networks, trained as the rivals are: on their data, for as long."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from models.folders.folder import ModelFolder
from models.rach.evaluation.truth import savitzky_golay
from models.rach.simulation.runs import Run
from models.rach.training import corpus, fitting, paper_training
from models.rach.training.examples import windows
from models.rach.training.network import Network
from models.rach.training.paper_network import PaperNetwork

PREAMBLES = 54  # of the reference cell


def centred(occupied, collided):
    """Both series through the paper's filter: each slot then holds some of its future."""
    occupied, collided = savitzky_golay(np.array([occupied, collided], "f")).clip(0, PREAMBLES)
    return np.stack([occupied, np.minimum(collided, occupied)])


def _within(cpu_s: float, new: Callable, fit: Callable, streams: list[corpus.Stream]):
    """Time a few steps, then fit a new network for as many as the rest of the time holds."""
    torch.manual_seed(0)
    as_recorded = [replace(stream, recorded=True) for stream in streams]
    batches = windows(as_recorded, new().steps, 32, np.random.default_rng(0))
    fit(new(), batches, 2)  # imports and first calls
    started, trial_steps = time.process_time(), 24
    fit(new(), batches, trial_steps)
    spent = time.process_time() - started
    network = new()
    fit(network, batches, max(1, int((cpu_s - spent) / spent * trial_steps)))
    return network


def default(run: Run, cpu_s: float) -> ModelFolder:
    network = _within(cpu_s, lambda: Network(48), fitting.fit, list(corpus.streams_of(run)))
    return fitting.export(network, 0)


def paper_centred(run: Run, cpu_s: float) -> ModelFolder:
    streams = [replace(each, counts=centred(*each.counts)) for each in corpus.streams_of(run)]
    network = _within(
        cpu_s, lambda: PaperNetwork(64, "lstm", 0.02), paper_training.fit_paper, streams
    )
    return paper_training.export(network, 0)
