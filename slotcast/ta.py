"""`slotcast ta simulate|train|backtest`."""

import logging
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Group, Parameter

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
    from models.timing_advance.data.logs import Log
    from models.timing_advance.simulation.simulator import Scenario

app = App(name="ta")

# Spelled out here, so that `--help` imports no numpy.
ENVIRONMENTS = ("uma", "umi", "rma")
MOVEMENTS = (
    "scattered", "driven", "trajectories", "manhattan", "counterclockwise", "clockwise", "radial"
)  # fmt: skip
SPEEDS = ("walking", "residential", "motorway", "mixed")
_STEPS, _TUNING_STEPS = 80_000, 2000

Tolerance = Annotated[
    float, between(0.1, 2, "The error that is still right, in cyclic prefixes. The paper's is 1.")
]
MaxSpeed = Annotated[float | None, between(0, 1000, "That the methods are told no UE exceeds.")]
Samples = Annotated[int, between(200, 100_000, "To fit the paper's methods on.")]


@shared
@Parameter(group=Group("Cell"))
@dataclass(frozen=True)
class CellOptions:
    radius_m: Annotated[float | None, between(100, 300_000, "Default 2500 in a simulation.")] = None
    scs_khz: Annotated[Literal[15, 30, 60, 120] | None, about("Default 15.")] = None


@shared
@Parameter(group=Group("Simulation"))
@dataclass(frozen=True)
class ScenarioOptions:
    environment: Annotated[str | None, one_of(ENVIRONMENTS, "Default uma.")] = None
    movement: Annotated[str | None, one_of(MOVEMENTS, "Default scattered.")] = None
    ue_speed: Annotated[str | None, one_of(SPEEDS, "Default mixed.")] = None
    period_s: Annotated[float | None, between(0.1, 86400, "Between a UE's TAs. Default 20.")] = None
    power_offset_db: Annotated[float | None, between(-40, 40, "From 46 dBm.")] = None
    fixed_share: Annotated[float | None, between(0, 1, "Of the UEs, which never move.")] = None

    def described(self, cell: CellOptions) -> Scenario | None:
        """None if no option describes one."""
        from models.timing_advance import units
        from models.timing_advance.simulation.simulator import Scenario

        options = asdict(self) | asdict(cell)
        options["speed"] = options.pop("ue_speed")
        given = {name: value for name, value in options.items() if value is not None}
        scenario = Scenario(**given)
        if scenario.radius_m > (reach_m := units.MAX_TA_INDEX * units.step_m(scenario.scs_khz)):
            raise InputError(f"--radius-m is past the largest TA, {reach_m:.0f} m at this spacing")
        return scenario if given else None


@shared
@Parameter(group=Group("Log"))
@dataclass(frozen=True)
class LogOptions:
    column: Columns = ()
    timezone: Annotated[
        str | None, about("Of times that name none, such as Europe/Berlin.", metavar="ZONE")
    ] = None
    ta_unit: Annotated[
        Literal["index", "ts", "us"] | None,
        about("Default index. nRF91 modems report ts, and Android NR one-way us."),
    ] = None
    rsrp_unit: Annotated[
        Literal["dbm", "index", "nr-index"], about("Modems report LTE's index, or NR's.")
    ] = "dbm"

    def read(self, path: Path, cell: CellOptions) -> Log:
        from models.timing_advance.data.logs import LogFormat, read_log

        told = self.timezone, self.ta_unit, self.rsrp_unit, cell.scs_khz or 15, cell.radius_m or 0
        log = read_log(path, LogFormat(renamed(self.column), *told))
        logging.getLogger(read_log.__module__).info("%s: %s", path.name, log.summary)
        return log


@app.command
def simulate(
    *,
    out: Annotated[Path, about("An npz, or a log if .csv.", metavar="FILE", group=OUTPUT)],
    ues: Annotated[int, between(1, 10**6)] = 5000,
    steps: Annotated[int, between(2, 1000, "Of each UE.")] = 10,
    scenario: ScenarioOptions = ScenarioOptions(),
    cell: CellOptions = CellOptions(),
    seed: Seed = 0,
) -> None:
    """Write simulated UEs' TAs and RSRPs to a file."""
    from models.timing_advance.data import logs
    from models.timing_advance.simulation import simulator

    described = scenario.described(cell) or simulator.Scenario()
    if ues * steps > 10**7:
        raise InputError("--ues times --steps should be at most 10,000,000")
    tracks = simulator.simulate(described, ues, steps, seed)
    if out.suffix.lower() == ".csv":
        logs.write_log(tracks, out)
    elif out.suffix.lower() == ".npz":
        tracks.save(out)
    else:
        raise InputError("--out should end in .npz or .csv")
    print(f"Wrote {ues} UEs of {steps} steps, {described}, to {out}")


