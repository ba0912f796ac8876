"""Chooses repetitions, for the service and for backtests alike."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from models.folders.folder import ModelFolder
from models.repetition.grants import MAX_SUBCARRIERS
from models.repetition.link import Floats, emtc_code, gaussian_tail
from models.repetition.scorers import scorers

CALIBRATION = "calibration.npz"


class Selection(NamedTuple):
    """All [blocks]."""

    rung: NDArray[np.intp]  # index of the chosen count
    expected_bler: Floats
    meets_target: NDArray[np.bool_]


def calibrated(
    scores: Floats, probabilities: Floats, waterfall_db: Floats, calibration: Floats
) -> Floats:
    """BLER [blocks, counts] from scores [cases, blocks, counts].

    Neither the bias nor the spread depends on the SINR, so a higher score is a lower BLER.
    """
    bias, spread, code_spread = calibration
    z = (scores - bias) / np.hypot(spread, code_spread * waterfall_db)
    return np.minimum((gaussian_tail(z) * probabilities[:, None, None]).sum(axis=0), 1)  # type: ignore[no-any-return]


def fewest(bler: Floats, target_bler: ArrayLike) -> Selection:
    """The first count of `bler` [blocks, counts] that meets the target; failing that, the last."""
    meets = bler <= np.reshape(target_bler, (-1, 1))
    any_meets = meets.any(axis=1)
    rung = np.where(any_meets, meets.argmax(axis=1), bler.shape[1] - 1)
    return Selection(rung, bler[np.arange(len(bler)), rung], np.asarray(any_meets))


class Predictor:
    def __init__(self, folder: ModelFolder) -> None:
        self.fingerprint = folder.card.fingerprint
        self._scorers = scorers(folder)
        fitted = folder.arrays(CALIBRATION)
        lengths = np.arange(MAX_SUBCARRIERS + 1)
        self._calibration = {  # [length, parameter]
            name: np.transpose([np.interp(lengths, fitted["lengths"], p) for p in fitted[name].T])
            for name in self._scorers
        }

    def expected_bler(
        self, method: str, sinr_db: Floats, tbs_bits: ArrayLike, repetitions: ArrayLike
    ) -> Floats:
        """[blocks, counts], from reports [blocks, values], block sizes [blocks] and counts.

        The counts are [counts], or [blocks, counts].
        """
        values = sinr_db.shape[1]
        code = emtc_code(tbs_bits, repetitions, values)
        score, probabilities = self._scorers[method]
        calibration = self._calibration[method][values]
        bler = calibrated(score(sinr_db, code), probabilities, code.waterfall_db, calibration)
        return np.where(code.decodable, bler, 1.0)
