"""Turns a trained network into the ONNX that serves it, and keeps its weights."""

import io
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from models.folders.folder import ModelFolder, pack_arrays


def pack_weights(network: nn.Module) -> bytes:
    """For a model folder's `weights.npz`, from which training can carry on."""
    return pack_arrays({name: value.numpy() for name, value in network.state_dict().items()})


def load_weights(network: nn.Module, folder: ModelFolder) -> None:
    arrays = folder.arrays("weights.npz")
    network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})


def to_onnx(
    module: nn.Module,
    inputs: Mapping[str, tuple[Tensor, Sequence[str]]],
    outputs: Sequence[str],
) -> bytes:
    """`inputs` maps each name to an example and to the names of its leading, variable axes.

    Uses the TorchScript exporter: it keeps an LSTM as one ONNX operator of any length, and
    writes no source paths into the graph.
    """
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            tuple(example for example, _ in inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: dict(enumerate(axes)) for name, (_, axes) in inputs.items()},
            opset_version=18,
            dynamo=False,
        )
    return buffer.getvalue()
