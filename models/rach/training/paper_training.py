"""Trains the paper's networks, and exports them as the two graphs that the predictor runs."""

import math

import numpy as np
import torch

from models.folders.folder import ModelFolder
from models.rach.training import corpus
from models.rach.training.examples import Batches, Window, windows
from models.rach.training.fitting import fit, graphs
from models.rach.training.paper_network import PaperNetwork

BATCH_CELLS = 32
_FORECASTS = np.s_[:, ::3]  # each is a recursion of its own to run and differentiate


def fit_paper(network: PaperNetwork, batches: Batches, steps: int) -> None:
    """Fit through the recursion, on a GPU if there is one. The network ends on the CPU."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def thinned() -> Batches:
        for (inputs, *by_forecast), keep in batches:
            some = (rows[_FORECASTS].to(device) for rows in by_forecast)
            yield Window(inputs.to(device), *some), keep.to(device)

    # Wide layers need smaller steps.
    learning_rate = 6e-3 * min(1, 64 / network.encoder.memory_sizes[0]) ** 0.5
    fit(network.to(device), thinned(), steps, learning_rate, math.inf)
    network.cpu().eval()


def export(network: PaperNetwork, seed: int) -> ModelFolder:
    files = graphs(network)
    return ModelFolder.new("rach", files, seed=seed, settings=network.settings, prefix="rach-paper")


def train(cells: int, steps: int, width: int, rnn: str, dropout: float, seed: int) -> ModelFolder:
    torch.manual_seed(seed)
    network = PaperNetwork(width, rnn, dropout)
    # Its steps say nothing of limits or slow slots, so it learns only from cells without them.
    streams = [stream for _, stream in corpus.simulate(cells, seed, corpus.MIX)]
    unusable = network.steps.unusable(np.array([stream.conditions for stream in streams]))
    streams = [stream for row, stream in enumerate(streams) if row not in unusable]
    rng = np.random.default_rng(seed)
    fit_paper(network, windows(streams, network.steps, BATCH_CELLS, rng), steps)
    return export(network, seed)
