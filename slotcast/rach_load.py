"""`slotcast load` for cells."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from models.errors import InputError
from models.rach.simulation.scenarios import SCENARIOS
from slotcast.options import DEFAULT, USUAL_CELLS, between
from slotcast.rach_files import add_file_options, read_files

if TYPE_CHECKING:
    from loadgen.run import Workload

_DISTINCT_CELLS = 100
_DISTINCT_SLOTS = 64000
_USUAL_BULK = 250


def add_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("with --subject rach")
    group.add_argument("--scenario", choices=SCENARIOS, default="reference", help=DEFAULT)
    group.add_argument(
        "--bulk",
        type=between(int, 1, 2000),
        nargs="?",
        const=_USUAL_BULK,
        default=0,
        metavar="N",
        help="send N updates a request (%(const)s if N is left out), not one",
    )
    group.add_argument("--msgpack", action="store_true", help="bulk, with packed arrays")
    group.add_argument(
        "--horizon-slots", type=int, choices=[100, 200, 300, 400], default=200, help=DEFAULT
    )
    add_file_options(group)
    group.add_argument(
        "--control",
        choices=["none", "reactive", "forecast"],
        help="close the loop, and report dropped devices and access delay",
    )
    group.add_argument(
        "--delay-s", type=between(float, 0, 120), default=1.5, help="until barring acts" + DEFAULT
    )


def workload(options: Namespace) -> "Workload":
    from loadgen.rach.sources import ClosedLoop, Replay, Source
    from loadgen.rach.workload import CellLoad, Pace
    from loadgen.run import run_prefix
    from models.rach.data.traces import Traces
    from models.rach.layout import WARM_SLOTS
    from models.rach.simulation import closed_loop, runs
    from models.rach.simulation.scenarios import draw_cells

    bulk = options.bulk or _USUAL_BULK * options.msgpack
    pace = Pace(options.seconds, options.speed, bulk, options.msgpack, options.horizon_slots)
    count = options.cells or USUAL_CELLS
    source: Source
    if options.control and options.replay:
        raise InputError("a recording cannot react to barring; use --control or --replay")
    if options.replay:
        traces = read_files(options.replay, options)
        source = Replay(traces, options.cells or len(traces.preambles))
    elif options.control:
        rules: dict[str, closed_loop.Controller] = {
            "none": closed_loop.no_control,
            "reactive": closed_loop.TUNED_REACTIVE,
        }
        cells = draw_cells(options.scenario, count, options.seed)
        controlled = closed_loop.ControlledCells(cells, options.seed, options.delay_s)
        source = ClosedLoop(controlled, options.control, rules.get(options.control))
    else:
        slots = min(WARM_SLOTS + pace.ticks(runs.UPDATE_SLOTS) * runs.UPDATE_SLOTS, _DISTINCT_SLOTS)
        distinct = min(count, _DISTINCT_CELLS)
        traces = Traces.of(runs.simulate(options.scenario, distinct, slots, options.seed))
        source = Replay(traces, count)
    prefix = run_prefix()
    return CellLoad(source, [f"{prefix}-{index}" for index in range(len(source.preambles))], pace)
