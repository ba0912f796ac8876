"""`slotcast repetition simulate|train|backtest`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from models.errors import InputError
from models.repetition import grants
from models.repetition.simulation.scenarios import REPORT_ERROR_DB, SCENARIOS
from slotcast.options import (
    DEFAULT,
    Commands,
    add_backtest_options,
    add_command,
    add_seed,
    add_subject,
    add_train_options,
    between,
)

if TYPE_CHECKING:
    from models.repetition.data import Channels


def _add_report_error(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--report-error-db",
        type=between(float, 0, 3),
        default=REPORT_ERROR_DB,
        help="deviation of the error that a report's subcarriers share" + DEFAULT,
    )


def _add_simulation_options(parser: ArgumentParser) -> None:
    parser.add_argument("--scenario", choices=SCENARIOS, default="urban", help=DEFAULT)
    parser.add_argument("--channels", type=between(int, 1, 200_000), default=20_000, help=DEFAULT)
    _add_report_error(parser)


def register(commands: Commands) -> None:
    summary = "Simulate eMTC channels, train the choice of repetitions, or score it."
    subject = add_subject(commands, "repetition", summary)

    parser = add_command(subject, "simulate", simulate)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="npz to write")
    _add_simulation_options(parser)
    add_seed(parser)

    parser = add_command(subject, "train", train)
    add_train_options(parser)
    parser.add_argument(
        "--blocks", type=between(int, 200, 20_000), default=3000, help="to learn from" + DEFAULT
    )
    _add_report_error(parser)

    parser = add_command(subject, "backtest", backtest)
    parser.add_argument(
        "file", type=Path, nargs="?", help="npz of sinr_db and reported_db; else it simulates"
    )
    parser.add_argument(
        "--study",
        choices=["baselines", "scenarios"],
        default="baselines",
        help="what to measure" + DEFAULT,
    )
    parser.add_argument("--ce-mode", choices=get_args(grants.Mode), default="auto", help=DEFAULT)
    parser.add_argument("--configured-max-repetitions", type=int, help="(default none)")
    parser.add_argument(
        "--target-bler",
        type=between(float, grants.MIN_TARGET_BLER, grants.MAX_TARGET_BLER),
        default=grants.DEFAULT_TARGET_BLER,
        help=DEFAULT,
    )
    parser.add_argument(
        "--tbs-bits",
        type=between(int, grants.MIN_TBS_BITS, grants.MAX_TBS_BITS),
        default=grants.DEFAULT_TBS_BITS,
        help=DEFAULT,
    )
    _add_simulation_options(parser)
    add_backtest_options(parser)


def _simulated(options: Namespace) -> "Channels":
    from numpy.random import default_rng

    from models.repetition.simulation import simulator

    scenario, rng = SCENARIOS[options.scenario], default_rng(options.seed)
    return simulator.simulate(scenario, options.channels, options.report_error_db, rng)


def simulate(options: Namespace) -> None:
    """Write simulated channels' true and reported SINR to a file."""
    _simulated(options).save(options.out)
    print(f"Wrote {options.channels} channels to {options.out}")


def train(options: Namespace) -> None:
    """Train and calibrate every method on simulated channels, and score them on others."""
    from models.repetition import training
    from models.repetition.evaluation.backtest import for_card
    from models.reports import results

    options.out.mkdir(parents=True, exist_ok=True)  # fail now, not after the training
    folder = training.train(options.blocks, options.report_error_db, options.seed)
    tables = for_card(folder, count=5 * options.blocks)
    folder.card.scores = results.as_data(tables)
    results.show(tables)
    print(f"Wrote {folder.save(options.out)}; serve it with --model-dir {options.out}")


def backtest(options: Namespace) -> None:
    """Score the served methods beside mean-SINR tables and an oracle."""
    from models.folders.folder import ModelFolder
    from models.repetition.data import Channels
    from models.repetition.evaluation import backtest
    from models.repetition.predictor import Predictor
    from models.reports import results

    try:
        ladder = grants.ladder(options.ce_mode, options.configured_max_repetitions)
    except ValueError as error:
        raise InputError(f"--configured-max-repetitions {error}") from None
    grant = backtest.Grant(ladder.repetitions, options.tbs_bits, options.target_bler)
    predictor = Predictor(ModelFolder.find("repetition", options.model_dir))
    if options.study == "scenarios":
        if options.file or options.plots:
            raise InputError("--study scenarios takes no file and draws no plots; leave them out")
        size = options.channels, options.report_error_db, options.seed
        tables = backtest.across_scenarios(predictor, grant, *size)
    else:
        channels = Channels.load(options.file) if options.file else _simulated(options)
        trial = backtest.Trial(predictor, channels, grant, backtest.METHODS)
        tables = backtest.against_baselines(trial)
        if options.plots:
            from models.repetition.evaluation import figures

            figures.draw(trial, options.plots)
    results.show(tables, options.json)
