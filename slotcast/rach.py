"""`slotcast rach simulate|train|backtest`."""

import io
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stderr
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from models.errors import InputError
from models.rach.simulation.scenarios import SCENARIOS
from slotcast.options import (
    DEFAULT,
    Commands,
    add_backtest_options,
    add_column_option,
    add_command,
    add_seed,
    add_subject,
    add_train_options,
    between,
)
from slotcast.rach_files import FILES, add_file_options, read_files

if TYPE_CHECKING:
    from models.rach.evaluation.scoring import Score
    from models.reports.results import ResultTable

_FINE_TUNING_STEPS = 2500
_WIDEST_DEFAULT = 512
# The options that train each shipped model.
_PRESETS: dict[str, dict[str, Any]] = {
    "default": {"cells": 7000, "steps": 21000, "width": 64},
    "paper": {"cells": 1200, "steps": 1700, "width": 64, "rnn": "lstm", "dropout": 0.02},
}


def _defaults(name: str) -> str:
    return f"(default {_PRESETS['default'][name]}, or {_PRESETS['paper'][name]} for the paper's)"


def _add_simulation_options(parser: ArgumentParser) -> None:
    parser.add_argument("--scenario", choices=SCENARIOS, default="reference", help=DEFAULT)
    parser.add_argument("--cells", type=between(int, 1), default=100, help=DEFAULT)
    parser.add_argument("--slots", type=between(int, 1), default=32000, help="a cell" + DEFAULT)


def register(commands: Commands) -> None:
    subject = add_subject(commands, "rach", "Simulate cells, train the forecaster, or score it.")

    parser = add_command(subject, "simulate", simulate)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="npz to write")
    _add_simulation_options(parser)
    add_seed(parser)

    parser = add_command(subject, "train", train)
    add_train_options(parser)
    parser.add_argument(
        "--preset",
        choices=list(_PRESETS),
        default="default",
        help="`paper` is the FLSP paper's recursive network and burst detector" + DEFAULT,
    )
    parser.add_argument(
        "--steps",
        type=between(int, 1),
        help=f"{_defaults('steps')}; with --from, at most {_FINE_TUNING_STEPS}",
    )
    parser.add_argument("--cells", type=between(int, 20), help=f"to simulate {_defaults('cells')}")
    parser.add_argument(
        "--width",
        type=between(int, 2, 2500),
        help=f"of the recurrent layers (default {_PRESETS['default']['width']}); "
        f"over {_WIDEST_DEFAULT} needs --preset paper",
    )
    parser.add_argument(
        "--rnn",
        choices=["lstm", "gru"],
        help=f"with --preset paper (default {_PRESETS['paper']['rnn']})",
    )
    parser.add_argument(
        "--dropout",
        type=between(float, 0, 0.9),
        help=f"with --preset paper (default {_PRESETS['paper']['dropout']})",
    )
    parser.add_argument(
        "--from",
        dest="files",
        type=Path,
        nargs="+",
        metavar="FILE",
        help=f"fine-tune the shipped model on {FILES}",
    )
    add_file_options(parser)
    add_column_option(parser)

    parser = add_command(subject, "backtest", backtest)
    parser.add_argument(
        "files", type=Path, nargs="*", metavar="FILE", help=f"{FILES}; else cells are simulated"
    )
    parser.add_argument(
        "--study",
        choices=["baselines", "scenarios", "counters", "uncertainty", "control"],
        default="baselines",
        help="what to measure" + DEFAULT,
    )
    parser.add_argument(
        "--delay-s",
        type=between(float, 0, 120),
        default=1.5,
        help="until a barring change acts, with --study control" + DEFAULT,
    )
    parser.add_argument(
        "--rach-model",
        choices=list(_PRESETS),
        default="default",
        help="the shipped model to score" + DEFAULT,
    )
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a report with plots")
    add_file_options(parser)
    add_column_option(parser)
    _add_simulation_options(parser)
    add_backtest_options(parser)


def simulate(options: Namespace) -> None:
    """Write simulated cells' slot counts to a file."""
    from models.rach.data.traces import Traces
    from models.rach.simulation import runs

    if options.out.suffix.lower() != ".npz":
        raise InputError("--out should end in .npz")
    simulated = runs.simulate(options.scenario, options.cells, options.slots, options.seed)
    Traces.of(simulated).save(options.out)
    print(f"Wrote {options.cells} cells of {options.slots} slots to {options.out}")


