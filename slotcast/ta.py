"""`slotcast ta simulate|train|backtest`."""

import shlex
import sys
from argparse import ArgumentParser, Namespace, _ActionsContainer
from pathlib import Path
from typing import TYPE_CHECKING

from models.errors import InputError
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

if TYPE_CHECKING:
    from models.timing_advance.data.logs import Log
    from models.timing_advance.evaluation.backtest import Case
    from models.timing_advance.simulation.simulator import Scenario

# Spelled out here, so that `--help` imports no numpy.
ENVIRONMENTS = ("uma", "umi", "rma")
MOVEMENTS = (
    "scattered", "driven", "trajectories", "manhattan", "counterclockwise", "clockwise", "radial"
)  # fmt: skip
SPEEDS = ("walking", "residential", "motorway", "mixed")
_STEPS, _TUNING_STEPS = 80_000, 2000


def add_scenario_options(parser: _ActionsContainer) -> None:
    """Each is None unless given, so that a command can tell; `scenario` fills in the defaults."""
    parser.add_argument("--environment", choices=ENVIRONMENTS, help="(default uma)")
    parser.add_argument("--movement", choices=MOVEMENTS, help="(default scattered)")
    parser.add_argument("--ue-speed", choices=SPEEDS, help="(default mixed)")
    parser.add_argument(
        "--period-s", type=between(float, 0.1, 86400), help="between a UE's TAs (default 20)"
    )
    parser.add_argument("--power-offset-db", type=between(float, -40, 40), help="from 46 dBm")
    _add_cell_options(parser, "(default 2500 in a simulation)")


def _add_cell_options(parser: _ActionsContainer, radius_help: str) -> None:
    parser.add_argument("--radius-m", type=between(float, 100, 300_000), help=radius_help)
    parser.add_argument("--scs-khz", type=int, choices=[15, 30, 60, 120], help="(default 15)")


def scenario(options: Namespace) -> "Scenario | None":
    """None if no option describes one."""
    from models.timing_advance import units
    from models.timing_advance.simulation.simulator import Scenario

    names = "environment", "movement", "period_s", "power_offset_db", "radius_m", "scs_khz"
    given = {name: getattr(options, name) for name in names} | {"speed": options.ue_speed}
    given = {name: value for name, value in given.items() if value is not None}
    described = Scenario(**given)
    if described.radius_m > (reach_m := units.MAX_TA_INDEX * units.step_m(described.scs_khz)):
        raise InputError(f"--radius-m is past the largest TA, {reach_m:.0f} m at this spacing")
    return described if given else None


def _add_log_options(parser: ArgumentParser) -> None:
    add_column_option(parser)
    parser.add_argument(
        "--ta-unit",
        choices=["index", "ts"],
        default="index",
        help="of the log's TAs; nRF91 modems report ts, 16 to a step" + DEFAULT,
    )


def register(commands: Commands) -> None:
    subject = add_subject(commands, "ta", "Simulate UEs, train the TA models, or score them.")

    parser = add_command(subject, "simulate", simulate)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="npz to write, or a log if .csv"
    )
    parser.add_argument("--ues", type=between(int, 1, 10**6), default=5000, help=DEFAULT)
    parser.add_argument("--steps", type=between(int, 2, 1000), default=10, help="a UE" + DEFAULT)
    add_scenario_options(parser)
    add_seed(parser)

    parser = add_command(subject, "train", train)
    add_train_options(parser)
    parser.add_argument(
        "--steps", type=between(int, 1), help=f"(default {_STEPS}; {_TUNING_STEPS} with --from)"
    )
    parser.add_argument("--width", type=between(int, 2, 512), default=160, help=DEFAULT)
    parser.add_argument(
        "--environment",
        choices=ENVIRONMENTS,
        default="uma",
        help="of the paper's methods" + DEFAULT,
    )
    _add_samples(parser)
    parser.add_argument(
        "--from", dest="log", type=Path, metavar="LOG", help="fine-tune `auto` on this drive log"
    )
    parser.add_argument("--model-dir", type=Path, help="fine-tune this model, not the shipped one")
    _add_log_options(parser)
    _add_cell_options(parser, "of the log's cells, if known")

    parser = add_command(subject, "backtest", backtest)
    parser.add_argument(
        "files",
        type=Path,
        nargs="*",
        metavar="FILE",
        help="a log (CSV, TSV, Parquet) or an npz from `simulate`; else UEs are simulated",
    )
    parser.add_argument(
        "--ues", type=between(int, 2, 10**6), default=5000, help="to simulate" + DEFAULT
    )
    parser.add_argument(
        "--history",
        type=between(int, 1, 12),
        help="TAs that each UE knows (default: all in a file; 1 if scattered, else 9)",
    )
    parser.add_argument(
        "--exponent", type=between(float, 1, 8), default=0, help="of path loss, to tell the methods"
    )
    parser.add_argument(
        "--trained-on", choices=ENVIRONMENTS, help="fit the paper's methods on this one first"
    )
    _add_samples(parser)
    add_scenario_options(parser)
    _add_log_options(parser)
    add_backtest_options(parser)


