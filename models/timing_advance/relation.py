"""A cell's own relation of RSRP to distance, as a few robust statistics of its observations."""

import numpy as np
from numpy.typing import NDArray

from models.timing_advance.units import Floats

BANDS = 6
USUAL_DB_PER_DECADE = 37.0
NEAR_M = 20.0  # added to a distance before its logarithm, for the height of the mast

# Distances are log10 of metres. A line through (MIDDLE, LEVEL) falls by SLOPE dB a decade.
OBSERVATIONS, MIDDLE, LEVEL, SLOPE, SPREAD, STRONG_SHARE, INNER, OUTER, EDGE = range(9)
# Observations in BANDS equal groups by RSRP: each one's median RSRP, and median distance.
BAND_DBM, BAND_DISTANCE = slice(9, 9 + BANDS), slice(9 + BANDS, 9 + 2 * BANDS)
RELATION_FLOATS = BAND_DISTANCE.stop

_SLOPE_PRIOR = 0.5  # in squared decades: what a few well-spread observations weigh
_SPREAD_PRIOR_DB, _SPREAD_PRIOR_COUNT = 8, 4


def fit(distance_m: Floats, rsrp_dbm: Floats) -> NDArray[np.float32]:
    """[RELATION_FLOATS], zeros for no observations. Their order makes no difference.

    The line starts from medians and is refined with Tukey's biweight, so that a wild reading
    weighs nothing; one far beyond the others weighs nothing either, as it would be a lever.
    """
    relation = np.zeros(RELATION_FLOATS, np.float32)
    count = len(distance_m)
    if not count:
        return relation
    x = np.log10(distance_m + NEAR_M)
    order = np.argsort(rsrp_dbm.round(2) - x * 1e-3)
    x, y = x[order], rsrp_dbm[order]
    by_distance = np.sort(x)
    middle = by_distance[count // 2]
    offset = x - middle
    near_enough = x <= by_distance[int(0.9 * (count - 1))] + 0.3

    slope = USUAL_DB_PER_DECADE
    level = _median(y + slope * offset)
    for _ in range(2):
        residual = y - level + slope * offset
        cut_db = 5 * max(1.48 * _median(abs(residual)), 2)
        weight = np.maximum(1 - (residual / cut_db) ** 2, 0) ** 2 * near_enough + 1e-9
        total = weight.sum()
        mean_x, mean_y = weight @ offset / total, weight @ y / total
        lever = weight * (offset - mean_x)
        slope = (_SLOPE_PRIOR * USUAL_DB_PER_DECADE - lever @ y) / (_SLOPE_PRIOR + lever @ offset)
        slope = min(max(slope, 5), 80)
        level = mean_y + slope * mean_x

    residual = y - level + slope * offset
    squares = weight @ residual**2 + _SPREAD_PRIOR_COUNT * _SPREAD_PRIOR_DB**2
    spread = np.sqrt(squares / (total + _SPREAD_PRIOR_COUNT))
    strong = np.count_nonzero(residual > 2.5 * spread) / count  # mostly UEs in line of sight
    sane = np.sort(x[weight > 1e-6]) if total > 1e-3 else by_distance
    inner, outer, edge = (sane[int(share * (len(sane) - 1))] for share in (0.15, 0.8, 0.97))
    relation[: EDGE + 1] = count, middle, level, slope, spread, strong, inner, outer, edge

    width = max(count // BANDS, 1)
    bands = (np.arange(BANDS) * (count - width) // (BANDS - 1))[:, None] + np.arange(width)
    relation[BAND_DBM] = y[bands[:, width // 2]]
    relation[BAND_DISTANCE] = np.sort(x[bands])[:, width // 2]
    return relation


def _median(values: Floats) -> float:
    """The upper one of two; np.median takes several times as long on arrays this small."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
