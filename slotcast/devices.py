"""`slotcast devices simulate|train|backtest|import`."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Group, Parameter

from models.devices.simulation.fleets import FLEETS, LEARNERS
from models.errors import InputError
from slotcast.invocation import refuse, save_model
from slotcast.options import (
    OUTPUT,
    TRAINED,
    Columns,
    Json,
    ModelDir,
    Plots,
    Seed,
    TrainOut,
    about,
    between,
    one_of,
    renamed,
    shared,
)

if TYPE_CHECKING:
    from models.devices.data.log import Log

app = App(name="devices")

_LOG = (
    "A table of device_id and time, with fcnt, sf, rssi_dbm, snr_db, payload_bytes if known; "
    "ChirpStack's or The Things Stack's JSON; or a folder of these."
)
_RIVALS_DEVICES = 3000
_BASELINES_DEVICES = 150

Steps = Annotated[int, between(1, text="For each network.")]


@shared
@Parameter(group=Group("Simulation"))
@dataclass(frozen=True)
class Simulation:
    fleet: Annotated[str, one_of(FLEETS, metavar="NAME")] = "mixed"
    devices: Annotated[int, between(1, 10**6)] = 290
    frames: Annotated[int, between(10, 10**5, "Sent by each.")] = 400

    def run(self, seed: int) -> Log:
        from models.devices.simulation.simulator import simulate

        return simulate(self.fleet, self.devices, self.frames, seed)


@shared
@dataclass(frozen=True)
class Tables:
    """How to read a log that is a table."""

    column: Columns = ()
    timezone: Annotated[
        str | None, about("Of times that name none, such as Europe/Paris.", metavar="ZONE")
    ] = None

    def read(self, *paths: Path) -> Log:
        from models.devices.data.files import read_log

        return read_log(*paths, mapping=renamed(self.column), timezone=self.timezone)


@app.command
def simulate(
    *,
    out: Annotated[Path, about("The csv, csv.gz or parquet.", metavar="FILE", group=OUTPUT)],
    simulation: Simulation = Simulation(),
    drift: Annotated[float, between(0, 0.9, "0.1 varies each pace by up to 10%.")] = 0,
    seed: Seed = 0,
) -> None:
    """Write a simulated fleet's uplinks to a log."""
    from models.devices.data.uplink_tables import write_log
    from models.devices.simulation import simulator

    log = simulation.run(seed)
    if drift:
        log = simulator.drifted(log, drift, seed)
    write_log(log, out)
    print(f"Wrote {log.uplink_count} uplinks of {simulation.devices} devices to {out}")


@app.command
def train(
    *,
    file: Annotated[Path | None, about(_LOG, name="--from", metavar="LOG")] = None,
    tables: Tables = Tables(),
    out: TrainOut = TRAINED,
    methods: Annotated[
        tuple[str, ...], one_of(LEARNERS, "To try.", metavar="NAME", consume_multiple=True)
    ] = LEARNERS,
    steps: Steps = 1000,
    devices: Annotated[int, between(10, text="To simulate.")] = _RIVALS_DEVICES,
    seed: Seed = 0,
) -> None:
    """Fit profiles and predictors to a log or to simulated devices, and keep the best."""
    if not file:
        refuse("describes a log, not a simulation", Tables)
    log = tables.read(file) if file else None
    from models.devices.training import fitting
    from slotcast.tables import show

    if not (log or methods):
        raise InputError("name one or more --methods, or a log to tune the shipped model --from")
    out.mkdir(parents=True, exist_ok=True)  # fail now, not after the training
    folder, clusters, scores = fitting.train(log, fitting.Plan(methods, steps, devices, seed))
    show(scores)
    saved = save_model(folder, out, steps=steps, devices=devices, seed=seed)
    clusters.plot(plot := out / "devices-profiles.png")
    print(f"Wrote {plot} and {saved}; serve it with --model-dir {out}")


@app.command
def backtest(
    *paths: Annotated[Path, about(f"{_LOG} Without one, devices are simulated.")],
    tables: Tables = Tables(),
    methods: Annotated[
        tuple[str, ...],
        one_of(
            LEARNERS,
            "Also train these on simulated devices, and score them.",
            metavar="NAME",
            consume_multiple=True,
            show_default=False,
        ),
    ] = (),
    steps: Steps = 1000,
    study: Annotated[Literal["baselines", "drift"], about("What to measure.")] = "baselines",
    missed_frames: Annotated[int, between(1, 100, "The fewest that raise an alarm.")] = 2,
    simulation: Simulation = Simulation(),
    model_dir: ModelDir = None,
    seed: Seed = 0,
    plots: Plots = None,
    json: Json = False,
) -> None:
    """Score the served forecasts and alarms beside plain rules, and other methods if asked."""
    if paths:
        refuse("describes a simulation, not a log", Simulation)
    else:
        refuse("describes a log, not a simulation", Tables)
    if study == "drift":
        refuse("is for alarms, which this study does not score", "missed_frames")
    if not methods:
        refuse("needs --methods", "steps")

    from models.devices.evaluation import alarm_scoring, backtest
    from models.devices.evaluation.examples import Examples
    from models.devices.predictor import Predictor
    from models.folders.folder import ModelFolder
    from slotcast.tables import show

    folder = ModelFolder.find("devices", model_dir)
    entrants = [backtest.served(folder)]
    log = tables.read(*paths) if paths else simulation.run(seed)
    examples = Examples.of(log)
    devices = _RIVALS_DEVICES if methods else _BASELINES_DEVICES
    training = Examples.of(backtest.training_log(devices, seed))
    for method in methods:
        from models.devices.training.learners import fit

        fitted = fit(method, training, steps, seed)
        entrants.append(backtest.Entrant(method, fitted.load(), fitted.training_cpu_s))
    entrants += backtest.baselines(training)
    if study == "drift":
        scores = backtest.under_drift(entrants, log, seed, plots)
    else:
        scores = backtest.compare(entrants, examples, plots)
        scores += alarm_scoring.score(log, Predictor(folder, missed_frames))
    show(scores, json)
    if plots:
        print(f"Wrote the plots to {plots}", file=sys.stderr)


@app.command(name="import")
def import_history(
    paths: Annotated[list[Path], about(_LOG)],
    /,
    *,
    url: Annotated[str, about("Of the service.", metavar="URL")] = "http://127.0.0.1:8000",
    tables: Tables = Tables(),
) -> int:
    """Load devices' history into a service. It can be repeated safely.

    The key is read from SLOTCAST_API_KEY.
    """
    from loadgen.client import Target
    from loadgen.devices import importing

    target = Target(url, os.environ.get("SLOTCAST_API_KEY"), connections=1)  # keeps the order
    log = tables.read(*paths)
    imported = importing.send(log, target)
    taken = [log.devices.get(name, ()) for name in log.device_ids if name not in imported.refused]
    print(f"Imported {sum(map(len, taken)):,} uplinks of {len(taken):,} devices.")
    if imported.refused:
        name, why = next(iter(imported.refused.items()))
        print(f"Refused {len(imported.refused):,} devices, first {name!r}: {why}", file=sys.stderr)
    if not imported.durable:
        print("The service's store did not confirm them all; import again.", file=sys.stderr)
    return 1 if imported.refused or not imported.durable else 0
