"""The predictors that can be served, each run from the files that training wrote."""

import numpy as np

from models.devices.forecast import MEDIAN, Forecast, Method, of_mixture
from models.devices.gaps import Gaps
from models.folders.folder import ModelFolder

TREE_WINDOW = 10
_AT_ONCE = 64  # devices; the graph's working arrays then stay in the CPU's cache


class NetworkMethod:
    def __init__(self, folder: ModelFolder) -> None:
        self._session = folder.session("network.onnx")
        self.size_bytes: int = folder.card.settings["size_bytes"]

    def __call__(self, gaps: Gaps) -> Forecast:
        if len(gaps) > _AT_ONCE:
            parts = [self(gaps[at : at + _AT_ONCE]) for at in range(0, len(gaps), _AT_ONCE)]
            return Forecast(*map(np.concatenate, zip(*parts, strict=True)))
        inputs = {
            "x": gaps.log_ratio,
            "kind": gaps.kind.astype(np.float32),
            "quartiles": gaps.quartiles,
        }
        return of_mixture(*self._session.run(None, inputs))


class TreeMethod:
    """The graph finds the leaf, and a table holds each leaf's quantiles."""

    def __init__(self, folder: ModelFolder) -> None:
        self._session = folder.session("tree.onnx")
        self._quantiles = folder.arrays("leaves.npz")["quantiles"].astype(np.float64)
        self.size_bytes: int = folder.card.settings["size_bytes"]

    def __call__(self, gaps: Gaps) -> Forecast:
        [leaves] = self._session.run(None, {"X": gaps.log_ratio[:, -TREE_WINDOW:].copy()})
        quantiles = self._quantiles[leaves[:, 0].astype(np.intp)]
        return Forecast(quantiles[:, MEDIAN], quantiles)


def load_method(folder: ModelFolder) -> Method:
    return TreeMethod(folder) if folder.card.settings["method"] == "tree" else NetworkMethod(folder)
