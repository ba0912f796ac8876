"""`slotcast load` for devices."""

import math
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from models.devices.simulation.fleets import FLEETS
from models.errors import InputError
from slotcast.options import DEFAULT, between

if TYPE_CHECKING:
    from loadgen.run import Workload

_USUAL_DEVICES = 200
_DISTINCT_DEVICES = 500
_MOST_FRAMES = 20_000


def add_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("with --subject devices")
    group.add_argument("--fleet", choices=FLEETS, default="mixed", help=DEFAULT)
    group.add_argument(
        "--devices",
        type=between(int, 1, 10**6),
        help=f"(default {_USUAL_DEVICES}, or those of the log)",
    )
    group.add_argument(
        "--uplinks-per-s", type=between(float, 0.1), default=200, help="times --speed" + DEFAULT
    )
    group.add_argument(
        "--route",
        choices=["chirpstack", "tts", "uplinks"],
        default="chirpstack",
        help="a webhook, or /devices/uplinks in bulk" + DEFAULT,
    )


def workload(options: Namespace) -> "Workload":
    from loadgen.devices.workload import WARM_UP_UPLINKS, DeviceLoad, Pace
    from models.devices.data.logs import read_log
    from models.devices.simulation.simulator import simulate

    pace = Pace(options.seconds, options.uplinks_per_s * options.speed, options.route)
    if options.replay:
        if len(options.replay) > 1:
            raise InputError("--replay takes one log of uplinks; join the files first")
        log = read_log(options.replay[0], dict(options.column))
        devices = options.devices or len(log.devices)
    else:
        devices = options.devices or _USUAL_DEVICES
        turns = math.ceil(pace.seconds * pace.uplinks_per_s / devices)
        frames = min(3 * (WARM_UP_UPLINKS + turns), _MOST_FRAMES)  # some are lost
        log = simulate(options.fleet, min(devices, _DISTINCT_DEVICES), frames, options.seed)
    return DeviceLoad(list(log.devices.values()), devices, pace)
