"""`slotcast load`: the options that every subject's workload shares."""

import os
from argparse import Namespace
from pathlib import Path

from slotcast import devices_load, rach_load, ta_load
from slotcast.options import (
    DEFAULT,
    Commands,
    add_column_option,
    add_command,
    add_json,
    add_seed,
    between,
)

# Each has `add_options(parser)` and `workload(options)`.
WORKLOADS = {
    "rach": rach_load,
    "ta": ta_load,
    "devices": devices_load,
}


def register(commands: Commands) -> None:
    parser = add_command(commands, "load", load)
    parser.epilog = "The service's key, if it has one, is read from SLOTCAST_API_KEY."
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="of the service" + DEFAULT)
    parser.add_argument("--subject", choices=WORKLOADS, default="rach", help=DEFAULT)
    parser.add_argument("--cells", type=between(int, 1), help="(default 100, or those replayed)")
    parser.add_argument("--seconds", type=between(float, 0.1), default=10, help="to run" + DEFAULT)
    parser.add_argument(
        "--speed", type=between(float, 0.01), default=1, help="times real time" + DEFAULT
    )
    parser.add_argument("--connections", type=between(int, 1, 256), default=8, help=DEFAULT)
    parser.add_argument(
        "--replay",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="send these recordings, not a simulation",
    )
    add_column_option(parser)
    add_seed(parser)
    add_json(parser)
    for module in WORKLOADS.values():
        module.add_options(parser)


def load(options: Namespace) -> int:
    """Run simulated traffic against a service, and report its speed and accuracy."""
    from loadgen.client import Target
    from loadgen.run import run
    from models.reports import results

    target = Target(options.url, os.environ.get("SLOTCAST_API_KEY"), options.connections)
    tables, errors = run(target, WORKLOADS[options.subject].workload(options))
    results.show(tables, options.json)
    return 1 if errors else 0
