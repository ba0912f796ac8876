"""Puts a model folder together: `auto`, the paper's methods, and the card."""

from typing import Any

import numpy as np
import torch
from torch import nn

from models.folders.export import pack_weights, to_onnx
from models.folders.folder import ModelFolder
from models.timing_advance.predictor import GRAPH, SUBJECT, WEIGHTS
from models.timing_advance.queries import ROW_FLOATS
from models.timing_advance.training import fitting, paper_training, thresholds
from models.timing_advance.training.decisions import Decisions
from models.timing_advance.training.network import Network

_PREFIX = "ta"


def train(steps: int, width: int, environment: str, samples: int, seed: int) -> ModelFolder:
    network = fitting.train(steps, width, seed)
    torch.manual_seed(seed)
    examples = min(max(30 * steps, 5000), 600_000)
    threshold = thresholds.fit(network, examples, np.random.default_rng([seed, 1]))
    files, settings = paper_training.train(environment, samples, seed)
    files |= {GRAPH: _graph(network, threshold), WEIGHTS: pack_weights(network)}
    settings |= {"width": width}
    return ModelFolder.new(SUBJECT, files, seed=seed, settings=settings, prefix=_PREFIX)


def _graph(network: Network, threshold: nn.Module) -> bytes:
    """Every axis of the weights is left open, for networks of any width."""
    inputs = {"rows": (torch.ones(2, ROW_FLOATS), ["queries"])}
    for name, weight in network.state_dict().items():
        inputs[name] = weight, [f"{name}.{axis}" for axis in range(weight.ndim)]
    return to_onnx(Decisions(threshold), inputs, ["answers"])


def with_paper_methods(base: ModelFolder, environment: str, samples: int, seed: int) -> ModelFolder:
    """`base` with the paper's methods fitted again, on another environment."""
    return _replacing(base, *paper_training.train(environment, samples, seed), seed)


def with_network(base: ModelFolder, network: Network, seed: int) -> ModelFolder:
    """The thresholds stay, as they do not depend on the weights of a calibrated network."""
    return _replacing(base, {WEIGHTS: pack_weights(network)}, {}, seed)


def _replacing(
    base: ModelFolder, files: dict[str, bytes], settings: dict[str, Any], seed: int
) -> ModelFolder:
    files = {name: base.content(name) for name in base.card.sha256} | files
    settings = base.card.settings | settings
    return ModelFolder.new(SUBJECT, files, seed=seed, settings=settings, prefix=_PREFIX)
