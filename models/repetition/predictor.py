"""Chooses repetitions, for the service and for backtests alike."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.arrays import Numbers
from models.folders.folder import ModelFolder
from models.repetition.grants import MAX_SUBCARRIERS
from models.repetition.link import Floats, emtc_code, gaussian_tail
from models.repetition.scorers import LEARNED, scorers

CALIBRATION = "calibration.npz"


class Selection(NamedTuple):
    """All [blocks]."""

    rung: NDArray[np.intp]  # index of the chosen count
    expected_bler: Floats
    meets_target: NDArray[np.bool_]


def calibrated(
    scores: Floats, probabilities: Floats, waterfall_db: Floats, error_db: Floats, curve: Floats
) -> Floats:
    """BLER [blocks, counts] from scores [cases, blocks, counts]: the tail of two Gaussians.

    A score is off by the report's shared error and by its own, which for a share of the channels
    is much wider. No part depends on the SINR, so a higher score is a lower BLER.
    """
    bias, spread, wide_spread, code_spread, per_db, wide_share = curve
    margin, variance = scores - bias, (code_spread * waterfall_db) ** 2 + (per_db * error_db) ** 2
    usual, wide = (
        gaussian_tail(margin / np.sqrt(variance + own**2)) for own in (spread, wide_spread)
    )
    cases = usual + wide_share * (wide - usual)
    return np.asarray(np.minimum((cases * probabilities[:, None, None]).sum(axis=0), 1))


def fewest(bler: Floats, target_bler: Numbers) -> Selection:
    """The first count of `bler` [blocks, counts] that meets the target; failing that, the last."""
    meets = bler <= np.reshape(target_bler, (-1, 1))
    any_meets = meets.any(axis=1)
    rung = np.where(any_meets, meets.argmax(axis=1), bler.shape[1] - 1)
    return Selection(rung, bler[np.arange(len(bler)), rung], np.asarray(any_meets))


def _curves(folder: ModelFolder) -> dict[str, Floats]:
    """Each method's parameters for `calibrated`, [list length, parameter]."""
    fitted = folder.arrays(CALIBRATION)
    fitted_at, lengths = fitted.pop("lengths"), np.arange(MAX_SUBCARRIERS + 1)
    curves = {
        name: np.transpose([np.interp(lengths, fitted_at, column) for column in table.T])
        for name, table in fitted.items()
    }
    if curves["auto"].shape[1] > 3:
        return curves
    # Until 0.2.0 a curve was one Gaussian at one report error. It takes the shipped curve's shape,
    # and keeps its classifier's bias and scale; the other methods have nothing trained.
    widened = _curves(ModelFolder.find("repetition"))
    for name in LEARNED:
        (bias, spread, _), curve = curves[name].T, widened[name].T
        shipped = np.hypot(curve[1], curve[4] * folder.card.settings["report_error_db"])
        curve[0], curve[1:5] = bias, curve[1:5] * spread / shipped
    return widened


class Predictor:
    def __init__(self, folder: ModelFolder) -> None:
        self.fingerprint = folder.card.fingerprint
        self.usual_error_db: float = folder.card.settings["report_error_db"]
        self._scorers, self._curves = scorers(folder), _curves(folder)

    def expected_bler(
        self,
        method: str,
        sinr_db: Floats,
        tbs_bits: Numbers,
        repetitions: Numbers,
        error_db: Numbers | None = None,
    ) -> Floats:
        """[blocks, counts], from reports [blocks, values], block sizes [blocks] and counts.

        The counts are [counts], or [blocks, counts]. `error_db` is the deviation of the error that
        each report's values share: one, or [blocks].
        """
        values = sinr_db.shape[1]
        code = emtc_code(tbs_bits, repetitions, values)
        errors_db = np.reshape(self.usual_error_db if error_db is None else error_db, (-1, 1))
        (score, probabilities), curve = self._scorers[method], self._curves[method][values]
        scores = score(sinr_db, errors_db, code)
        bler = calibrated(scores, probabilities, code.waterfall_db, errors_db, curve)
        return np.where(code.decodable, bler, 1.0)
