"""`slotcast devices simulate|train|backtest`."""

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
    from models.devices.simulation.simulator import Log

app = App(name="devices")

_LOG = (
    "CSV or Parquet of device_id and time, with fcnt, sf, rssi_dbm, snr_db, payload_bytes if known."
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

    def run(self, seed: int) -> "Log":
        from models.devices.simulation.simulator import simulate

        return simulate(self.fleet, self.devices, self.frames, seed)


def _read(file: Path | None, column: Columns) -> "Log | None":
    from models.devices.data.logs import read_log

    if file is None:
        refuse("describes a log, not a simulation", "column")
        return None
    return read_log(file, renamed(column))


@app.command
def simulate(
    *,
    out: Annotated[Path, about("The csv, csv.gz or parquet.", metavar="FILE", group=OUTPUT)],
    simulation: Simulation = Simulation(),
    drift: Annotated[float, between(0, 0.9, "0.1 varies each pace by up to 10%.")] = 0,
    seed: Seed = 0,
) -> None:
    """Write a simulated fleet's uplinks to a log."""
    from models.devices.data.logs import write_log
    from models.devices.simulation import simulator

    log = simulation.run(seed)
    if drift:
        log = simulator.drifted(log, drift, seed)
    write_log(log, out)
    uplinks = sum(map(len, log.devices.values()))
    print(f"Wrote {uplinks} uplinks of {simulation.devices} devices to {out}")


@app.command
def train(
    *,
    file: Annotated[Path | None, about(_LOG, name="--from", metavar="LOG")] = None,
    column: Columns = (),
    out: TrainOut = TRAINED,
    methods: Annotated[
        tuple[str, ...], one_of(LEARNERS, "To try.", metavar="NAME", consume_multiple=True)
    ] = LEARNERS,
    steps: Steps = 1000,
    devices: Annotated[int, between(10, text="To simulate.")] = _RIVALS_DEVICES,
    seed: Seed = 0,
) -> None:
    """Fit profiles and predictors to a log or to simulated devices, and keep the best."""
    log = _read(file, column)
    from models.devices.training import fitting
    from slotcast.tables import show

    if not (log or methods):
        raise InputError("name one or more --methods, or a log to tune the shipped model --from")
    out.mkdir(parents=True, exist_ok=True)  # fail now, not after the training
    folder, clusters, tables = fitting.train(log, fitting.Plan(methods, steps, devices, seed), "")
    show(tables)
    saved = save_model(folder, out, steps=steps, devices=devices, seed=seed)
    print(f"Wrote {saved}; serve it with --model-dir {out}")
    clusters.plot(out / "devices-profiles.png")


@app.command
def backtest(
    file: Annotated[Path | None, about(f"{_LOG} Without one, devices are simulated.")] = None,
    /,
    *,
    column: Columns = (),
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
    simulation: Simulation = Simulation(),
    model_dir: ModelDir = None,
    seed: Seed = 0,
    plots: Plots = None,
    json: Json = False,
) -> None:
    """Score the served predictor beside its baselines, and beside the other methods if asked."""
    if file:
        refuse("describes a simulation, not a log", Simulation)
    if not methods:
        refuse("needs --methods", "steps")

    from models.devices.evaluation import backtest
    from models.devices.evaluation.examples import Examples
    from models.folders.folder import ModelFolder
    from slotcast.tables import show

    entrants = [backtest.served(ModelFolder.find("devices", model_dir))]
    log = _read(file, column) or simulation.run(seed)
    examples = Examples.of(log)
    devices = _RIVALS_DEVICES if methods else _BASELINES_DEVICES
    training = Examples.of(backtest.training_log(devices, seed))
    for method in methods:
        from models.devices.training.learners import fit

        fitted = fit(method, training, steps, seed)
        entrants.append(backtest.Entrant(method, fitted.load(), fitted.training_cpu_s))
    entrants += backtest.baselines(training)
    if study == "drift":
        tables = backtest.under_drift(entrants, log, seed, plots)
    else:
        tables = backtest.compare(entrants, examples, plots)
    show(tables, json)
