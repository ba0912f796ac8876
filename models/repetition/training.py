"""Fits the paper's classifiers, then every method's map from score to BLER, on simulations."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC, LinearSVC

from models.folders.folder import ModelFolder, pack_arrays
from models.folders.sklearn_export import SVM_OUTPUTS, sklearn_to_onnx
from models.repetition import scorers
from models.repetition.grants import MIN_TBS_BITS
from models.repetition.link import Code, Floats, emtc_code, from_db
from models.repetition.predictor import CALIBRATION, calibrated
from models.repetition.simulation.scenarios import Scenario
from models.repetition.simulation.simulator import simulate

NEIGHBOURS = 30
_LENGTHS = (1, 3, 6, 12, 24, 48, 72)
_SCENARIOS = [
    Scenario("ETU", length, antennas, share)
    for length in _LENGTHS
    for antennas in (1, 2)
    for share in (0, 0.3, 0.6)
]
_CALIBRATION_BLOCKS = 100  # for each block that the classifiers learn from
_CALIBRATION_ERRORS_DB = (0, 0.5, 1, 1, 2, 3)
# A curve fits the mean of the scenarios. So much wider, it covers the worst of them.
_CAUTION = {"auto": 1.12, "lut": 1.08, "knn": 1.08, "svm-linear": 1.08, "svm-rbf": 1.25}
_FLAT_CAUTION = 1.1  # for `auto`'s share of the report's error, which counts most on a flat channel


class Blocks(NamedTuple):
    """Blocks of one list length, each sent with one count."""

    reported_db: Floats  # [blocks, values]
    code: Code
    bler: Floats  # [blocks, 1]
    error_db: Floats  # [blocks, 1]: the deviation of the error that a report's values share
    margin_db: Floats  # [blocks, 1]: of the true channel over the threshold


def _blocks(
    count: int, errors_db: Sequence[float], even: bool, rng: np.random.Generator
) -> Iterator[Blocks]:
    """Channels are moved to near their thresholds, where the outcome is in doubt.

    A calibration needs them `even`, or it would learn that channels gather there.
    """
    each = count // len(_SCENARIOS)
    for scenario in _SCENARIOS:
        error_db = rng.choice(np.array(errors_db, float), (each, 1))
        channels = simulate(scenario, each, error_db, rng)
        tbs_bits = np.geomspace(MIN_TBS_BITS, 1000, 50).round()[rng.integers(50, size=each)]
        code = emtc_code(tbs_bits, 2 ** rng.integers(12, size=(each, 1)), scenario.subcarriers)
        middle_db = np.median(channels.sinr_db, axis=1, keepdims=True)
        spread_db = rng.choice([5, 15], (each, 1), p=[0.85, 0.15])
        above_db = rng.uniform(-12, 16, (each, 1)) if even else rng.normal(0, spread_db)
        shift_db = code.flat_threshold_db - middle_db + above_db
        sinr_db = channels.sinr_db + shift_db
        margin_db = code.flat_db(from_db(code.effective_db(sinr_db))) - code.flat_threshold_db
        yield Blocks(channels.reported_db + shift_db, code, code.bler(sinr_db), error_db, margin_db)


def _decodable(groups: list[Blocks], arrays: list[Any]) -> Any:
    """The groups' arrays as one, less the blocks whose code rate no SINR can make up for."""
    return np.concatenate(arrays)[np.concatenate([g.code.decodable[:, 0] for g in groups])]


def _to_onnx(model: Any, **settings: Any) -> bytes:
    return sklearn_to_onnx(
        model, "repetition", "features", scorers.FEATURES, target_opset=18, **settings
    )


def _fit_classifiers(groups: list[Blocks]) -> dict[str, bytes]:
    inputs = _decodable(groups, [scorers.features(g.reported_db, g.code) for g in groups])
    margin_db = _decodable(groups, [g.margin_db[:, 0] for g in groups])
    decoded = (margin_db > 0).astype(int)
    knn = KNeighborsRegressor(NEIGHBOURS).fit(inputs, margin_db.clip(-10, 10))
    linear = LinearSVC(C=10, dual=False).fit(inputs, decoded)
    # A narrower kernel falls back to zero on very good channels, and gives them the most.
    rbf = SVC(C=300, gamma=0.02).fit(inputs, decoded)
    return {
        "knn.onnx": _to_onnx(knn, options={"optim": "cdist"}),
        "svm-linear.onnx": _to_onnx(linear, options={"raw_scores": True}, final_types=SVM_OUTPUTS),
        "svm-rbf.onnx": _to_onnx(rbf, options={"raw_scores": True, "zipmap": False}),
    }


def _calibrate(scorer: scorers.Scorer, groups: list[Blocks]) -> Floats:
    """The parameters of `calibrated` that fit the blocks' outcomes best.

    The loss is the exponential one. Like log loss it is least for true probabilities, but it
    gives the rare failures that strict targets are about far more weight.
    """
    each = [scorer.score(g.reported_db, g.error_db, g.code).swapaxes(0, 1) for g in groups]
    scores = np.ascontiguousarray(_decodable(groups, each).swapaxes(0, 1))
    waterfall_db = _decodable(groups, [g.code.waterfall_db for g in groups])
    error_db = _decodable(groups, [g.error_db for g in groups])
    failed = _decodable(groups, [g.bler for g in groups])

    def loss(curve: Floats) -> float:
        bler = calibrated(scores, scorer.probabilities, waterfall_db, error_db, curve)
        bler = bler.clip(1e-5, 0.99)
        root_odds = np.sqrt(bler / (1 - bler))
        return float(np.mean(failed / root_odds + (1 - failed) * root_odds))

    bounds = [(None, None), (0.01, None), (0.01, None), (0, None), (0, None), (0.01, 0.5)]
    start = [0, 1, 2, 1, 1, 0.1] if len(scores) == 1 else [0, 0.5, 1.5, 0.7, 0.35, 0.03]
    best: Floats = minimize(loss, start, method="SLSQP", bounds=bounds).x
    return best


def _cautious(method: str, curves: Floats) -> Floats:
    """[lengths, parameters], from `_calibrate`."""
    curves[:, 4] *= _FLAT_CAUTION if method == "auto" else 1
    curves[:, 1:5] *= _CAUTION[method]
    return curves.round(3)


def train(blocks: int, error_db: float, seed: int) -> ModelFolder:
    """`error_db` is what the classifiers learn on, and what a request has unless it says."""
    rng = np.random.default_rng([seed, 1])  # a stream that no seed of a simulation gives
    settings = {"report_error_db": error_db}
    files = _fit_classifiers(list(_blocks(blocks, [error_db], False, rng)))
    methods = scorers.scorers(ModelFolder.new("repetition", files, seed=seed, settings=settings))
    held_out = list(_blocks(_CALIBRATION_BLOCKS * blocks, _CALIBRATION_ERRORS_DB, True, rng))
    by_length = [[g for g in held_out if g.reported_db.shape[1] == n] for n in _LENGTHS]
    fitted = {
        name: _cautious(name, np.array([_calibrate(scorer, groups) for groups in by_length]))
        for name, scorer in methods.items()
    }
    files[CALIBRATION] = pack_arrays({"lengths": np.array(_LENGTHS), **fitted})
    return ModelFolder.new("repetition", files, seed=seed, settings=settings)
