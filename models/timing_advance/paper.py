"""The paper's closed-form methods, and the inputs of its learned ones. Each needs a held TA."""

import numpy as np
from numpy.typing import NDArray

from models.timing_advance.queries import EXPONENT, RADIUS, Queries
from models.timing_advance.units import Floats

LSTM_HISTORY = 9
LEGACY_THRESHOLD_DB = 2.0  # the strictest that TS 38.331 can signal
_USUAL_RADIUS_M = 2500


def db_per_decade(queries: Queries, trained_exponent: float) -> Floats:
    """The paper's k: ten times the exponent, which is the training cell's if none is given."""
    given = queries.rows[:, EXPONENT]
    return 10 * np.where(given > 0, given, trained_exponent)


def radius_m(queries: Queries) -> Floats:
    """Never less than the held distance, since a UE may be beyond the stated radius."""
    given = queries.rows[:, RADIUS]
    return np.maximum(np.where(given > 0, given, _USUAL_RADIUS_M), queries.held_m)


def legacy(
    queries: Queries, threshold_db: Floats | float, timer_s: Floats | float
) -> NDArray[np.bool_]:
    """TS 38.321 5.27.2. Infinity is a threshold or a timer that is not configured."""
    change_db = abs(queries.loss_rise_db.astype(float)).round(3)  # equality passes
    return np.asarray((change_db <= threshold_db) & (queries.held_age_s < timer_s))


def threshold(queries: Queries, k: Floats, margin: float) -> NDArray[np.bool_]:
    """Algorithm 1. Both error margins are `margin` times equation 9's bound."""
    held_m, reach_m, edge_m = queries.held_m, queries.tolerance_m, radius_m(queries)
    margin_db = margin * k * np.log10(1 + reach_m / edge_m)
    rise_db = queries.loss_rise_db
    not_farther = rise_db < k * np.log10(1 + reach_m / held_m) - margin_db
    not_nearer = rise_db > k * np.log10(np.maximum(1 - reach_m / held_m, 1e-9)) + margin_db
    near_edge = (queries.rows[:, RADIUS] > 0) & (held_m > edge_m - reach_m)
    near_mast = held_m < reach_m
    return np.asarray(np.where(near_mast, not_farther, not_nearer & (not_farther | near_edge)))


def equation_m(queries: Queries, k: Floats) -> Floats:
    """Equation 24, from the middle of the held TA's step."""
    return np.asarray(queries.held_m * 10 ** (queries.loss_rise_db / k))


def single_ta_inputs(queries: Queries, scaling: Floats) -> NDArray[np.float32]:
    """[queries, 3] for SVM, AdaBoost and L2Boost; `scaling` is equation 15's k_train / k_system.

    The paper trains one machine for each cell. Here distances are shares of the radius, and the
    tolerance is a third input, so that one machine serves every size and spacing.
    """
    edge_m = radius_m(queries)
    rise = queries.loss_rise_db * scaling / 10
    tolerance = np.log(queries.tolerance_m / edge_m).clip(-4, 0)
    return np.stack([4 * queries.held_m / edge_m, rise, tolerance], axis=1, dtype=np.float32)


def lstm_inputs(queries: Queries, scaling: Floats) -> NDArray[np.float32]:
    """[queries, 9, 2], oldest first: km from the held TA, and the rise in loss to the next step."""
    past_m, past_dbm = queries.past_m[:, :LSTM_HISTORY], queries.past_dbm[:, :LSTM_HISTORY]
    rise_db = np.column_stack([queries.loss_rise_db, np.diff(past_dbm)])
    steps = [(past_m - past_m[:, :1]) / 1000, rise_db * scaling[:, None] / 20]
    return np.ascontiguousarray(np.stack(steps, axis=2, dtype=np.float32)[:, ::-1])
