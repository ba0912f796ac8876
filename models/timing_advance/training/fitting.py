"""Trains `auto`'s network by likelihood on ever new simulated cells."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from models.folders.folder import ModelFolder
from models.timing_advance.predictor import WEIGHTS
from models.timing_advance.queries import Queries
from models.timing_advance.training import examples
from models.timing_advance.training.features import Described, describe
from models.timing_advance.training.network import Network
from models.timing_advance.units import Floats
from models.training import optimise

BATCH = 512
_DRAWN_AT_ONCE = 100 * BATCH
_PASSES = 2  # over each draw; simulating an example takes about as long as learning from it

# What the network sees, and the two ends of the TA step that the UE was really in.
Batch = tuple[Described, Tensor, Tensor]


def prepare(queries: Queries, distance_m: Floats) -> Batch:
    low_m = distance_m // queries.step_m * queries.step_m
    low, high = (
        torch.tensor(m[:, None], dtype=torch.float32) for m in (low_m, low_m + queries.step_m)
    )
    return describe(torch.from_numpy(queries.rows)), low, high


def pick(batch: Batch, rows: Tensor) -> Batch:
    seen, low, high = batch
    return Described(*(part[rows] for part in seen)), low[rows], high[rows]


def simulated_batches(
    rng: np.random.Generator, macro_share: float = examples.MACRO_SHARE
) -> Iterator[Batch]:
    while True:
        drawn = prepare(*examples.draw(_DRAWN_AT_ONCE, rng, macro_share=macro_share))
        for _ in range(_PASSES):
            for rows in torch.split(torch.randperm(_DRAWN_AT_ONCE), BATCH):
                yield pick(drawn, rows)


def loss(network: Network, batch: Batch) -> Tensor:
    seen, low_m, high_m = batch
    return -network.forward(seen).log_probability(low_m, high_m).mean()


def fit(network: Network, batches: Iterator[Batch], steps: int, rate: float) -> None:
    adam = torch.optim.AdamW(network.parameters(), rate, (0.9, 0.98), weight_decay=0.02, fused=True)
    warm_up_steps = 0.02 * steps + 1
    optimise(
        network, lambda: loss(network, next(batches)), [adam], steps, warm_up_steps=warm_up_steps
    )


def train(steps: int, width: int, seed: int) -> Network:
    """First on cells of any power, then briefly with the usual ones as common as they are."""
    torch.manual_seed(seed)
    rng, network = np.random.default_rng(seed), Network(width)
    fit(network, simulated_batches(rng, 0), steps, 3e-3)
    settle(network, steps // 20, seed)
    return network


def settle(network: Network, steps: int, seed: int) -> None:
    torch.manual_seed(seed)
    fit(network, simulated_batches(np.random.default_rng([seed, 2])), steps, 2e-4)


def from_folder(folder: ModelFolder) -> Network:
    network, weights = Network(folder.card.settings["width"]), folder.arrays(WEIGHTS)
    network.load_state_dict(
        {name: torch.from_numpy(weights[name]) for name in network.state_dict()}
    )
    return network
