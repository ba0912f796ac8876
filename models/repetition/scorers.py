"""Each method scores a report at each repetition count: the higher, the likelier to decode."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnxruntime import InferenceSession

from models.folders.folder import ModelFolder
from models.repetition.link import Code, Floats, from_db, normal_quadrature

LEARNED = ("knn", "svm-linear", "svm-rbf")
QPSK_BETA = 1.5  # 1 - exp(-s / 1.5) is within 0.02 of a QPSK bit's information at any SINR s
FEATURES = 7

_FEATURE_RANGE_DB = 15
_LEVELS = 12
# `auto` scores the report at each of these errors, in deviations, as the same error matters less
# on a channel that varies. They cover most of it, and the calibration smooths over the rest.
_ERROR_CASES, _CASE_PROBABILITIES = normal_quadrature(7)
_CASES_COVER = 0.9


class Scorer(NamedTuple):
    """A method may score several cases of what the report means, each with its probability."""

    # From reports [blocks, values] and their errors [blocks, 1] to [cases, blocks, counts].
    score: Callable[[Floats, Floats, Code], Floats]
    probabilities: Floats = np.ones(1)


@cache
def _pooling(values: int, parts: int) -> Floats:
    """[values, parts]: each value's weight in each part's mean."""
    edges = np.linspace(0, values, parts + 1)
    return np.diff(np.clip(edges - np.arange(values)[:, None], 0, 1)) * (parts / values)


def levels_db(sinr_db: Floats, parts: int) -> Floats:
    """[blocks, parts]: the means of equal parts of each sorted report, whatever its length."""
    return np.asarray(np.sort(sinr_db) @ _pooling(sinr_db.shape[1], parts))


def _effective_margin_db(sinr_db: Floats, error_db: Floats, code: Code) -> Floats:
    """`auto`: the exponential effective SINR over the threshold, for each error of the report.

    Every step rises with every subcarrier's SINR, so a better channel never scores lower.
    """
    sinr = from_db(
        levels_db(sinr_db, _LEVELS) - _CASES_COVER * _ERROR_CASES[:, None, None] * error_db
    )
    missing = np.exp(np.maximum(code.combine(sinr) * (-1 / QPSK_BETA), -100))
    effective = np.maximum(-QPSK_BETA * np.log(missing.mean(axis=-1)), 1e-12)
    return code.flat_db(effective) - code.flat_threshold_db


def _mean_margin_db(sinr_db: Floats, _: Floats, code: Code) -> Floats:
    """`lut`: the mean SINR in dB against one threshold for each count."""
    mean_db: Floats = sinr_db.mean(axis=1)
    return mean_db[None, :, None] - code.flat_threshold_db


def features(sinr_db: Floats, code: Code) -> NDArray[np.float32]:
    """[blocks * counts, FEATURES]: the sorted report over each count's threshold, and the code.

    That lets one classifier serve every list length, block size and count.
    """
    above_db = levels_db(sinr_db, FEATURES - 1)[:, None] - code.flat_threshold_db[..., None]
    described_db = np.concatenate([above_db, code.threshold_db[..., None]], axis=-1)
    scaled: Floats = np.clip(described_db / _FEATURE_RANGE_DB, -1, 1)
    return scaled.reshape(-1, FEATURES).astype(np.float32)


def _learned(session: InferenceSession, sinr_db: Floats, _: Floats, code: Code) -> Floats:
    """The graph's last output ends with the score for "decodes"."""
    scores: Floats = session.run(None, {"features": features(sinr_db, code)})[-1][:, -1]
    return scores.astype(float).reshape(1, *code.copies.shape)


def scorers(folder: ModelFolder) -> dict[str, Scorer]:
    return {
        "auto": Scorer(_effective_margin_db, _CASE_PROBABILITIES),
        "lut": Scorer(_mean_margin_db),
        **{name: Scorer(partial(_learned, folder.session(f"{name}.onnx"))) for name in LEARNED},
    }
