"""`slotcast load` for UEs."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from models.errors import InputError
from slotcast import ta
from slotcast.options import DEFAULT, USUAL_CELLS, between

if TYPE_CHECKING:
    from loadgen.run import Workload


def add_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("with --subject ta")
    group.add_argument(
        "--ues", type=between(int, 1, 100_000), default=200, help="over all cells" + DEFAULT
    )
    group.add_argument(
        "--predictor", choices=["auto", "equation", "l2boost", "lstm"], default="auto", help=DEFAULT
    )
    group.add_argument(
        "--validator",
        choices=["auto", "legacy", "threshold", "svm", "adaboost"],
        default="auto",
        help=DEFAULT,
    )
    ta.add_scenario_options(group)


def workload(options: Namespace) -> "Workload":
    from loadgen.run import run_prefix
    from loadgen.timing_advance.workload import UeLoad
    from models.timing_advance.simulation.simulator import Scenario

    if options.replay:
        raise InputError("UEs are always emulated; score a log with `slotcast ta backtest LOG`")
    prefix = run_prefix()
    cell_ids = [
        f"{prefix}-{index}" for index in range(min(options.cells or USUAL_CELLS, options.ues))
    ]
    return UeLoad(
        ta.scenario(options) or Scenario(),
        cell_ids,
        options.ues,
        options.seconds,
        options.speed,
        {"predictor": options.predictor, "validator": options.validator},
        options.seed,
    )
