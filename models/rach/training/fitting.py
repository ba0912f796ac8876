"""Trains a network on simulated cells, and exports it."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from models.folders.export import load_weights, pack_weights, to_onnx
from models.folders.folder import ModelFolder
from models.rach.training import corpus, losses
from models.rach.training.examples import Batches, windows
from models.rach.training.network import Network
from models.rach.training.paper_network import PaperNetwork
from models.training import muon, optimise

BATCH_CELLS = 64
MEDIAN_FROM_STEPS = 18
_SECOND_STAGE_REPEATS = {
    "reference": 3,
    "plateaus": 3,
    "steady": 2,
    "blind": 2,
    "in-step": 3,
    "never-giving-up": 6,
}
# Training has two stages: each one's share of the steps, its rate, where its forecast turns from
# mean to median, and how many times as often it draws a scenario's streams. The second settles
# the weights, and attends to the cells that differ least from persistence.
STAGES: tuple[tuple[float, float, float, dict[str, int]], ...] = (
    (0.72, 7e-3, math.inf, {"reference": 2}),
    (0.28, 1.5e-3, MEDIAN_FROM_STEPS, _SECOND_STAGE_REPEATS),
)


def fit(
    network: Network | PaperNetwork,
    batches: Batches,
    steps: int,
    learning_rate: float = 7e-3,
    median_from_steps: float = MEDIAN_FROM_STEPS,
    stop: Callable[[int], bool] = lambda step: False,
) -> None:
    """Truncated backpropagation, with each stream's state carried from window to window."""
    state = next(network.parameters()).new_zeros(network.state_floats)

    def next_loss() -> Tensor:
        nonlocal state
        window, keep = next(batches)
        before = state.detach() * keep
        outputs, state = network.through(window.steps, before, window.steps_seen, window.leftover)
        # A cell state that only ever grows would fail after hours of running.
        drift = (state.abs() - 8).relu().square().mean()
        return losses.terms(outputs, window, network.steps, median_from_steps).sum() + 0.01 * drift

    optimisers = muon(network, learning_rate, 0.02)
    optimise(network, next_loss, optimisers, steps, decay_share=0.8, stop=stop)


class _ServedHead(nn.Module):
    def __init__(self, network: Network | PaperNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, state: Tensor, leftover: Tensor) -> tuple[Tensor, ...]:
        out = self.network(state, leftover)
        # Softplus, written out: ONNX Runtime's own takes longer than a whole layer.
        hazards = (1 + out.hazard_logits.clamp(max=30).exp()).log()
        congested_by = 1 - torch.exp(-hazards.cumsum(-1))
        served = out.shares, congested_by, out.correlation, out.log_demand
        if out.log_arrivals is None:
            return served
        return *served, (out.log_arrivals.exp() - 0.5).relu()


def graphs(network: Network | PaperNetwork) -> dict[str, bytes]:
    """Two graphs, because a read, or an update shorter than a step, runs only the head."""
    state = torch.zeros(2, network.state_floats), ["cells"]
    rows = torch.ones(3, 2, network.steps.channels)
    head = _ServedHead(network)
    names = ["shares", "congested_by", "correlation", "log_demand", "arrivals"]
    return {
        "encoder.onnx": to_onnx(
            network.encoder, {"steps": (rows, ["steps", "cells"]), "state": state}, ["next_state"]
        ),
        "head.onnx": to_onnx(
            head,
            {"state": state, "leftover": (rows[0], ["cells"])},
            names[: len(head(state[0], rows[0]))],
        ),
    }


def export(network: Network, seed: int) -> ModelFolder:
    files = graphs(network) | {"weights.npz": pack_weights(network)}
    return ModelFolder.new("rach", files, seed=seed, settings=network.settings)


def load_network(folder: ModelFolder) -> Network:
    network = Network(folder.card.settings["width"])
    load_weights(network, folder)
    return network.eval()


def train(cells: int, steps: int, width: int, seed: int) -> ModelFolder:
    torch.manual_seed(seed)
    network = Network(width)
    streams = corpus.simulate(cells, seed, corpus.MIX)
    for stage, (share, rate, median_from_steps, repeats) in enumerate(STAGES):
        drawn = [stream for name, stream in streams for _ in range(repeats.get(name, 1))]
        batches = windows(drawn, network.steps, BATCH_CELLS, np.random.default_rng(seed + stage))
        fit(network, batches, max(round(share * steps), 1), rate, median_from_steps)
    return export(network, seed)
