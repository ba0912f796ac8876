"""`slotcast load` for devices."""

import math
from pathlib import Path
from typing import Annotated, Literal

from models.devices.simulation.fleets import FLEETS
from slotcast.invocation import refuse
from slotcast.load_options import LoadOptions
from slotcast.options import Columns, about, between, one_of, renamed

_USUAL_DEVICES = 200
_DISTINCT_DEVICES = 500
_MOST_FRAMES = 20_000


def load(
    *,
    options: LoadOptions = LoadOptions(),
    fleet: Annotated[str, one_of(FLEETS, metavar="NAME")] = "mixed",
    devices: Annotated[
        int | None, between(1, 10**6, f"Default {_USUAL_DEVICES}, or those of the log.")
    ] = None,
    uplinks_per_s: Annotated[float, between(0.1, text="Times --speed.")] = 200,
    route: Annotated[
        Literal["chirpstack", "tts", "uplinks"], about("A webhook, or /devices/uplinks in bulk.")
    ] = "chirpstack",
    replay: Annotated[Path | None, about("Send this log, not a simulation.", metavar="LOG")] = None,
    column: Columns = (),
) -> int:
    from loadgen.devices.workload import WARM_UP_UPLINKS, DeviceLoad, Pace
    from models.devices.data.logs import read_log
    from models.devices.simulation.simulator import simulate

    pace = Pace(options.seconds, uplinks_per_s * options.speed, route)
    if replay:
        refuse("describes a simulation, not a log", "fleet", "seed")
        log = read_log(replay, renamed(column))
        devices = devices or len(log.devices)
    else:
        refuse("needs --replay", "column")
        devices = devices or _USUAL_DEVICES
        turns = math.ceil(pace.seconds * pace.uplinks_per_s / devices)
        frames = min(3 * (WARM_UP_UPLINKS + turns), _MOST_FRAMES)  # some are lost
        log = simulate(fleet, min(devices, _DISTINCT_DEVICES), frames, options.seed)
    return options.drive(DeviceLoad(list(log.devices.values()), devices, pace))
