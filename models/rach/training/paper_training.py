"""Trains the paper's networks, and exports them as the two graphs that the predictor runs."""

import numpy as np
import torch
from torch import Tensor, nn

from models.folders.folder import ModelFolder
from models.rach.training.examples import Batches, Window, windows
from models.rach.training.fitting import BATCH_CELLS, fit, graphs, served, training_streams
from models.rach.training.paper_network import PaperNetwork

_FORECASTS_PER_WINDOW = 12  # each is a recursion of its own to run and differentiate


def fit_paper(network: PaperNetwork, batches: Batches, steps: int) -> None:
    """Fit through the recursion, on a GPU if there is one. The network ends on the CPU."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def thinned() -> Batches:
        for (inputs, *by_forecast), keep in batches:
            some = (rows[:, :_FORECASTS_PER_WINDOW].to(device) for rows in by_forecast)
            yield Window(inputs.to(device), *some), keep.to(device)

    # Wide layers need smaller steps.
    learning_rate = 6e-3 * min(1, 64 / network.encoder.memory_sizes[0]) ** 0.5
    fit(network.to(device), thinned(), steps, learning_rate)
    network.cpu().eval()


class _ServedHead(nn.Module):
    def __init__(self, network: PaperNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, state: Tensor, leftover: Tensor) -> tuple[Tensor, ...]:
        return served(self.network(state, leftover))


def export(network: PaperNetwork, command: str, seed: int) -> ModelFolder:
    files = graphs(network.encoder, _ServedHead(network), network.state_floats)
    return ModelFolder.new("rach", files, command, seed, network.settings, prefix="rach-paper")


def train(cells: int, steps: int, width: int, rnn: str, dropout: float, seed: int) -> ModelFolder:
    torch.manual_seed(seed)
    network = PaperNetwork(width, rnn, dropout)
    batches = windows(training_streams(cells, seed), BATCH_CELLS, np.random.default_rng(seed))
    fit_paper(network, batches, steps)
    command = (
        f"slotcast rach train --preset paper --cells {cells} --steps {steps} --width {width} "
        f"--rnn {rnn} --dropout {dropout} --seed {seed}"
    )
    return export(network, command, seed)
