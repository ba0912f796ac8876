"""neuralforecast's models. One network forecasts either series, and reads both."""

import time
from typing import Any

import neuralforecast
import numpy as np
import pandas as pd
import torch
from neuralforecast.losses.pytorch import MSE
from pytorch_lightning import Callback

from benchmarks.rivals.base import HORIZON_STEPS, Floats, Rival, to_slots

_TO_SLOTS = to_slots(HORIZON_STEPS)
_CENTRE = _SCALE = 8  # one scale for all windows: the level says how near congestion is


class _Clock(Callback):
    """Lowers the learning rate to zero over the time allowed, as ours does, and then stops."""

    def __init__(self, cpu_s: float) -> None:
        self._cpu_s, self._started = cpu_s, time.process_time()

    def on_train_start(self, *_: Any) -> None:
        self._started = time.process_time()

    def pace(self, step: int) -> float:
        left = 1 - (time.process_time() - self._started) / self._cpu_s
        return max(0, min((step + 1) / 50, 1, left / 0.8))

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        trainer.should_stop = self.pace(trainer.global_step) == 0


class Neural(Rival):
    """`lags`, in steps, add older copies of both series as inputs."""

    def __init__(self, model: str, lags: tuple[int, ...] = (), **settings: Any) -> None:
        self._class, self._lags, self._settings = model, lags, settings

    def _columns(self, means: Floats) -> Floats:
        """[cells * 2, steps, columns]: the series, the other one, which it is, and the lags."""
        own = (means - _CENTRE) / _SCALE
        which = np.broadcast_to(np.float32([[-1], [1]]), own.shape)
        first = max(self._lags, default=0)
        columns = [each[..., first:] for each in (own, own[:, ::-1], which)]
        columns += [each[..., first - n : -n] for n in self._lags for each in (own, own[:, ::-1])]
        return np.stack(columns, axis=-1).reshape(2 * len(means), -1, len(columns))

    def frame(self, means: Floats) -> pd.DataFrame:
        columns = self._columns(means)
        series, steps, count = columns.shape
        names = ["y", *(f"x{index}" for index in range(1, count))]
        return pd.DataFrame(columns.reshape(-1, count), columns=names).assign(
            unique_id=np.arange(series).repeat(steps), ds=np.tile(np.arange(steps), series)
        )

    def fit(self, means: Floats, cpu_s: float) -> None:
        frame, clock = self.frame(means), _Clock(cpu_s)
        model = getattr(neuralforecast.models, self._class)(
            h=HORIZON_STEPS,
            hist_exog_list=[name for name in frame if name.startswith("x")],
            loss=MSE(),
            scaler_type="identity",
            step_size=16,  # it copies every window of a batch's series before it samples some
            max_steps=10**7,
            val_check_steps=10**7,
            lr_scheduler=torch.optim.lr_scheduler.LambdaLR,
            lr_scheduler_kwargs={"lr_lambda": clock.pace},
            callbacks=[clock],
            gradient_clip_val=1,
            accelerator="cpu",
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **self._settings,
        )
        library = neuralforecast.NeuralForecast([model], freq=1)
        library.fit(frame)
        self._model = library.models[0].eval()
        theirs = library.predict(self.frame(means[:2]))[self._class].to_numpy()
        np.testing.assert_allclose(self._steps(means[:2]).ravel(), theirs, atol=1e-3)
        self._model.trainer = None

    def _steps(self, history: Floats) -> Floats:
        """The network is called directly: `predict` spends far longer on its data frames."""
        needed = self._settings["input_size"] + max(self._lags, default=0)
        columns = torch.from_numpy(self._columns(history[..., -needed:]))
        batch = {
            "insample_y": columns[..., :1],
            "insample_mask": torch.ones_like(columns[..., :1]),
            "hist_exog": columns[..., 1:],
            "futr_exog": None,
            "stat_exog": None,
        }
        with torch.inference_mode():
            return self._model.eval()(batch).numpy().reshape(-1, 2, HORIZON_STEPS)

    def forecast(self, history: Floats) -> Floats:
        return (self._steps(history) * _SCALE + _CENTRE) @ _TO_SLOTS
