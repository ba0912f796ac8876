"""`slotcast load`: the options that every subject's workload shares."""

import os
from argparse import Namespace

from slotcast import devices_load, rach_load
from slotcast.options import Commands, add_command, add_json, add_seed, between

# Each has `add_options(parser)` and `workload(options)`.
WORKLOADS = {
    "rach": rach_load,
    "devices": devices_load,
}


def register(commands: Commands) -> None:
    parser = add_command(commands, "load", load)
    parser.epilog = "The service's key, if it has one, is read from SLOTCAST_API_KEY."
    default = " (default %(default)s)"
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="of the service" + default)
    parser.add_argument("--subject", choices=WORKLOADS, default="rach", help=default)
    parser.add_argument("--cells", type=between(int, 1), default=100, help=default)
    parser.add_argument("--seconds", type=between(float, 0.1), default=10, help="to run" + default)
    parser.add_argument(
        "--speed", type=between(float, 0.01), default=1, help="times real time" + default
    )
    parser.add_argument("--connections", type=between(int, 1, 256), default=8, help=default)
    add_seed(parser)
    add_json(parser)
    for module in WORKLOADS.values():
        module.add_options(parser)


def load(options: Namespace) -> int:
    """Run simulated traffic against a service, and report its speed and accuracy."""
    import uvloop

    from loadgen.client import Target
    from loadgen.run import run
    from models import report

    target = Target(options.url, os.environ.get("SLOTCAST_API_KEY"), options.connections)
    tables, errors = uvloop.run(run(target, WORKLOADS[options.subject].workload(options)))
    report.show(tables, options.json)
    return 1 if errors else 0