def _add_samples(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--samples",
        type=between(int, 200, 100_000),
        default=25_000,
        help="to fit them on" + DEFAULT,
    )


def _read_log(path: Path, options: Namespace) -> "Log":
    from models.timing_advance.data.logs import read_log

    cell = options.scs_khz or 15, options.radius_m or 0
    log = read_log(path, dict(options.column), *cell, 16 if options.ta_unit == "ts" else 1)
    print(f"{path.name}: {log.summary}", file=sys.stderr)
    return log


def simulate(options: Namespace) -> None:
    """Write simulated UEs' TAs and RSRPs to a file."""
    from models.timing_advance.data import logs
    from models.timing_advance.simulation import simulator

    described = scenario(options) or simulator.Scenario()
    if options.ues * options.steps > 10**7:
        raise InputError("--ues times --steps should be at most 10,000,000")
    tracks = simulator.simulate(described, options.ues, options.steps, options.seed)
    if options.out.suffix.lower() == ".csv":
        logs.write_log(tracks, options.out)
    elif options.out.suffix.lower() == ".npz":
        tracks.save(options.out)
    else:
        raise InputError("--out should end in .npz or .csv")
    print(f"Wrote {options.ues} UEs of {options.steps} steps, {described}, to {options.out}")


def train(options: Namespace) -> None:
    """Train every method on simulated cells, or fine-tune `auto` on a drive log."""
    from models.folders.folder import ModelFolder
    from models.reports import results
    from models.timing_advance.evaluation import backtest
    from models.timing_advance.predictor import SUBJECT, Predictor
    from models.timing_advance.training import assembly, fine_tuning

    options.out.mkdir(parents=True, exist_ok=True)  # fail now, not after the training
    verdict = f"serve it with --model-dir {options.out}"
    if options.log:
        base, log = ModelFolder.find(SUBJECT, options.model_dir), _read_log(options.log, options)
        command = shlex.join(["slotcast", *sys.argv[1:]])
        steps = options.steps or _TUNING_STEPS
        folder, table, better = fine_tuning.tune(base, log, steps, command, options.seed)
        tables = [table]
        if not better:
            verdict = "it is NO BETTER on the held-out rows, so keep the model that you have"
    else:
        paper = options.environment, options.samples
        folder = assembly.train(options.steps or _STEPS, options.width, *paper, options.seed)
        ues = options.samples // 5
        cases = [backtest.from_scenario(one, ues, options.seed + 2) for one in backtest.STANDARD]
        tables = backtest.score(Predictor(folder), cases, paper_too=False).tables()
    folder.card.scores = results.as_data(tables)
    results.show(tables)
    print(f"Wrote {folder.save(options.out)}; {verdict}")


def _cases(options: Namespace) -> list["Case"]:
    from models.timing_advance.data.tracks import Tracks
    from models.timing_advance.evaluation import backtest
    from models.timing_advance.queries import HISTORY

    if not options.files:
        scenarios = [one] if (one := scenario(options)) else backtest.STANDARD
        size = options.ues, options.seed, options.history, options.exponent
        return [backtest.from_scenario(one, *size) for one in scenarios]
    for name in ("environment", "movement", "ue_speed", "period_s", "power_offset_db"):
        if getattr(options, name) is not None:
            raise InputError(f"--{name.replace('_', '-')} describes a simulation, not a file")
    told = options.history or HISTORY, options.exponent
    return [
        backtest.from_tracks(path.stem, Tracks.load(path), *told)
        if path.suffix.lower() == ".npz"
        else backtest.from_log(path.stem, _read_log(path, options), *told)
        for path in options.files
    ]


def backtest(options: Namespace) -> None:
    """Score every method beside keeping the old TA."""
    from models.folders.folder import ModelFolder
    from models.reports import results
    from models.timing_advance.evaluation.backtest import score
    from models.timing_advance.predictor import SUBJECT, Predictor

    folder, cases = ModelFolder.find(SUBJECT, options.model_dir), _cases(options)
    if options.trained_on:
        from models.timing_advance.training.assembly import with_paper_methods

        folder = with_paper_methods(folder, options.trained_on, options.samples, options.seed)
    scored = score(Predictor(folder), cases)
    results.show(scored.tables(), options.json)
    if options.plots:
        from models.timing_advance.evaluation import figures

        figures.draw(scored, options.plots)
