"""Trains the network on simulated cells, and exports it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from models.folders.export import load_weights, pack_weights, to_onnx
from models.folders.folder import ModelFolder
from models.rach.layout import CHANNELS
from models.rach.simulation.runs import Streams, simulate
from models.rach.training.examples import TAIL_SLOTS, WINDOW_SLOTS, Batches, windows
from models.rach.training.losses import loss
from models.rach.training.network import Head, Network, Outputs
from models.rach.training.paper_network import PaperNetwork

# Scenario, whether controllers bar it, and its share of the training cells. The shares are a
# prior: with too few calm cells, the network expects a burst even in one that never has any.
MIX = (
    ("reference", False, 0.25),
    ("reference", True, 0.10),
    ("near-reference", False, 0.04),
    ("near-reference", True, 0.02),
    ("idle", False, 0.08),
    ("steady", False, 0.20),
    ("plateaus", False, 0.04),
    ("bursty", False, 0.07),
    ("few-preambles", False, 0.025),
    ("long-backoff", False, 0.03),
    ("other-slot-length", False, 0.03),
    ("grant-limited", False, 0.025),
    ("grant-limited", True, 0.02),
    ("random", True, 0.07),
)
_STREAM_SLOTS = 8 * WINDOW_SLOTS + TAIL_SLOTS
FIRST_SEED = 2**32  # beyond any seed that `simulate` or `backtest` accepts
BATCH_CELLS = 32
_WARM_UP_STEPS = 100


def training_streams(cells: int, seed: int) -> Streams:
    runs = []
    for scenario, barred, share in MIX:
        count = round(cells * share)
        most = 100 if barred else 250  # each barred run has a delay of its own
        runs += [(scenario, min(most, count - done), barred) for done in range(0, count, most)]
    first_seed = FIRST_SEED * (seed + 1)
    return Streams.stack(
        [
            simulate(scenario, count, _STREAM_SLOTS, first_seed + index, barred)
            for index, (scenario, count, barred) in enumerate(tqdm(runs, "simulating", unit="run"))
        ]
    )


def fit(
    network: Network | PaperNetwork,
    batches: Batches,
    steps: int,
    learning_rate: float = 4e-3,
    stop: Callable[[int], bool] = lambda step: False,
) -> None:
    """Truncated backpropagation, with each stream's state carried from window to window.

    `batches` are of BATCH_CELLS cells. `stop` is asked after each step, counted from 1.
    """
    matrices = [p for p in network.parameters() if p.ndim == 2]
    biases = [p for p in network.parameters() if p.ndim != 2]
    optimisers = (
        torch.optim.Muon(matrices, learning_rate, 0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(biases, learning_rate, weight_decay=0),
    )

    def pace(step: int) -> float:
        return min((step + 1) / _WARM_UP_STEPS, 1, (steps - step) / (0.8 * steps))

    schedules = [torch.optim.lr_scheduler.LambdaLR(each, pace) for each in optimisers]
    state = matrices[0].new_zeros(BATCH_CELLS, network.state_floats)
    torch.set_num_threads(1)  # a second thread gains little at this size
    torch.set_flush_denormal(True)
    for step in tqdm(range(1, steps + 1), "training", unit="step", mininterval=1):
        window, keep = next(batches)
        before = state.detach() * keep
        outputs, state = network.through(window.steps, before, window.steps_seen, window.leftover)
        # A cell state that only ever grows would fail after hours of running.
        drift = (state.abs() - 8).relu().square().mean()
        network.zero_grad()
        torch.autograd.backward(loss(outputs, window) + 0.01 * drift)
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        if stop(step):
            break
    torch.set_flush_denormal(False)


def served(out: Outputs) -> tuple[Tensor, ...]:
    congested_by = 1 - torch.exp(-nn.functional.softplus(out.hazard_logits).cumsum(-1))
    return out.shares, congested_by, out.correlation, out.log_demand


class _ServedHead(nn.Module):
    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, state: Tensor, leftover: Tensor) -> tuple[Tensor, ...]:
        return served(self.head(state.chunk(2, dim=-1)[0], leftover))


def graphs(encoder: nn.Module, head: nn.Module, state_floats: int) -> dict[str, bytes]:
    """Two graphs, because a read, or an update shorter than a step, runs only the head."""
    state = torch.zeros(2, state_floats), ["cells"]
    steps = torch.ones(3, 2, CHANNELS), ["steps", "cells"]
    return {
        "encoder.onnx": to_onnx(encoder, {"steps": steps, "state": state}, ["next_state"]),
        "head.onnx": to_onnx(
            head,
            {"state": state, "leftover": (torch.ones(2, CHANNELS), ["cells"])},
            ["shares", "congested_by", "correlation", "log_demand"],
        ),
    }


def export(network: Network, command: str, seed: int) -> ModelFolder:
    files = graphs(network.encoder, _ServedHead(network.head), network.state_floats)
    files["weights.npz"] = pack_weights(network)
    return ModelFolder.new("rach", files, command, seed, {"width": network.width})


def load_network(folder: ModelFolder) -> Network:
    network = Network(folder.card.settings["width"])
    load_weights(network, folder)
    return network.eval()


def train(cells: int, steps: int, width: int, seed: int) -> ModelFolder:
    torch.manual_seed(seed)
    network = Network(width)
    batches = windows(training_streams(cells, seed), BATCH_CELLS, np.random.default_rng(seed))
    fit(network, batches, steps)
    command = f"slotcast rach train --cells {cells} --steps {steps} --width {width} --seed {seed}"
    return export(network, command, seed)
