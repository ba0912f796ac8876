"""`slotcast rach simulate|backtest`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from cyclopts import App, Group, Parameter

from models.errors import InputError
from models.rach.simulation.scenarios import SCENARIOS
from slotcast.invocation import given, refuse
from slotcast.options import OUTPUT, Json, ModelDir, Plots, Seed, about, between, one_of, shared
from slotcast.rach_files import FILES, CounterFiles

app = App(name="rach")
app.command(
    "slotcast.rach_train:train",
    help="Train the forecaster on randomised simulated cells, or fine-tune it on your traces.",
)

_CLOCKED_CELLS = 12  # each runs for twenty minutes under every controller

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
    """Write simulated cells' slot counts to a file, with their settings and their truth."""
    from models.rach.evaluation.simulated import save_npz
    from models.rach.simulation import runs

    if out.suffix.lower() != ".npz":
        raise InputError("--out should end in .npz")
    cells, slots = simulation.cells, simulation.slots
    save_npz(runs.simulate(simulation.scenario, cells, slots, simulation.seed), out)
    print(f"Wrote {cells} cells of {slots} slots to {out}")


@app.command
def backtest(
    *files: Annotated[Path, about(f"Of {FILES}. Without any, cells are simulated.")],
    study: Annotated[Study, about("What to measure.")] = "baselines",
    delay_s: Annotated[
        float, between(0, 120, "Until a barring change acts, with --study control.")
    ] = 1.5,
    max_backoff_ms: Annotated[
        float | None, between(0, 524288, "Also advise a backoff up to this, with --study control.")
    ] = None,
    no_barring: Annotated[
        bool, about("Advise the backoff alone, with --study control.", show_default=False)
    ] = False,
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
        refuse("needs --study control", "delay_s", "max_backoff_ms", "no_barring")
    if no_barring:
        refuse("does not apply to --no-barring", "delay_s")
        if max_backoff_ms is None:
            raise InputError("--no-barring leaves no lever; give --max-backoff-ms too")
    if model_dir:
        refuse("does not apply to --model-dir", "rach_model")

    from models.folders.folder import ModelFolder
    from models.rach.data.traces import describe
    from models.rach.evaluation import backtest, control_study, uncertainty
    from models.rach.evaluation.simulated import traces_of
    from models.rach.evaluation.verdict import TERMS
    from models.rach.predictor import Predictor
    from models.rach.simulation import runs
    from models.reports.html_report import html_report
    from slotcast.tables import show

    if plots or html:
        from models.rach.evaluation import figures  # fail now if matplotlib is missing

    if html:
        html.parent.mkdir(parents=True, exist_ok=True)
    predictor = Predictor(ModelFolder.find("rach", model_dir, rach_model))
    long_run = study == "control" and simulation.scenario == "clocked" and not given("cells")
    size = _CLOCKED_CELLS if long_run else simulation.cells, simulation.slots, simulation.seed
    subject, scored = f"Model {predictor.fingerprint} on simulated cells", None
    if study == "scenarios":
        tables = backtest.across_scenarios(predictor, *size)
    elif study == "control":
        levers = None if no_barring else delay_s, max_backoff_ms
        tables = control_study.study(predictor, simulation.scenario, *size, *levers)
    else:
        if files:
            traces = counters.read(files)
            subject = f"Model {predictor.fingerprint} on {', '.join(path.name for path in files)}"
        else:
            traces = traces_of(runs.simulate(simulation.scenario, *size))
            subject += f" ({simulation.scenario})"
        if not (given("grants") or given("detectable")):  # or else the model refuses them by name
            traces = backtest.within_reach(predictor, traces) or traces
        subject += f": {describe(traces)}"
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
        print(f"Wrote plots to {plots}", file=sys.stderr)
    if html:
        with TemporaryDirectory() as drawn:
            figures.plot(tables, scored, Path(drawn))
            report = html_report("slotcast RACH backtest", subject, tables, Path(drawn), TERMS)
        html.write_text(report, encoding="utf-8")
        print(f"Wrote {html}", file=sys.stderr)
