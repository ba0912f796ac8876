"""`slotcast load` for UEs."""

from typing import Annotated, Literal

from slotcast.load_options import LoadOptions
from slotcast.options import USUAL_CELLS, between
from slotcast.ta import CellOptions, ScenarioOptions, Tolerance

_USUAL_BULK = 250


def load(
    *,
    options: LoadOptions = LoadOptions(),
    cells: Annotated[int, between(1)] = USUAL_CELLS,
    ues: Annotated[int, between(1, 100_000, "Over all cells.")] = 200,
    bulk: Annotated[
        list[int] | None,
        between(
            1,
            2000,
            f"UEs in a request. Default {_USUAL_BULK}; 1 uses the single routes.",
            metavar="N",
            consume_multiple=(0, 1),
        ),
    ] = None,
    tolerance_cp: Tolerance = 0.5,
    predictor: Literal["auto", "equation", "l2boost", "lstm"] = "auto",
    validator: Literal["auto", "legacy", "threshold", "svm", "adaboost"] = "auto",
    scenario: ScenarioOptions = ScenarioOptions(),
    cell: CellOptions = CellOptions(),
) -> int:
    from loadgen.run import run_prefix
    from loadgen.timing_advance.workload import Crowd, UeLoad
    from models.timing_advance.simulation.simulator import Scenario

    prefix = run_prefix()
    cell_ids = [f"{prefix}-{index}" for index in range(min(cells, ues))]
    together = bulk[-1] if bulk else _USUAL_BULK
    crowd = Crowd(scenario.described(cell) or Scenario(), cell_ids, ues, together, options.seed)
    asking = {"predictor": predictor, "validator": validator, "tolerance_cp": tolerance_cp}
    return options.drive(UeLoad(crowd, options.seconds, options.speed, asking))
