"""`slotcast repetition simulate|train|backtest`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Group, Parameter

from models.errors import InputError
from models.repetition import grants
from models.repetition.simulation.scenarios import REPORT_ERROR_DB, SCENARIOS
from slotcast.invocation import given, refuse, save_model
from slotcast.options import (
    OUTPUT,
    TRAINED,
    Json,
    ModelDir,
    Plots,
    Seed,
    TrainOut,
    about,
    between,
    one_of,
    shared,
)

if TYPE_CHECKING:
    from models.repetition.data import Channels

app = App(name="repetition")

_CALIBRATION_CHANNELS = 1000  # each counts for far more than in the other studies

ReportError = Annotated[
    float,
    between(
        0, grants.MAX_REPORT_ERROR_DB, "Deviation of the error that a report's subcarriers share."
    ),
]


@shared
@Parameter(group=Group("Simulation"))
@dataclass(frozen=True)
class Simulation:
    scenario: Annotated[str, one_of(SCENARIOS, metavar="NAME")] = "urban"
    channels: Annotated[int, between(1, 200_000)] = 20_000
    report_error_db: ReportError = REPORT_ERROR_DB
    seed: Seed = 0

    def run(self) -> Channels:
        from numpy.random import default_rng

        from models.repetition.simulation import simulator

        scenario, rng = SCENARIOS[self.scenario], default_rng(self.seed)
        return simulator.simulate(scenario, self.channels, self.report_error_db, rng)


@app.command
def simulate(
    *,
    out: Annotated[Path, about("The npz to write.", metavar="FILE", group=OUTPUT)],
    simulation: Simulation = Simulation(),
) -> None:
    """Write simulated channels' true and reported SINR to a file."""
    simulation.run().save(out)
    print(f"Wrote {simulation.channels} channels to {out}")


@app.command
def train(
    *,
    out: TrainOut = TRAINED,
    blocks: Annotated[int, between(200, 20_000, "To learn from.")] = 3000,
    report_error_db: ReportError = REPORT_ERROR_DB,
    seed: Seed = 0,
) -> None:
    """Train and calibrate every method on simulated channels, and score them on others."""
    from models.repetition import training
    from models.repetition.evaluation.backtest import for_card
    from models.reports import results
    from slotcast.tables import show

    out.mkdir(parents=True, exist_ok=True)  # fail now, not after the training
    folder = training.train(blocks, report_error_db, seed)
    tables = for_card(folder, count=5 * blocks)
    folder.card.scores = results.as_data(tables)
    show(tables)
    saved = save_model(folder, out, blocks=blocks, report_error_db=report_error_db, seed=seed)
    print(f"Wrote {saved}; serve it with --model-dir {out}")


@app.command
def backtest(
    file: Annotated[
        Path | None, about("An npz of sinr_db and reported_db. Without one, it simulates.")
    ] = None,
    /,
    *,
    study: Annotated[
        Literal["baselines", "scenarios", "calibration"], about("What to measure.")
    ] = "baselines",
    ce_mode: grants.Mode = "auto",
    configured_max_repetitions: int | None = None,
    target_bler: Annotated[
        float, between(grants.MIN_TARGET_BLER, grants.MAX_TARGET_BLER)
    ] = grants.DEFAULT_TARGET_BLER,
    tbs_bits: Annotated[
        int, between(grants.MIN_TBS_BITS, grants.MAX_TBS_BITS)
    ] = grants.DEFAULT_TBS_BITS,
    simulation: Simulation = Simulation(),
    model_dir: ModelDir = None,
    plots: Plots = None,
    json: Json = False,
) -> None:
    """Score the served methods beside mean-SINR tables and an oracle."""
    if study != "baselines":
        if file or plots:
            raise InputError(f"--study {study} takes no file and draws no plots; leave them out")
        refuse(f"does not apply to --study {study}, which runs them all", "scenario")
    if study == "calibration":
        refuse("does not apply to --study calibration, which has its own", "target_bler")
    if file:
        refuse("describes a simulation, not a file", "scenario", "channels", "seed")

    from models.folders.folder import ModelFolder
    from models.repetition.data import Channels
    from models.repetition.evaluation import backtest, calibration
    from models.repetition.predictor import Predictor
    from slotcast.tables import show

    try:
        ladder = grants.ladder(ce_mode, configured_max_repetitions)
    except ValueError as error:
        raise InputError(f"--configured-max-repetitions {error}") from None
    # A file's reports are as good as the model assumes, unless the option says otherwise.
    error_db = None if file and not given("report_error_db") else simulation.report_error_db
    grant = backtest.Grant(ladder.repetitions, tbs_bits, target_bler, error_db)
    predictor = Predictor(ModelFolder.find("repetition", model_dir))
    if study == "scenarios":
        size = simulation.channels, simulation.report_error_db, simulation.seed
        tables = backtest.across_scenarios(predictor, grant, *size)
    elif study == "calibration":
        count = simulation.channels if given("channels") else _CALIBRATION_CHANNELS
        tables = [calibration.just_under_targets(predictor, grant, count, simulation.seed)]
    else:
        channels = Channels.load(file) if file else simulation.run()
        trial = backtest.Trial(predictor, channels, grant, backtest.METHODS)
        tables = backtest.against_baselines(trial)
        if plots:
            from models.repetition.evaluation import figures

            figures.draw(trial, plots)
            print(f"Wrote the plot to {plots}", file=sys.stderr)
    show(tables, json)
