"""Scores every method beside keeping the old TA, with the predictor that the service runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from models.reports.results import ResultTable
from models.timing_advance import movement, relation, units
from models.timing_advance.data.tracks import Tracks
from models.timing_advance.evaluation import scoring
from models.timing_advance.evaluation.scoring import Flags, Truth
from models.timing_advance.predictor import NEEDED_HISTORY, PREDICTORS, VALIDATORS, Predictor
from models.timing_advance.queries import COUNT, EXPONENT, MOVEMENT, RELATION, Queries
from models.timing_advance.simulation.pathloss import ENVIRONMENTS
from models.timing_advance.simulation.simulator import Scenario, simulate
from models.timing_advance.units import Floats

if TYPE_CHECKING:
    from models.timing_advance.data.logs import Log

KEEP, LEARNED = "keep old TA", "auto, cell learned"
OBSERVATIONS = 500
# The paper's cells, then environments and powers that its methods were not trained on.
STANDARD = (
    *(Scenario("uma", radius_m) for radius_m in (1500, 2500, 5000)),
    Scenario("umi", 1500),
    Scenario("umi", 2500),
    Scenario("rma", 5000),
    Scenario("uma", 2500, power_offset_db=-15),
    Scenario("uma", 2500, power_offset_db=15),
    Scenario("rma", 5000, 15, "trajectories", "motorway", 40),
    Scenario("uma", 1500, 60, "driven"),
)
_SLOW_METHOD_QUERIES = 20_000  # the SVM takes minutes over a million


@dataclass(frozen=True)
class Case:
    """Questions that all hold a TA; the same once the cell is learned; and the truth."""

    name: str
    queries: Queries
    learned: Queries
    distance_m: Floats
    caveats: Sequence[str] = ()

    def limited(self, tolerance_cp: float, max_speed_mps: float | None = None) -> Case:
        both = (each.limited(tolerance_cp, max_speed_mps) for each in (self.queries, self.learned))
        return replace(self, queries=next(both), learned=next(both))


@dataclass
class Results:
    predictors: list[dict[str, Any]] = field(default_factory=list)
    validators: list[dict[str, Any]] = field(default_factory=list)
    caveats: list[dict[str, Any]] = field(default_factory=list)
    confidences: dict[str, list[tuple[Floats, Flags]]] = field(default_factory=dict)

    def tables(self) -> list[ResultTable]:
        caveats = [ResultTable("caveats", "Why these scores say little", self.caveats)]
        return caveats * bool(self.caveats) + [
            ResultTable(
                "predictors", "Prediction (sTAP); all its fallback is reactive", self.predictors
            ),
            ResultTable("validators", "Validation (sTAV)", self.validators),
        ]


def from_tracks(name: str, tracks: Tracks, history: int, exponent: float = 0) -> Case:
    """Each half of the UEs is asked in a cell learned from the other half: from their first
    steps, and from how they moved before their last."""
    queries = tracks.queries(history).given(EXPONENT, exponent)
    learned = Queries(queries.rows.copy())
    first_m = units.to_metres(tracks.ta_index[:, 0], units.step_m(tracks.scs_khz))
    for half in (0, 1):
        others = slice(1 - half, 2 * OBSERVATIONS, 2)
        learned.rows[half::2, RELATION] = relation.fit(first_m[others], tracks.rsrp_dbm[others, 0])
        if tracks.ta_index.shape[1] > 2:
            ues = range(len(queries))[others][: movement.CAPACITY]
            watched = [movement.watch(ue, tracks.samples(ue)[:-1]) for ue in ues]
            learned.rows[half::2, MOVEMENT] = movement.fit(np.array(watched, movement.RECORD))
    return Case(name, queries, learned, tracks.distance_m[:, -1])


def from_scenario(
    scenario: Scenario, ues: int, seed: int, history: int | None = None, exponent: float = 0
) -> Case:
    """As in the paper: one TA for scattered UEs, nine for the others, and the exponent is told."""
    history = history or (1 if scenario.movement == "scattered" else 9)
    steps = max(history + 1, 4 if scenario.fixed_share else 2)  # to be seen staying
    tracks = simulate(scenario, ues, steps, seed)
    exponent = exponent or ENVIRONMENTS[scenario.environment].exponent
    return from_tracks(str(scenario), tracks, history, exponent)


def from_log(name: str, log: Log, history: int, exponent: float = 0) -> Case:
    queries = log.queries(history).given(EXPONENT, exponent)
    held = queries.rows[:, COUNT] > 0
    learned = log.with_learned_cells(queries)
    return Case(name, queries[held], learned[held], log.distance_m[held], log.caveats)


def score(predictor: Predictor, cases: Sequence[Case], paper_too: bool = True) -> Results:
    results = Results()
    for case in cases:
        _score_case(predictor, case, paper_too, results)
    return results


def _score_case(predictor: Predictor, case: Case, paper_too: bool, results: Results) -> None:
    queries, true_m, step_m = case.queries, case.distance_m, case.queries.step_m
    truth = Truth.of(queries, true_m)
    valid = truth.accepts(queries.held_m)
    results.caveats += [{"set": case.name, "caveat": caveat} for caveat in case.caveats]

    def predicted(method: str, used_m: Floats, rows: Any, confidence: Floats | None = None) -> None:
        scores = scoring.prediction_scores(
            used_m, Truth.of(queries[rows], true_m[rows]), confidence
        )
        results.predictors.append(
            {"set": case.name, "method": method, "asked": len(used_m)} | scores
        )

    def validated(method: str, accepted: Flags, rows: Any) -> None:
        scores = scoring.validation_scores(accepted, valid[rows])
        results.validators.append(
            {"set": case.name, "method": method, "asked": len(accepted)} | scores
        )

    every = slice(None)
    predicted(KEEP, queries.held_m, every)
    validated(KEEP, np.ones(len(queries), bool), every)
    for method in (*PREDICTORS[1:], *VALIDATORS[1:]) if paper_too else ():
        rows = np.flatnonzero(queries.rows[:, COUNT] >= NEEDED_HISTORY[method])
        if method in ("svm", "adaboost"):
            rows = rows[:: -(len(rows) // -_SLOW_METHOD_QUERIES)]
        if method in VALIDATORS:
            validated(method, predictor.validate(method, queries[rows]), rows)
        elif len(rows):
            ta_index = predictor.predict(method, queries[rows])
            predicted(method, units.to_metres(ta_index, step_m[rows]), rows)
    for method, asked in (("auto", queries), (LEARNED, case.learned)):
        answer = predictor.auto(asked)
        used_m = units.to_metres(answer.ta_index, step_m)
        accepted = answer.held_probability >= answer.threshold
        if method == "auto" and paper_too:
            matching = scoring.legacy_matching(queries.loss_rise_db, accepted, valid)
            validated("legacy, as specific as auto", matching, every)
        predicted(method, used_m, every, answer.confidence)
        validated(method, accepted, every)
        right = truth.accepts(used_m)
        results.confidences.setdefault(method, []).append((answer.confidence, right))
