"""Fits the paper's methods on one environment, with the settings of its Tables V and VI."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.ensemble import AdaBoostClassifier, GradientBoostingRegressor
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from torch import Tensor, nn

from models.folders.export import to_onnx
from models.folders.sklearn_export import sklearn_to_onnx
from models.timing_advance import paper
from models.timing_advance.queries import Queries
from models.timing_advance.simulation.mobility import SPEEDS_KMH
from models.timing_advance.simulation.pathloss import ENVIRONMENTS
from models.timing_advance.simulation.simulator import Scenario, simulate
from models.timing_advance.units import PAPERS_TOLERANCE_CP, Floats
from models.training import optimise

# Of a wrong "valid", once each cell's valid and invalid TAs weigh the same. The paper's plain
# costs of 5 and 6, picked to reach 90% specificity, refuse nearly every TA in a shadowed 5 km cell.
_SVM_COST, _ADABOOST_COST = 2.8, 3.2
_CELLS = [(radius_m, 15) for radius_m in (1500, 2500, 3500, 5000)] * 2 + [(1500, 60), (2500, 120)]


class _Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.out = nn.LSTM(2, 5, batch_first=True), nn.Linear(5, 1)

    def forward(self, steps: Tensor) -> Tensor:
        """Kilometres moved away from the mast since the held TA."""
        moved_km: Tensor = self.out(self.lstm(steps)[0][:, -1])
        return moved_km


def _draw(
    scenarios: list[Scenario], samples: int, history: int, seed: int
) -> tuple[Queries, Floats]:
    each = samples // len(scenarios)
    tracks = [
        simulate(one, each, history + 1, 1000 * (seed + 1) + i) for i, one in enumerate(scenarios)
    ]
    rows = np.concatenate([track.queries(history).rows for track in tracks])
    distance_m = np.concatenate([track.distance_m[:, -1] for track in tracks])
    return Queries(rows).limited(PAPERS_TOLERANCE_CP), distance_m


def _exported(model: Any, inputs: NDArray[np.float32]) -> bytes:
    options = {"zipmap": False} if hasattr(model, "classes_") else None
    return sklearn_to_onnx(model, "paper", "X", inputs.shape[1], options=options)


def _train_lstm(environment: str, samples: int, seed: int) -> bytes:
    scenarios = [
        Scenario(environment, radius_m, 15, "trajectories", speed, period_s)
        for radius_m in (1500, 5000)
        for speed in SPEEDS_KMH
        for period_s in (20, 40)
    ]
    queries, distance_m = _draw(scenarios, samples, paper.LSTM_HISTORY, seed)
    inputs = torch.from_numpy(paper.lstm_inputs(queries, np.ones(len(queries))))
    moved_km = torch.tensor((distance_m - queries.held_m)[:, None] / 1000, dtype=torch.float32)
    torch.manual_seed(seed)
    lstm = _Lstm()
    batches = [rows for _ in range(10) for rows in torch.split(torch.randperm(len(inputs)), 64)]
    remaining = iter(batches)

    def error_km() -> Tensor:
        rows = next(remaining)
        off_km: Tensor = lstm(inputs[rows]) - moved_km[rows]
        return off_km.abs().mean()

    adam = torch.optim.Adam(lstm.parameters(), 0.01, fused=True)
    optimise(
        lstm, error_km, [adam], len(batches), warm_up_steps=1, decay_share=0.1, description="LSTM"
    )
    return to_onnx(lstm, {"X": (inputs[:2], ["queries"])}, ["moved_km"])


def train(environment: str, samples: int, seed: int) -> tuple[dict[str, bytes], dict[str, Any]]:
    """The model's files, and the settings that go with them."""
    queries, distance_m = _draw([Scenario(environment, *cell) for cell in _CELLS], samples, 1, seed)
    valid = abs(distance_m - queries.held_m) <= queries.tolerance_m
    inputs, labels = paper.single_ta_inputs(queries, np.ones(len(queries))), valid.astype(np.int64)
    valid_share = valid.reshape(len(_CELLS), -1).mean(axis=1).clip(0.02, 0.98)
    odds = np.repeat(valid_share / (1 - valid_share), len(valid) // len(_CELLS))
    svm = SVC().fit(inputs, labels, np.where(valid, 1, _SVM_COST * odds))
    adaboost = AdaBoostClassifier(
        DecisionTreeClassifier(max_depth=3), n_estimators=150, random_state=seed
    )
    adaboost.fit(inputs, labels, np.where(valid, 1, _ADABOOST_COST * odds))
    l2boost = GradientBoostingRegressor(n_estimators=100, random_state=seed)
    l2boost.fit(inputs, distance_m / paper.radius_m(queries))

    exponent = ENVIRONMENTS[environment].exponent
    k = paper.db_per_decade(queries, exponent)
    margins = np.linspace(0, 1.15, 24)  # a little past the bound, as equation 10 allows
    refused = [1 - paper.threshold(queries, k, margin)[~valid].mean() for margin in margins]
    margin = margins[min(int(np.searchsorted(refused, 0.92)), len(margins) - 1)]
    files = {
        "svm.onnx": _exported(svm, inputs),
        "adaboost.onnx": _exported(adaboost, inputs),
        "l2boost.onnx": _exported(l2boost, inputs),
        "lstm.onnx": _train_lstm(environment, samples, seed),
    }
    return files, {
        "environment": environment,
        "exponent": exponent,
        "margin": round(float(margin), 2),
    }
