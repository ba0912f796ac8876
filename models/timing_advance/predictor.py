"""Every method on ONNX Runtime and numpy, for many queries at once."""

from functools import cache
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from models.folders.folder import ModelFolder
from models.timing_advance import paper, units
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

_AT_ONCE = 2048
_PAPERS_STEP_M = units.step_m(15) - 1


class Auto(NamedTuple):
    """Each is [queries]. The last two mean nothing where no TA is held."""

    ta_index: Ints
    confidence: Floats
    held_probability: Floats
    threshold: Floats


class Predictor:
    def __init__(self, folder: ModelFolder) -> None:
        self.fingerprint = folder.card.fingerprint
        self._settings = folder.card.settings
        self._session = cache(folder.session)  # the paper's methods load when first asked for
        self._session("auto.onnx")
        self._radii_m, self._thresholds = np.array(self._settings["papers_case"]).T

    def auto(self, queries: Queries) -> Auto:
        rows = queries.rows
        ta_index, confidence, held, threshold = self._run("auto.onnx", "rows", rows).T
        # See `thresholds.for_papers_case`; elsewhere the network's own threshold stands.
        bare = (rows[:, q.COUNT] == 1) & (queries.held_age_s < 0)
        if bare.any():
            bare &= (rows[:, q.OBSERVATIONS] == 0) & (queries.step_m > _PAPERS_STEP_M)
            tabled = np.interp(rows[:, q.RADIUS], self._radii_m, self._thresholds, 0, 0)
            threshold = np.where(bare & (tabled > 0), tabled, threshold)
        return Auto(ta_index.astype(np.int64), confidence, held, threshold)

    def predict(self, method: str, queries: Queries) -> Ints:
        """TA indices by one of the paper's predictors."""
        k, scaling = self._exponent(queries)
        if method == "equation":
            distance_m = paper.equation_m(queries, k)
        elif method == "l2boost":
            share = self._run("l2boost.onnx", "X", paper.single_ta_inputs(queries, scaling))
            distance_m = share[:, 0] * paper.radius_m(queries)
        else:
            moved_km = self._run("lstm.onnx", "X", paper.lstm_inputs(queries, scaling))
            distance_m = queries.held_m + 1000 * moved_km[:, 0]
        return units.to_index(distance_m, queries.step_m)

    def validate(
        self,
        method: str,
        queries: Queries,
        rsrp_threshold_db: Floats | float = paper.LEGACY_THRESHOLD_DB,
        timer_s: Floats | float = np.inf,
    ) -> NDArray[np.bool_]:
        """Whether each held TA is valid, by one of the paper's validators."""
        if method == "legacy":
            return paper.legacy(queries, rsrp_threshold_db, timer_s)
        k, scaling = self._exponent(queries)
        if method == "threshold":
            return paper.threshold(queries, k, self._settings["margin"])
        return self._run(f"{method}.onnx", "X", paper.single_ta_inputs(queries, scaling)).astype(
            bool
        )

    def _exponent(self, queries: Queries) -> tuple[Floats, Floats]:
        """k, and equation 15's factor."""
        k = paper.db_per_decade(queries, self._settings["exponent"])
        return k, 10 * self._settings["exponent"] / k

    def _run(self, file: str, name: str, inputs: NDArray[np.float32]) -> NDArray[Any]:
        run = self._session(file).run
        parts = [
            run(None, {name: inputs[i : i + _AT_ONCE]})[0] for i in range(0, len(inputs), _AT_ONCE)
        ]
        return np.asarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)
