"""Gradient boosting on lags: one LightGBM model for each series and each 50 slots ahead."""

import time

import lightgbm
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.rivals.base import HISTORY_STEPS, HORIZON_STEPS, Floats, Rival, to_slots

_SPANS = 8
_ROWS_PER_CPU_S = 3000
_TO_SLOTS = to_slots(_SPANS)
_LAG_EDGES = np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128])  # steps back


def _features(history: Floats) -> Floats:
    """Means of ever longer spans of the past, and the changes that a tree could not work out."""
    series = np.concatenate([history, history.sum(axis=1, keepdims=True)], axis=1)
    sums = series[..., ::-1].cumsum(axis=-1)[..., _LAG_EDGES[1:] - 1]
    lags = np.diff(sums, prepend=0) / np.diff(_LAG_EDGES)
    recent = sums / _LAG_EDGES[1:]
    changes = recent[..., :-2] - recent[..., 2:]
    parts = lags, recent[..., 1:6], changes
    return np.concatenate(parts, axis=-1, dtype=np.float32).reshape(len(history), -1)


def _level(history: Floats) -> Floats:
    return history[..., -4:].mean(axis=-1, keepdims=True)


class Boosting(Rival):
    def __init__(self, **settings: float) -> None:
        self._settings = {"objective": "l2", "num_threads": 1, "verbose": -1, "max_bin": 63}
        self._settings |= settings

    def fit(self, means: Floats, cpu_s: float) -> None:
        """More time buys more rows. Each model keeps its best size on a tenth of the cells."""
        deadline = time.process_time() + cpu_s
        windows = sliding_window_view(means, HISTORY_STEPS + HORIZON_STEPS, axis=-1)
        every = max(1, round(len(means) * windows.shape[2] / (_ROWS_PER_CPU_S * cpu_s)))
        by_cell = windows[:, :, ::every].transpose(0, 2, 1, 3)
        inputs = np.concatenate([_features(cell[..., :HISTORY_STEPS]) for cell in by_cell])
        ahead = by_cell[..., HISTORY_STEPS:].reshape(len(inputs), 2, _SPANS, -1).mean(axis=-1)
        changes = ahead - _level(by_cell[..., :HISTORY_STEPS]).reshape(-1, 2, 1)
        targets = changes.reshape(len(inputs), -1).T.copy()
        cut = len(inputs) // 10
        data = lightgbm.Dataset(inputs[cut:], params=self._settings).construct()
        check = lightgbm.Dataset(inputs[:cut], reference=data, params=self._settings).construct()
        self._models = []
        for done, target in enumerate(targets):
            until = time.process_time() + (deadline - time.process_time()) / (len(targets) - done)
            model = lightgbm.Booster(self._settings, data.set_label(target[cut:]))
            model.add_valid(check.set_label(target[:cut]), "check")
            errors: list[float] = []
            while not errors or time.process_time() < until:
                model.update()
                errors.append(model.eval_valid()[0][2])
            best = model.model_to_string(num_iteration=int(np.argmin(errors)) + 1)
            self._models.append(lightgbm.Booster(model_str=best))

    def forecast(self, history: Floats) -> Floats:
        inputs = _features(history)
        changes = [model.predict(inputs, num_threads=1) for model in self._models]
        spans = np.array(changes, np.float32).T.reshape(-1, 2, _SPANS) + _level(history)
        return spans @ _TO_SLOTS
