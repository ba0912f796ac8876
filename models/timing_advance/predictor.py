"""Every method on ONNX Runtime and numpy, for many queries at once."""

from functools import cache
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray
from onnxruntime import InferenceSession

from models.folders.folder import ModelFolder
from models.timing_advance import movement, paper, units
from models.timing_advance import queries as q
from models.timing_advance.queries import Queries
from models.timing_advance.units import Floats, Ints

SUBJECT = "timing_advance"
PredictorName = Literal["auto", "equation", "l2boost", "lstm"]
ValidatorName = Literal["auto", "legacy", "threshold", "svm", "adaboost"]
PREDICTORS: tuple[PredictorName, ...] = get_args(PredictorName)
VALIDATORS: tuple[ValidatorName, ...] = get_args(ValidatorName)
# The past TAs that each of the paper's methods needs, and reads.
NEEDED_HISTORY = dict.fromkeys((*PREDICTORS[1:], *VALIDATORS[1:]), 1) | {"lstm": paper.LSTM_HISTORY}

GRAPH, WEIGHTS = "decisions.onnx", "weights.npz"
SURE = 0.99  # a held TA this likely to be right is valid, however rare invalid ones are

_AT_ONCE = 512
_WELL_BEYOND = 1.2  # radii: a TA that far out shows that the cell is larger than it is said to be


class Auto(NamedTuple):
    """Each is [queries]. The last two mean nothing where no TA is held."""

    ta_index: Ints
    confidence: Floats  # that it is right
    held_probability: Floats
    threshold: Floats  # what that must reach for the held TA to be valid


class Predictor:
    def __init__(self, folder: ModelFolder) -> None:
        self.fingerprint = folder.card.fingerprint
        self._settings = folder.card.settings
        self._session = cache(folder.session)  # the paper's methods load when first asked for
        # Until 0.2.0 a folder's graph knew one tolerance. Its weights run in the shipped one.
        with_graph = folder if GRAPH in folder.card.sha256 else ModelFolder.find(SUBJECT)
        self._graph, weights = with_graph.session(GRAPH), folder.arrays(WEIGHTS)
        self._weights = {each.name: weights[each.name] for each in self._graph.get_inputs()[1:]}

    def auto(self, queries: Queries) -> Auto:
        rows, radius_m = queries.rows, queries.rows[:, q.RADIUS]
        if (understated := (radius_m > 0) & (queries.held_m > _WELL_BEYOND * radius_m)).any():
            rows = queries.given(q.RADIUS, radius_m * ~understated).rows
        answers = _run(self._graph, "rows", rows, self._weights)
        if (learned := rows[:, q.MOVEMENT.start + movement.STAYED] > 0).any():
            answers[learned] = _among_fixed_ues(queries[learned], answers[learned])
        if (sure := queries.cannot_be_wrong).any():
            answers[sure, 0], answers[sure, 1:3] = queries[sure].held_index, 1
        return Auto(answers[:, 0].astype(np.int64), *answers[:, 1:].T)

    def predict(self, method: str, queries: Queries) -> Ints:
        """TA indices by one of the paper's predictors."""
        k, scaling = self._exponent(queries)
        if method == "equation":
            distance_m = paper.equation_m(queries, k)
        elif method == "l2boost":  # it gives a mean, whatever the tolerance
            inputs = paper.single_ta_inputs(queries.limited(units.PAPERS_TOLERANCE_CP), scaling)
            distance_m = self._paper(method, inputs)[:, 0] * paper.radius_m(queries)
        else:
            moved_km = self._paper(method, paper.lstm_inputs(queries, scaling))
            distance_m = queries.held_m + 1000 * moved_km[:, 0]
        held, travel = queries.held_index, (queries.rows[:, q.TRAVEL] // queries.step_m).astype(int)
        return units.to_index(distance_m, queries.step_m).clip(held - travel, held + travel)

    def validate(
        self,
        method: str,
        queries: Queries,
        rsrp_threshold_db: Floats | float = paper.LEGACY_THRESHOLD_DB,
        timer_s: Floats | float = np.inf,
    ) -> NDArray[np.bool_]:
        """Whether each held TA is valid, by one of the paper's validators."""
        k, scaling = self._exponent(queries)
        if method == "legacy":
            valid = paper.legacy(queries, rsrp_threshold_db, timer_s)
        elif method == "threshold":
            valid = paper.threshold(queries, k, self._settings["margin"])
        else:
            valid = self._paper(method, paper.single_ta_inputs(queries, scaling)).astype(bool)
        return valid | queries.cannot_be_wrong

    def _exponent(self, queries: Queries) -> tuple[Floats, Floats]:
        """k, and equation 15's factor."""
        k = paper.db_per_decade(queries, self._settings["exponent"])
        return k, 10 * self._settings["exponent"] / k

    def _paper(self, method: str, inputs: NDArray[np.float32]) -> NDArray[Any]:
        return _run(self._session(f"{method}.onnx"), "X", inputs, {})


def _run(
    session: InferenceSession, name: str, inputs: NDArray[np.float32], more: dict[str, Any]
) -> NDArray[Any]:
    starts = range(0, len(inputs), _AT_ONCE)
    parts = [session.run(None, more | {name: inputs[i : i + _AT_ONCE]})[0] for i in starts]
    return np.asarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)


def _among_fixed_ues(queries: Queries, answers: Floats) -> Floats:
    """The network's answers [queries, 4], mixed with the chance that the UE has not moved."""
    ta_index, confidence, held, threshold = answers.T
    count, held_index = queries.rows[:, q.COUNT], queries.held_index
    away_m = abs(queries.past_m - queries.held_m[:, None]) * (np.arange(q.HISTORY) < count[:, None])
    unmoved = (count > 0) & (away_m.max(axis=1) < (movement.JITTER_STEPS + 0.1) * queries.step_m)
    stays, safe, enough = movement.stay(
        queries.rows[:, q.MOVEMENT], queries.held_age_s, queries.loss_rise_db
    )
    stays *= unmoved

    def mixed(stays: Floats, moving: Floats | float) -> Floats:
        return np.asarray(stays + (1 - stays) * moving)

    # The network cannot tell from one TA how far this cell's movers go. The cell can.
    by_cell = np.minimum(mixed(safe, held), mixed(stays, SURE))
    threshold = np.where((count == 1) & (stays > 0), by_cell, mixed(stays, threshold))
    threshold = np.where(unmoved, np.minimum(threshold, enough), threshold)
    held, confidence = mixed(stays, held), (1 - stays) * confidence
    keep = (held >= confidence) & (stays > 0)
    chosen = np.where(keep, held_index, ta_index), np.where(keep, held, confidence)
    return np.stack([*chosen, held, threshold], axis=1)
