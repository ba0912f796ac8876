"""Backtests of the forecast, through the predictor that the service uses."""

from collections.abc import Iterable
from itertools import product
from typing import Any

from tqdm import tqdm

from models.errors import InputError
from models.folders.folder import ModelFolder
from models.rach.data.traces import Traces
from models.rach.evaluation.episodes import warnings_table, worst_table
from models.rach.evaluation.forecasters import Flsp, Method, Persistence, Rolling
from models.rach.evaluation.scoring import Score, Truth, mse_columns, score
from models.rach.predictor import Predictor
from models.rach.simulation.runs import simulate
from models.rach.simulation.scenarios import NAMED, RANDOM
from models.reports.results import ResultTable

ROLLING_BUFFERS = (0, 100, 200, 300, 400)


def compare(predictor: Predictor, traces: Traces, buffers: Iterable[int] = ()) -> dict[str, Score]:
    """FLSP, persistence, and the rolling algorithm at each buffer size."""
    truth = Truth(traces)
    methods: dict[str, Method] = {
        "flsp": Flsp(traces, predictor),
        "persistence": Persistence(traces),
    }
    methods |= {f"rolling {slots}": Rolling(traces, predictor, slots) for slots in buffers}
    progress = tqdm(methods.items(), "scoring", leave=False, disable=None)
    return {name: score(method, truth) for name, method in progress}


def _accuracy(scores: dict[str, Score]) -> list[dict[str, Any]]:
    return [{"method": name, **mse_columns(s.mse), **s.f1_columns()} for name, s in scores.items()]


def against_baselines(scores: dict[str, Score]) -> list[ResultTable]:
    raw = [row | {"us_per_update": scores[row["method"]].update_us} for row in _accuracy(scores)]
    filtered = [{"method": name, **mse_columns(s.filtered_mse)} for name, s in scores.items()]
    return [
        ResultTable("raw", "Against raw counts, by horizon in slots (200 is 1 s at 5 ms)", raw),
        ResultTable(
            "filtered", "Against targets smoothed as in the paper; inputs stay raw", filtered
        ),
        warnings_table({name: scores[name] for name in ("flsp", "persistence")}),
        worst_table(scores["flsp"]),
    ]


def for_card(folder: ModelFolder, cells: int) -> list[ResultTable]:
    """A new model's scores on simulated cells that training never saw."""
    tables = []
    for scenario in ("reference", "random"):
        scores = compare(Predictor(folder), Traces.of(simulate(scenario, cells, 32000, seed=0)))
        tables.append(
            ResultTable(
                f"simulated_{scenario}", f"{cells} simulated {scenario} cells", _accuracy(scores)
            )
        )
    return tables


def across_scenarios(predictor: Predictor, cells: int, slots: int, seed: int) -> list[ResultTable]:
    """Every named scenario and random kind: unbarred, and barred with the model told or not."""
    rows = []
    for scenario in tqdm([*NAMED, *RANDOM], "scenarios", leave=False, disable=None):
        free, barred = (simulate(scenario, cells, slots, seed, each) for each in (False, True))
        ways = {
            "none": Traces.of(free),
            "untold": Traces.of(barred),
            "told": Traces.of(barred, True),
        }
        for barring, traces in ways.items():
            model, persistence = compare(predictor, traces).values()
            rows.append(
                {
                    "scenario": scenario,
                    "barring": barring,
                    **mse_columns(model.mse),
                    **mse_columns(persistence.mse, "persistence"),
                    "flagged_share": model.flagged.mean(),
                    "congested_share": model.truth.congestion_ahead.mean(),
                }
            )
    return [ResultTable("scenarios", "MSE beside persistence, on simulated cells", rows)]


def with_coarse_counters(predictor: Predictor, traces: Traces) -> list[ResultTable]:
    """What is lost with the counters that real base stations have."""
    if not traces.split_known or traces.bin_slots > 1 or traces.gaps().any():
        raise InputError(
            "--study counters needs succeeded and collided for every slot, with no gaps"
        )
    rows = []
    for split_known, bin_slots in product((True, False), (1, 100, 200)):
        coarse = traces.coarsened(split_known, bin_slots)
        truth = Truth(traces, coarse.update_slots)
        model, persistence = (
            score(Flsp(coarse, predictor), truth),
            score(Persistence(coarse), truth),
        )
        rows.append(
            {
                "input": "both series" if split_known else "occupied",
                "bin_slots": bin_slots,
                **mse_columns(model.mse),
                **mse_columns(model.occupied_mse, "occupied"),
                **mse_columns(persistence.occupied_mse, "persistence"),
            }
        )
    title = "MSE by input: of both series, of occupied, and of persistence on occupied"
    return [ResultTable("counters", title, rows)]
