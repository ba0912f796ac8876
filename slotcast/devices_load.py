"""`slotcast load` for devices."""

import math
from pathlib import Path
from typing import Annotated, Literal

from models.devices.simulation.fleets import FLEETS
from slotcast.devices import Tables
from slotcast.invocation import refuse
from slotcast.load_options import LoadOptions
from slotcast.options import about, between, one_of

_USUAL_DEVICES = 200
_DISTINCT_DEVICES = 500
_MOST_DEVICES = 10**6
_MOST_FRAMES = 20_000


def load(
    *,
    options: LoadOptions = LoadOptions(),
    fleet: Annotated[str, one_of(FLEETS, metavar="NAME")] = "mixed",
    devices: Annotated[
        int | None,
        between(
            1,
            _MOST_DEVICES,
            f"Default {_USUAL_DEVICES} or the log's, or one for each uplink a second.",
        ),
    ] = None,
    uplinks_per_s: Annotated[float, between(0.1, text="Times --speed.")] = 200,
    route: Annotated[
        Literal["chirpstack", "tts", "uplinks"], about("A webhook, or /devices/uplinks in bulk.")
    ] = "chirpstack",
    replay: Annotated[Path | None, about("Send this log, not a simulation.", metavar="LOG")] = None,
    tables: Tables = Tables(),
) -> int:
    from loadgen.devices.workload import WARM_UP_UPLINKS, DeviceLoad, Pace
    from models.devices.simulation.simulator import simulate

    pace = Pace(options.seconds, uplinks_per_s * options.speed, route)
    fewest = min(math.ceil(pace.uplinks_per_s), _MOST_DEVICES)
    if replay:
        refuse("describes a simulation, not a log", "fleet", "seed")
        log = tables.read(replay)
        devices = devices or max(len(log.devices), fewest)
    else:
        refuse("needs --replay", Tables)
        devices = devices or max(_USUAL_DEVICES, fewest)
        turns = math.ceil(pace.seconds * pace.uplinks_per_s / devices)
        frames = min(3 * (WARM_UP_UPLINKS + turns), _MOST_FRAMES)  # some are lost
        log = simulate(fleet, min(devices, _DISTINCT_DEVICES), frames, options.seed)
    return options.drive(DeviceLoad(list(log.devices.values()), devices, pace))
