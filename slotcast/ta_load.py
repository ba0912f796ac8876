"""`slotcast load` for UEs."""

from typing import Annotated, Literal

from slotcast.load_options import LoadOptions
from slotcast.options import USUAL_CELLS, between
from slotcast.ta import CellOptions, ScenarioOptions


def load(
    *,
    options: LoadOptions = LoadOptions(),
    cells: Annotated[int, between(1)] = USUAL_CELLS,
    ues: Annotated[int, between(1, 100_000, "Over all cells.")] = 200,
    predictor: Literal["auto", "equation", "l2boost", "lstm"] = "auto",
    validator: Literal["auto", "legacy", "threshold", "svm", "adaboost"] = "auto",
    scenario: ScenarioOptions = ScenarioOptions(),
    cell: CellOptions = CellOptions(),
) -> int:
    from loadgen.run import run_prefix
    from loadgen.timing_advance.workload import UeLoad
    from models.timing_advance.simulation.simulator import Scenario

    prefix = run_prefix()
    workload = UeLoad(
        scenario.described(cell) or Scenario(),
        [f"{prefix}-{index}" for index in range(min(cells, ues))],
        ues,
        options.seconds,
        options.speed,
        {"predictor": predictor, "validator": validator},
        options.seed,
    )
    return options.drive(workload)
