"""`slotcast rach simulate|train|backtest`."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from models.errors import InputError
from models.rach.scenarios import SCENARIOS
from slotcast.options import (
    Commands,
    add_backtest_options,
    add_command,
    add_seed,
    add_subject,
    add_train_options,
    between,
)

if TYPE_CHECKING:
    from models.report import Table

_SIMULATED_SLOTS = 32000


def _add_simulation_options(parser: ArgumentParser) -> None:
    default = " (default %(default)s)"
    parser.add_argument("--scenario", choices=SCENARIOS, default="reference", help=default)
    parser.add_argument("--cells", type=between(int, 1), default=100, help=default)
    parser.add_argument(
        "--slots", type=between(int, 1), default=_SIMULATED_SLOTS, help="a cell" + default
    )


def register(commands: Commands) -> None:
    subject = add_subject(commands, "rach", "Simulate cells, train the forecaster, or score it.")

    parser = add_command(subject, "simulate", simulate)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="npz to write")
    _add_simulation_options(parser)
    add_seed(parser)

    parser = add_command(subject, "train", train)
    add_train_options(parser)
    default = " (default %(default)s)"
    parser.add_argument(
        "--cells", type=between(int, 20), default=7000, help="to simulate" + default
    )
    parser.add_argument("--steps", type=between(int, 1), default=21000, help=default)
    parser.add_argument(
        "--width", type=between(int, 2, 512), default=64, help="of the LSTM" + default
    )

    parser = add_command(subject, "backtest", backtest)
    parser.add_argument(
        "file", type=Path, nargs="?", help="npz of succeeded and collided; else cells are simulated"
    )
    parser.add_argument(
        "--study",
        choices=["baselines", "scenarios", "counters", "uncertainty", "control"],
        default="baselines",
        help="what to measure" + default,
    )
    if_absent = "if the file does not say" + default
    parser.add_argument("--preambles", type=between(int, 4, 64), default=54, help=if_absent)
    parser.add_argument("--slot-ms", type=between(float, 1, 40), default=5, help=if_absent)
    parser.add_argument(
        "--delay-s",
        type=between(float, 0, 120),
        default=1.5,
        help="until a barring change acts, with --study control" + default,
    )
    _add_simulation_options(parser)
    add_backtest_options(parser)


def simulate(options: Namespace) -> None:
    """Write simulated cells' slot counts to a file."""
    from models.rach import streams
    from models.rach.traces import Traces

    simulated = streams.simulate(options.scenario, options.cells, options.slots, options.seed)
    Traces.of(simulated).save(options.out)
    print(f"Wrote {options.cells} cells of {options.slots} slots to {options.out}")


def train(options: Namespace) -> None:
    """Train the forecaster on randomised simulated cells, and score it on others."""
    from models import report
    from models.rach import training
    from models.rach.backtest import for_card

    options.out.mkdir(parents=True, exist_ok=True)  # fail now, not after the training
    folder = training.train(options.cells, options.steps, options.width, options.seed)
    tables = for_card(folder, cells=min(200, options.cells // 5))
    folder.card.scores = report.as_data(tables)
    report.show(tables)
    print(f"Wrote {folder.save(options.out)}; serve it with --model-dir {options.out}")


def backtest(options: Namespace) -> None:
    """Score the served forecaster beside its baselines."""
    from models import report

    if options.plots:
        from models.rach import figures  # fail now if matplotlib is missing
    tables = _study(options)
    report.show(tables, options.json)
    if options.plots:
        figures.plot(tables, options.plots)


def _study(options: Namespace) -> "list[Table]":
    from models.folder import ModelFolder
    from models.rach import backtest, control_study, streams, uncertainty
    from models.rach.predictor import Predictor
    from models.rach.traces import Traces

    predictor = Predictor(ModelFolder.find("rach", options.model_dir))
    size = options.cells, options.slots, options.seed
    if options.study in ("scenarios", "control") and options.file:
        raise InputError(f"--study {options.study} simulates its own cells; leave the file out")
    if options.study == "scenarios":
        return backtest.across_scenarios(predictor, *size)
    if options.study == "control":
        return control_study.study(predictor, options.scenario, *size, options.delay_s)

    if options.file:
        traces = Traces.load(options.file, options.preambles, options.slot_ms)
    else:
        traces = Traces.of(streams.simulate(options.scenario, *size))
    print(f"{options.file or 'Simulated ' + options.scenario}: {traces}", file=sys.stderr)
    if options.study == "counters":
        return backtest.with_coarse_counters(predictor, traces)
    if options.study == "uncertainty":
        return uncertainty.study(predictor, traces)
    return backtest.against_baselines(predictor, traces)