@app.command
def train(
    *,
    out: TrainOut = TRAINED,
    steps: Annotated[
        int | None, between(1, text=f"Default {_STEPS}, or {_TUNING_STEPS} with --from.")
    ] = None,
    width: Annotated[int, between(2, 512)] = 160,
    environment: Annotated[str, one_of(ENVIRONMENTS, "Of the paper's methods.")] = "uma",
    samples: Samples = 25_000,
    log: Annotated[
        Path | None, about("Fine-tune `auto` on this drive log.", name="--from", metavar="LOG")
    ] = None,
    model_dir: ModelDir = None,
    log_options: LogOptions = LogOptions(),
    cell: CellOptions = CellOptions(),
    seed: Seed = 0,
) -> None:
    """Train every method on simulated cells, or fine-tune `auto` on a drive log."""
    if log:
        refuse("does not apply to fine-tuning", "width", "environment", "samples")
    else:
        refuse("needs --from", "model_dir", LogOptions, CellOptions)

    from models.folders.folder import ModelFolder
    from models.reports import results
    from models.timing_advance.evaluation import backtest
    from models.timing_advance.predictor import SUBJECT, Predictor
    from models.timing_advance.training import assembly, fine_tuning
    from slotcast.tables import show

    out.mkdir(parents=True, exist_ok=True)  # fail now, not after the training
    verdict = f"serve it with --model-dir {out}"
    steps = steps or (_TUNING_STEPS if log else _STEPS)
    if log:
        base = ModelFolder.find(SUBJECT, model_dir)
        folder, table, better = fine_tuning.tune(base, log_options.read(log, cell), steps, seed)
        tables = [table]
        if not better:
            verdict = "it is NO BETTER on the held-out rows, so keep the model that you have"
    else:
        folder = assembly.train(steps, width, environment, samples, seed)
        cases = [backtest.from_scenario(one, samples // 5, seed + 2) for one in backtest.STANDARD]
        tables = backtest.score(Predictor(folder), cases, paper_too=False).tables()
    folder.card.scores = results.as_data(tables)
    show(tables)
    print(f"Wrote {save_model(folder, out, steps=steps, seed=seed)}; {verdict}")


@app.command
def backtest(
    *files: Annotated[
        Path, about("Logs (CSV, Parquet, xlsx) or npz from `simulate`. Without any, it simulates.")
    ],
    ues: Annotated[int, between(2, 10**6, "To simulate.")] = 5000,
    history: Annotated[
        int | None,
        between(1, 12, "TAs that each UE knows. Default: all in a file; 1 if scattered, else 9."),
    ] = None,
    exponent: Annotated[float | None, between(1, 8, "Of path loss, to tell the methods.")] = None,
    tolerance_cp: Tolerance = 0.5,
    max_speed_mps: MaxSpeed = None,
    trained_on: Annotated[
        str | None, one_of(ENVIRONMENTS, "Fit the paper's methods on this one first.")
    ] = None,
    samples: Samples = 25_000,
    scenario: ScenarioOptions = ScenarioOptions(),
    cell: CellOptions = CellOptions(),
    log_options: LogOptions = LogOptions(),
    model_dir: ModelDir = None,
    seed: Seed = 0,
    plots: Plots = None,
    json: Json = False,
) -> None:
    """Score every method beside keeping the old TA."""
    if files:
        refuse("describes a simulation, not a file", ScenarioOptions, "ues")
    if all(path.suffix.lower() == ".npz" for path in files):
        refuse("describes a log", LogOptions, *([CellOptions] if files else []))
    if not trained_on:
        refuse("needs --trained-on", "samples", *(["seed"] if files else []))

    from models.folders.folder import ModelFolder
    from models.timing_advance.data.tracks import Tracks
    from models.timing_advance.evaluation import backtest
    from models.timing_advance.predictor import SUBJECT, Predictor
    from models.timing_advance.queries import HISTORY
    from slotcast.tables import show

    folder = ModelFolder.find(SUBJECT, model_dir)
    if files:
        told = history or HISTORY, exponent or 0
        cases = [
            backtest.from_tracks(path.stem, Tracks.load(path), *told)
            if path.suffix.lower() == ".npz"
            else backtest.from_log(path.stem, log_options.read(path, cell), *told)
            for path in files
        ]
    else:
        scenarios = [one] if (one := scenario.described(cell)) else backtest.STANDARD
        size = ues, seed, history, exponent or 0
        cases = [backtest.from_scenario(one, *size) for one in scenarios]
    if trained_on:
        from models.timing_advance.training.assembly import with_paper_methods

        folder = with_paper_methods(folder, trained_on, samples, seed)
    limited = [case.limited(tolerance_cp, max_speed_mps) for case in cases]
    scored = backtest.score(Predictor(folder), limited)
    show(scored.tables(), json)
    if plots:
        from models.timing_advance.evaluation import figures

        figures.draw(scored, plots)
        print(f"Wrote the plots to {plots}", file=sys.stderr)
