"""`slotcast devices simulate|train|backtest`."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from models.devices.simulation.fleets import FLEETS, LEARNERS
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
    from models.devices.simulation.simulator import Log

_LOG = (
    "CSV or Parquet of device_id and time, with fcnt, sf, rssi_dbm, snr_db, payload_bytes if known"
)
_RIVALS_DEVICES = 3000
_BASELINES_DEVICES = 150


def _add_simulation_options(parser: ArgumentParser) -> None:
    parser.add_argument("--fleet", choices=FLEETS, default="mixed", help=DEFAULT)
    parser.add_argument("--devices", type=between(int, 1, 10**6), default=290, help=DEFAULT)
    parser.add_argument(
        "--frames", type=between(int, 10, 10**5), default=400, help="sent by each" + DEFAULT
    )


def _add_learning_options(parser: ArgumentParser, methods: tuple[str, ...], purpose: str) -> None:
    parser.add_argument("--methods", nargs="*", choices=LEARNERS, default=methods, help=purpose)
    parser.add_argument(
        "--steps", type=between(int, 1), default=1000, help="for each network" + DEFAULT
    )


def register(commands: Commands) -> None:
    subject = add_subject(commands, "devices", "Simulate devices, fit their models, or score them.")

    parser = add_command(subject, "simulate", simulate)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="csv, csv.gz or parquet to write"
    )
    _add_simulation_options(parser)
    parser.add_argument(
        "--drift", type=between(float, 0, 0.9), default=0, help="0.1 varies each pace by up to 10%%"
    )
    add_seed(parser)

    parser = add_command(subject, "train", train)
    parser.add_argument("--from", dest="file", type=Path, metavar="LOG", help=_LOG)
    add_column_option(parser)
    add_train_options(parser)
    _add_learning_options(parser, LEARNERS, "to try (default all)")
    parser.add_argument(
        "--devices", type=between(int, 10), default=_RIVALS_DEVICES, help="to simulate" + DEFAULT
    )

    parser = add_command(subject, "backtest", backtest)
    parser.add_argument("file", type=Path, nargs="?", help=_LOG + "; else devices are simulated")
    add_column_option(parser)
    _add_learning_options(parser, (), "also train these on simulated devices, and score them")
    parser.add_argument(
        "--study",
        choices=["baselines", "drift"],
        default="baselines",
        help="what to measure" + DEFAULT,
    )
    _add_simulation_options(parser)
    add_backtest_options(parser)


def _read(options: Namespace) -> "Log | None":
    from models.devices.data.logs import read_log

    return read_log(options.file, dict(options.column)) if options.file else None


def simulate(options: Namespace) -> None:
    """Write a simulated fleet's uplinks to a log."""
    from models.devices.data.logs import write_log
    from models.devices.simulation import simulator

    log = simulator.simulate(options.fleet, options.devices, options.frames, options.seed)
    if options.drift:
        log = simulator.drifted(log, options.drift, options.seed)
    write_log(log, options.out)
    uplinks = sum(map(len, log.devices.values()))
    print(f"Wrote {uplinks} uplinks of {options.devices} devices to {options.out}")


def train(options: Namespace) -> None:
    """Fit profiles and predictors to a log or to simulated devices, and keep the best."""
    log = _read(options)
    from models.devices.training import fitting
    from models.errors import InputError
    from models.reports import results

    if not (log or options.methods):
        raise InputError("name one or more --methods, or a log to tune the shipped model --from")
    options.out.mkdir(parents=True, exist_ok=True)  # fail now, not after the training
    command = ["slotcast", "devices", "train", *(["--from", options.file.name] if log else [])]
    command += [f"--column={name}={header}" for name, header in options.column]
    command += ["--methods", *options.methods]
    for name in ("steps", "devices", "seed"):
        command += [f"--{name}", str(getattr(options, name))]
    plan = fitting.Plan(options.methods, options.steps, options.devices, options.seed)
    folder, clusters, tables = fitting.train(log, plan, shlex.join(command))
    results.show(tables)
    print(f"Wrote {folder.save(options.out)}; serve it with --model-dir {options.out}")
    clusters.plot(options.out / "devices-profiles.png")


def backtest(options: Namespace) -> None:
    """Score the served predictor beside its baselines, and beside the other methods if asked."""
    from models.devices.evaluation import backtest
    from models.devices.evaluation.examples import Examples
    from models.devices.simulation import simulator
    from models.folders.folder import ModelFolder
    from models.reports import results

    entrants = [backtest.served(ModelFolder.find("devices", options.model_dir))]
    log = _read(options) or simulator.simulate(
        options.fleet, options.devices, options.frames, options.seed
    )
    examples = Examples.of(log)
    devices = _RIVALS_DEVICES if options.methods else _BASELINES_DEVICES
    training = Examples.of(backtest.training_log(devices, options.seed))
    for method in options.methods:
        from models.devices.training.learners import fit

        fitted = fit(method, training, options.steps, options.seed)
        entrants.append(backtest.Entrant(method, fitted.load(), fitted.training_cpu_s))
    entrants += backtest.baselines(training)
    if options.study == "drift":
        tables = backtest.under_drift(entrants, log, options.seed, options.plots)
    else:
        tables = backtest.compare(entrants, examples, options.plots)
    results.show(tables, options.json)
