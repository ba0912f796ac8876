"""Trains `auto` by likelihood on ever new simulated cells, then sets its validity threshold."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from models.folders.export import load_weights, pack_weights, to_onnx
from models.folders.folder import ModelFolder
from models.timing_advance.queries import ROW_FLOATS, Queries
from models.timing_advance.training import examples, thresholds
from models.timing_advance.training.features import Described, describe
from models.timing_advance.training.network import Network
from models.timing_advance.units import Floats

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


def simulated_batches(rng: np.random.Generator) -> Iterator[Batch]:
    while True:
        drawn = prepare(*examples.draw(_DRAWN_AT_ONCE, rng))
        for _ in range(_PASSES):
            for rows in torch.split(torch.randperm(_DRAWN_AT_ONCE), BATCH):
                yield pick(drawn, rows)


def loss(network: Network, batch: Batch) -> Tensor:
    seen, low_m, high_m = batch
    return -network.distribution(seen).log_probability(low_m, high_m).mean()


def fit(network: Network, batches: Iterable[Batch], steps: int, rate: float) -> None:
    optimiser = torch.optim.AdamW(
        network.parameters(), rate, (0.9, 0.98), weight_decay=0.02, fused=True
    )
    progress = tqdm(range(steps), desc="training", disable=None)
    for step, batch in zip(progress, batches, strict=False):
        optimiser.param_groups[0]["lr"] = rate * min(
            (step + 1) / (0.02 * steps + 1), 1 - step / steps
        )
        optimiser.zero_grad()
        loss(network, batch).backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1, foreach=True)
        optimiser.step()


def train(steps: int, width: int, seed: int) -> Network:
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    rng, network = np.random.default_rng(seed), Network(width)
    fit(network, simulated_batches(rng), steps, 3e-3)
    thresholds.fit_head(network, min(max(30 * steps, 5000), 1_200_000), rng)
    return network


def to_files(network: Network) -> dict[str, bytes]:
    example = torch.ones(2, ROW_FLOATS)
    return {
        "auto.onnx": to_onnx(network, {"rows": (example, ["queries"])}, ["answers"]),
        "weights.npz": pack_weights(network),
    }


def from_folder(folder: ModelFolder) -> Network:
    network = Network(folder.card.settings["width"])
    load_weights(network, folder)
    return network
