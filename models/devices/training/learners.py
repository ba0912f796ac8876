"""Fits the tree or a network to examples, and exports it."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.tree import DecisionTreeRegressor

from models.devices.evaluation.examples import Examples
from models.devices.forecast import LEVELS, Method
from models.devices.gap_models import TREE_WINDOW, load_method
from models.devices.training.network import Network, loss
from models.folders.export import load_weights, pack_weights, to_onnx
from models.folders.folder import ModelFolder, pack_arrays
from models.folders.sklearn_export import sklearn_to_onnx
from models.training import muon, optimise

_BATCH = 256
_LEARNING_RATE = 6e-3
_TUNING_RATE = 1e-3
_WARM_UP_STEPS = 50
_TREE_EXAMPLES = 200_000


@dataclass(frozen=True)
class Fitted:
    method: str
    files: dict[str, bytes]
    training_cpu_s: float

    def folder(self, seed: int = 0, profiles: bytes = b"") -> ModelFolder:
        served = (content for name, content in self.files.items() if name != "weights.npz")
        settings = {
            "method": self.method,
            "size_bytes": sum(map(len, served)),
            "training_cpu_s": round(self.training_cpu_s, 1),
        }
        return ModelFolder.new(
            "devices", self.files | {"profiles.npz": profiles}, seed=seed, settings=settings
        )

    def load(self) -> Method:
        return load_method(self.folder())


def fit(
    method: str, examples: Examples, steps: int, seed: int, start: ModelFolder | None = None
) -> Fitted:
    """Learns from exact gaps only. A network may `start` from a saved one's weights."""
    began_s = time.process_time()
    examples = examples[examples.exact]
    if method == "tree":
        files = _fit_tree(examples, seed)
    else:
        files = _fit_network(method, examples, steps, seed, start)
    return Fitted(method, files, time.process_time() - began_s)


def _fit_tree(examples: Examples, seed: int) -> dict[str, bytes]:
    examples = examples[np.random.default_rng(seed).permutation(len(examples))[:_TREE_EXAMPLES]]
    inputs, target = examples.gaps.log_ratio[:, -TREE_WINDOW:], examples.target
    tree = DecisionTreeRegressor(min_samples_leaf=20, max_leaf_nodes=2000, random_state=seed)
    tree.fit(inputs, np.tanh(target))  # bounded, or rare outages would choose the splits
    leaves = tree.apply(inputs)
    quantiles = []
    for row, leaf in enumerate(np.unique(leaves)):
        quantiles.append(np.quantile(target[leaves == leaf], LEVELS))
        tree.tree_.value[leaf] = row
    return {
        "tree.onnx": sklearn_to_onnx(tree, "tree", "X", inputs.shape[1]),
        "leaves.npz": pack_arrays({"quantiles": np.array(quantiles, np.float32)}),
    }


def _fit_network(
    method: str, examples: Examples, steps: int, seed: int, start: ModelFolder | None
) -> dict[str, bytes]:
    torch.manual_seed(seed)
    network = Network(method)
    if start:
        load_weights(network, start)
    gaps = examples.gaps
    arrays = gaps.log_ratio, gaps.kind, gaps.quartiles, examples.target.astype(np.float32)
    tensors = [torch.from_numpy(array) for array in arrays]

    def next_loss() -> torch.Tensor:
        rows = torch.randint(len(examples), (_BATCH,))
        *inputs, target = (tensor[rows].float() for tensor in tensors)
        return loss(*network.kernels(*inputs), target)

    optimisers = muon(network, _TUNING_RATE if start else _LEARNING_RATE, weight_decay=0.01)
    optimise(
        network,
        next_loss,
        optimisers,
        steps,
        warm_up_steps=_WARM_UP_STEPS,
        description=f"training {method}",
    )
    names = "x", "kind", "quartiles"
    samples = {name: (t[:2].float(), ["devices"]) for name, t in zip(names, tensors, strict=False)}
    return {
        "network.onnx": to_onnx(network, samples, ["centres", "widths", "weights"]),
        "weights.npz": pack_weights(network),
    }
