"""Turns a fitted scikit-learn model into the ONNX that serves it."""

import warnings
from typing import Any

with warnings.catch_warnings(action="ignore", category=UserWarning):  # of what skl2onnx imports
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType, Int64TensorType

# skl2onnx would declare one score, where ONNX Runtime gives one for each class.
SVM_OUTPUTS = [("label", Int64TensorType([None])), ("scores", FloatTensorType([None, 2]))]


def sklearn_to_onnx(
    model: Any, name: str, input_name: str, features: int, **settings: Any
) -> bytes:
    """`settings` go to skl2onnx."""
    inputs = [(input_name, FloatTensorType([None, features]))]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # skl2onnx's own
        graph = convert_sklearn(model, name, inputs, **settings)
    graph.opset_import.sort(key=lambda opset: opset.domain)  # or the fingerprint varies by run
    return bytes(graph.SerializeToString())