def _recipe(options: Namespace) -> dict[str, Any]:
    """The preset's training options, overridden by those given."""
    given = {
        name: value for name in _PRESETS["paper"] if (value := vars(options)[name]) is not None
    }
    if options.preset == "paper":
        if options.files:
            raise InputError("--from fine-tunes only the default model; leave out --preset paper")
    elif extra := sorted(given.keys() - _PRESETS["default"].keys()):
        raise InputError(f"--{extra[0]} needs --preset paper")
    elif given.get("width", 0) > _WIDEST_DEFAULT:
        raise InputError(f"--width over {_WIDEST_DEFAULT} needs --preset paper")
    return _PRESETS[options.preset] | given


def train(options: Namespace) -> None:
    """Train the forecaster on randomised simulated cells, or fine-tune it on your traces."""
    recipe = _recipe(options)

    from models.folders.folder import ModelFolder
    from models.rach.evaluation.backtest import for_card
    from models.rach.training import fine_tuning, fitting, paper_training
    from models.reports import results

    options.out.mkdir(parents=True, exist_ok=True)  # fail now, not after the training
    if options.files:
        steps = options.steps or _FINE_TUNING_STEPS
        names = " ".join(path.name for path in options.files)
        command = f"slotcast rach train --from {names} --steps {steps} --seed {options.seed}"
        traces = read_files(options.files, options)
        folder, *tables = fine_tuning.fine_tune(
            ModelFolder.find("rach"), traces, steps, options.seed, command
        )
    else:
        trainer = paper_training if options.preset == "paper" else fitting
        folder = trainer.train(**recipe, seed=options.seed)
        tables = for_card(folder, cells=min(200, recipe["cells"] // 5))
    folder.card.scores = results.as_data(tables)
    results.show(tables)
    print(f"Wrote {folder.save(options.out)}; serve it with --model-dir {options.out}")


def backtest(options: Namespace) -> None:
    """Score the served forecaster beside its baselines."""
    from models.reports import results
    from models.reports.html_report import write_html

    if options.plots or options.html:
        from models.rach.evaluation import figures  # fail now if matplotlib is missing
    subject, tables, scored = _study(options)
    results.show(tables, options.json)
    if options.plots:
        figures.plot(tables, scored, options.plots)
    if options.html:
        with TemporaryDirectory() as plots, redirect_stderr(io.StringIO()):
            figures.plot(tables, scored, Path(plots))
            write_html(options.html, "slotcast RACH backtest", subject, tables, Path(plots))
        print(f"Wrote {options.html}", file=sys.stderr)


def _study(options: Namespace) -> "tuple[str, list[ResultTable], Score | None]":
    """What was scored, the tables, and the model's own score where the plots need it."""
    from models.folders.folder import ModelFolder
    from models.rach.data.traces import Traces
    from models.rach.evaluation import backtest, control_study, uncertainty
    from models.rach.predictor import Predictor
    from models.rach.simulation import runs

    predictor = Predictor(ModelFolder.find("rach", options.model_dir, options.rach_model))
    size = options.cells, options.slots, options.seed
    subject = f"Model {predictor.fingerprint} on simulated cells"
    if options.study in ("scenarios", "control") and options.files:
        raise InputError(f"--study {options.study} simulates its own cells; leave the files out")
    if options.study == "scenarios":
        return subject, backtest.across_scenarios(predictor, *size), None
    if options.study == "control":
        return (
            subject,
            control_study.study(predictor, options.scenario, *size, options.delay_s),
            None,
        )

    if options.files:
        traces = read_files(options.files, options)
        names = ", ".join(path.name for path in options.files)
        subject = f"Model {predictor.fingerprint} on {names}: {traces}"
    else:
        traces = Traces.of(runs.simulate(options.scenario, *size))
        subject += f" ({options.scenario}): {traces}"
    if options.study == "counters":
        return subject, backtest.with_coarse_counters(predictor, traces), None
    if options.study == "uncertainty":
        return subject, uncertainty.study(predictor, traces), None
    scores = backtest.compare(predictor, traces, backtest.ROLLING_BUFFERS)
    return subject, backtest.against_baselines(scores), scores["flsp"]
