"""`slotcast rach simulate|backtest`."""

import io
import sys
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from cyclopts import App, Group, Parameter

from models.errors import InputError
from models.rach.simulation.scenarios import SCENARIOS
from slotcast.invocation import refuse
from slotcast.options import OUTPUT, Json, ModelDir, Plots, Seed, about, between, one_of, shared
from slotcast.rach_files import FILES, CounterFiles

app = App(name="rach")
app.command(
    "slotcast.rach_train:train",
    help="Train the forecaster on randomised simulated cells, or fine-tune it on your traces.",
)

Study = Literal["baselines", "scenarios", "counters", "uncertainty", "control"]


@shared
@Parameter(group=Group("Simulation"))
@dataclass(frozen=True)
class Simulation:
    scenario: Annotated[str, one_of(SCENARIOS, metavar="NAME")] = "reference"
    cells: Annotated[int, between(1)] = 100
    slots: Annotated[int, between(1, text="Of each cell.")] = 32000
    seed: Seed = 0


@app.command
def simulate(
    *,
    out: Annotated[Path, about("The npz to write.", metavar="FILE", group=OUTPUT)],
    simulation: Simulation = Simulation(),
) -> None:
    """Write simulated cells' slot counts to a file."""
    from models.rach.data.traces import Traces
    from models.rach.simulation import runs

    if out.suffix.lower() != ".npz":
        raise InputError("--out should end in .npz")
    cells, slots = simulation.cells, simulation.slots
    Traces.of(runs.simulate(simulation.scenario, cells, slots, simulation.seed)).save(out)
    print(f"Wrote {cells} cells of {slots} slots to {out}")


@app.command
def backtest(
    *files: Annotated[Path, about(f"Of {FILES}. Without any, cells are simulated.")],
    study: Annotated[Study, about("What to measure.")] = "baselines",
    delay_s: Annotated[
        float, between(0, 120, "Until a barring change acts, with --study control.")
    ] = 1.5,
    rach_model: Annotated[
        Literal["default", "paper"], about("The shipped model to score.")
    ] = "default",
    model_dir: ModelDir = None,
    counters: CounterFiles = CounterFiles(),
    simulation: Simulation = Simulation(),
    html: Annotated[
        Path | None, about("Write a report with plots.", metavar="FILE", group=OUTPUT)
    ] = None,
    plots: Plots = None,
    json: Json = False,
) -> None:
    """Score the served forecaster beside its baselines."""
    if files and study in ("scenarios", "control"):
        raise InputError(f"--study {study} simulates its own cells; leave the files out")
    if files:
        refuse("describes a simulation, not a file", Simulation)
    else:
        refuse("describes a file, not a simulation", CounterFiles)
    if study == "scenarios":
        refuse("does not apply to --study scenarios, which runs them all", "scenario")
    if study != "control":
        refuse("needs --study control", "delay_s")

    from models.folders.folder import ModelFolder
    from models.rach.data.traces import Traces
    from models.rach.evaluation import backtest, control_study, uncertainty
    from models.rach.predictor import Predictor
    from models.rach.simulation import runs
    from models.reports.html_report import write_html
    from slotcast.tables import show

    if plots or html:
        from models.rach.evaluation import figures  # fail now if matplotlib is missing

    predictor = Predictor(ModelFolder.find("rach", model_dir, rach_model))
    size = simulation.cells, simulation.slots, simulation.seed
    subject, scored = f"Model {predictor.fingerprint} on simulated cells", None
    if study == "scenarios":
        tables = backtest.across_scenarios(predictor, *size)
    elif study == "control":
        tables = control_study.study(predictor, simulation.scenario, *size, delay_s)
    else:
        if files:
            traces = counters.read(files)
            names = ", ".join(path.name for path in files)
            subject = f"Model {predictor.fingerprint} on {names}: {traces}"
        else:
            traces = Traces.of(runs.simulate(simulation.scenario, *size))
            subject += f" ({simulation.scenario}): {traces}"
        if study == "counters":
            tables = backtest.with_coarse_counters(predictor, traces)
        elif study == "uncertainty":
            tables = uncertainty.study(predictor, traces)
        else:
            scores = backtest.compare(predictor, traces, backtest.ROLLING_BUFFERS)
            tables, scored = backtest.against_baselines(scores), scores["flsp"]

    show(tables, json)
    if plots:
        figures.plot(tables, scored, plots)
    if html:
        with TemporaryDirectory() as drawn, redirect_stderr(io.StringIO()):
            figures.plot(tables, scored, Path(drawn))
            write_html(html, "slotcast RACH backtest", subject, tables, Path(drawn))
        print(f"Wrote {html}", file=sys.stderr)
