"""`slotcast rach train`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from models.errors import InputError
from slotcast.invocation import refuse, save_model
from slotcast.options import TRAINED, Seed, TrainOut, about, between
from slotcast.rach_files import FILES, CounterFiles

_FINE_TUNING_STEPS = 2500
_WIDEST_DEFAULT = 512
# The options that train each shipped model.
_PRESETS: dict[str, dict[str, Any]] = {
    "default": {"cells": 12000, "steps": 100_000, "width": 48},
    "paper": {"cells": 1200, "steps": 1700, "width": 64, "rnn": "lstm", "dropout": 0.02},
}


def _defaults(name: str) -> str:
    return f"Default {_PRESETS['default'][name]}, or {_PRESETS['paper'][name]} for the paper's."


def _papers(name: str) -> str:
    return f"With --preset paper. Default {_PRESETS['paper'][name]}."


def train(
    *,
    out: TrainOut = TRAINED,
    preset: Annotated[
        Literal["default", "paper"],
        about("`paper` is the FLSP paper's recursive network and burst detector."),
    ] = "default",
    cells: Annotated[int | None, between(20, text=f"To simulate. {_defaults('cells')}")] = None,
    steps: Annotated[
        int | None, between(1, text=f"{_defaults('steps')} With --from, {_FINE_TUNING_STEPS}.")
    ] = None,
    width: Annotated[
        int | None, between(2, 2500, f"Of the recurrent layers. {_defaults('width')}")
    ] = None,
    rnn: Annotated[Literal["lstm", "gru"] | None, about(_papers("rnn"))] = None,
    dropout: Annotated[float | None, between(0, 0.9, _papers("dropout"))] = None,
    files: Annotated[
        list[Path] | None,
        about(f"Fine-tune the shipped model on {FILES}.", name="--from", consume_multiple=1),
    ] = None,
    counters: CounterFiles = CounterFiles(),
    seed: Seed = 0,
) -> None:
    if files and preset == "paper":
        raise InputError("--from fine-tunes only the default model; leave out --preset paper")
    if files:
        refuse("does not apply to fine-tuning", "cells", "width")
    else:
        refuse("needs --from", CounterFiles)
    if preset != "paper":
        refuse("needs --preset paper", "rnn", "dropout")
        if (width or 0) > _WIDEST_DEFAULT:
            raise InputError(f"--width over {_WIDEST_DEFAULT} needs --preset paper")

    from models.folders.folder import ModelFolder
    from models.rach.evaluation.backtest import for_card
    from models.rach.training import fine_tuning, fitting, paper_training
    from models.reports import results
    from slotcast.tables import show

    out.mkdir(parents=True, exist_ok=True)  # fail now, not after the training
    if files:
        recipe: dict[str, Any] = {"steps": steps or _FINE_TUNING_STEPS}
        folder, tables, warns_worse = fine_tuning.fine_tune(
            ModelFolder.find("rach"), counters.read(files), recipe["steps"], seed
        )
        if warns_worse:
            show(tables)
            raise InputError(f"no model was written: the tuned one warns worse ({warns_worse})")
    else:
        asked = {"cells": cells, "steps": steps, "width": width, "rnn": rnn, "dropout": dropout}
        recipe = _PRESETS[preset] | {k: value for k, value in asked.items() if value is not None}
        folder = (paper_training if preset == "paper" else fitting).train(**recipe, seed=seed)
        tables = for_card(folder, cells=min(200, recipe["cells"] // 5))
    folder.card.scores = results.as_data(tables)
    show(tables)
    print(f"Wrote {save_model(folder, out, **recipe, seed=seed)}; serve it with --model-dir {out}")
