"""Backtests of the forecast and the flag, through the step that the service runs."""

import logging
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from models.errors import InputError, option
from models.folders.folder import ModelFolder
from models.progress import track
from models.rach.data.traces import Trace, counted
from models.rach.evaluation import episodes, verdict
from models.rach.evaluation.forecasters import Method, Persistence, Rolling, Served
from models.rach.evaluation.scoring import Score, mse_columns, score
from models.rach.evaluation.simulated import traces_of
from models.rach.evaluation.truth import Truth
from models.rach.predictor import Predictor
from models.rach.simulation.runs import simulate
from models.rach.simulation.scenarios import NAMED, RANDOM
from models.reports.results import ResultTable

log = logging.getLogger(__name__)

ROLLING_BUFFERS = (0, 100, 200, 300, 400)
_MOST_ROLLING_UPDATES = 500_000


def compare(
    predictor: Predictor, traces: Sequence[Trace], buffers: Iterable[int] = ()
) -> dict[str, Score]:
    """FLSP, persistence, and the rolling algorithm at each buffer size."""
    truth = Truth(traces)
    timeline = truth.timeline
    if buffers and timeline.rows > _MOST_ROLLING_UPDATES:
        log.info(
            "Leaving out the rolling baseline, which is slow on %s updates.", f"{timeline.rows:,}"
        )
        buffers = ()
    methods: dict[str, Method] = {
        "flsp": Served(timeline, predictor),
        "persistence": Persistence(timeline),
    }
    methods |= {f"rolling {slots}": Rolling(timeline, predictor, slots) for slots in buffers}
    return {name: score(methods.pop(name), truth) for name in track(list(methods), "methods")}


def _accuracy(scores: dict[str, Score]) -> list[dict[str, Any]]:
    return [{"method": name, **mse_columns(s.mse), **s.f1_columns()} for name, s in scores.items()]


def against_baselines(scores: dict[str, Score]) -> list[ResultTable]:
    model, persistence = scores["flsp"], scores["persistence"]
    both, found = {"flsp": model, "persistence": persistence}, list(episodes.incidents(model))
    raw = [row | {"us_per_update": scores[row["method"]].update_us} for row in _accuracy(scores)]
    return [
        verdict.verdict(model, persistence, found),
        ResultTable(
            "flag",
            "When the flag was up",
            [{"method": name, **each.flag_columns()} for name, each in both.items()],
            "Each is a share from 0 to 1: of the drops and of the congested time that came with "
            "the flag already up, and of the calm updates that raised it. Calm is over 2 s from "
            "any congestion, or four slots if that is longer.",
        ),
        episodes.warnings_table(both),
        episodes.incidents_table(model.truth, found),
        verdict.cells_table(model, persistence, found),
        ResultTable(
            "raw",
            "Against raw counts, by horizon in slots (200 is 1 s at 5 ms)",
            raw,
            "The number in a heading is the horizon. The cost is in microseconds (us) of CPU.",
        ),
        ResultTable(
            "filtered",
            "Against targets smoothed as in the paper; inputs stay raw",
            [{"method": name, **mse_columns(each.filtered_mse)} for name, each in scores.items()],
            "Smoothing removes the slot-to-slot noise that no forecast can follow. Bins are left "
            "as they are.",
        ),
        episodes.worst_table(model),
    ]


def for_card(folder: ModelFolder, cells: int) -> list[ResultTable]:
    """A new model's scores on simulated cells that training never saw."""
    tables, predictor = [], Predictor(folder)
    for scenario in ("reference", "random"):
        traces = within_reach(predictor, traces_of(simulate(scenario, cells, 32000, seed=0)))
        if traces:
            rows = _accuracy(compare(predictor, traces))
            title = f"{len(traces)} simulated {scenario} cells"
            tables.append(ResultTable(f"simulated_{scenario}", title, rows))
    return tables


def _unusable(predictor: Predictor, trace: Trace) -> bool:
    return bool(predictor.unusable(trace[:1].conditions().reshape(1, -1)))


def within_reach(predictor: Predictor, traces: Sequence[Trace]) -> list[Trace]:
    """An older model is told no limits, and is not scored on cells too fast or slow for it."""
    untold = [
        replace(trace, settings=replace(trace.settings, grants=math.nan, detectable=math.nan))
        if _unusable(predictor, trace)
        else trace
        for trace in traces
    ]
    kept = [trace for trace in untold if not _unusable(predictor, trace)]
    if any(map(operator.is_not, traces, untold, strict=True)):
        left_out = f"; {counted(len(traces) - len(kept), 'cell')} had slots outside its range"
        log.info(
            "This model takes no grants or detectable%s.", left_out * (len(kept) < len(traces))
        )
    return kept


def across_scenarios(predictor: Predictor, cells: int, slots: int, seed: int) -> list[ResultTable]:
    """Every named scenario and random kind: unbarred, and barred with the model told or not."""
    rows = []
    for scenario in track([*NAMED, *RANDOM], "scenarios"):
        free, barred = (simulate(scenario, cells, slots, seed, each) for each in (False, True))
        ways = {
            "none": traces_of(free),
            "untold": traces_of(barred),
            "told": traces_of(barred, True),
        }
        for barring, traces in ways.items():
            if not (traces := within_reach(predictor, traces)):
                break
            model, persistence = compare(predictor, traces).values()
            truth = model.truth
            rows.append(
                {
                    "scenario": scenario,
                    "barring": barring,
                    **mse_columns(model.mse),
                    **mse_columns(persistence.mse, "persistence"),
                    "flagged_share": model.flagged[truth.scored].mean(),
                    "congested_share": truth.congestion_ahead[truth.scored].mean(),
                    **model.flag_columns(),
                }
            )
    return [ResultTable("scenarios", "MSE beside persistence, on simulated cells", rows)]


def with_coarse_counters(predictor: Predictor, traces: Sequence[Trace]) -> list[ResultTable]:
    """What is lost with the counters that real base stations have."""
    if any(not t.split_known or t.settings.bin_slots > 1 or t.gaps().any() for t in traces):
        raise InputError(
            f"{option('study')} counters needs succeeded and collided for every slot, with no gaps"
        )
    rows = []
    for split_known, bin_slots in product((True, False), (1, 100, 200)):
        truth = Truth([trace.coarsened(split_known, bin_slots) for trace in traces], finer=traces)
        model = score(Served(truth.timeline, predictor), truth)
        persistence = score(Persistence(truth.timeline), truth)
        rows.append(
            {
                "input": "both series" if split_known else "occupied",
                "bin_slots": bin_slots,
                **mse_columns(model.mse),
                **mse_columns(model.occupied_mse, "occupied"),
                **mse_columns(persistence.occupied_mse, "persistence"),
                **model.flag_columns(),
            }
        )
    title = "MSE by input: of both series, of occupied, and of persistence on occupied"
    return [ResultTable("counters", title, rows)]
