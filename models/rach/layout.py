"""What goes into the network and comes out, shared by training and serving."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

STEP_SLOTS = 25
MAX_HORIZON_SLOTS = 400
KNOTS = MAX_HORIZON_SLOTS // STEP_SLOTS + 1  # the forecast is linear between knots
WARM_SLOTS = 2000
MAX_BRIDGED_GAP_SLOTS = 400  # after a longer gap, a cell starts afresh

# Demand is forecast for consecutive windows, as a share of the cell's capacity.
DEMAND_WINDOWS = 13
DEMAND_WINDOW_S = 0.5
DEMAND_QUANTILES = (0.5, 0.85)

# A step's input is each channel summed over its slots, so a step can be filled piecemeal.
(
    OCCUPIED,  # share of the preambles
    COLLIDED,  # share of the preambles; 0 where only `occupied` is known
    SLOTS,  # 1 for every slot
    SPLIT_KNOWN,
    LOG_PREAMBLES,
    LOG_SLOT_MS,
    LOG_BIN_SLOTS,
    BARRING_KNOWN,
    BARRED,  # 1 - pass probability
    LOG_BARRING_TIME,
) = range(10)
CHANNELS = 10
LONGEST_TRAINED_BIN_SLOTS = 2000
_LONGEST_TRAINED_BARRING_S = 64


def describe(
    preambles: ArrayLike,
    slot_ms: ArrayLike = 5,
    split_known: ArrayLike = True,
    bin_slots: ArrayLike = 1,
    pass_probability: ArrayLike = np.nan,
    barring_time_s: ArrayLike = 4,
) -> NDArray[np.float32]:
    """One slot's channels apart from its counts, [..., CHANNELS]; arguments broadcast.

    A `pass_probability` of NaN means that the barring is not known.
    """
    barred = 1 - np.nan_to_num(np.asarray(pass_probability, float), nan=1)
    columns = np.broadcast_arrays(
        0,
        0,
        1,
        split_known,
        np.log(np.divide(preambles, 54)),
        np.log(np.divide(slot_ms, 5)),
        np.log(np.minimum(bin_slots, LONGEST_TRAINED_BIN_SLOTS)) / 4,
        ~np.isnan(pass_probability),
        barred,
        (barred > 0) * np.log(np.clip(barring_time_s, 4, _LONGEST_TRAINED_BARRING_S) / 4) / 2,
    )
    return np.stack(columns, axis=-1).astype(np.float32)


def interpolation(knot_at: ArrayLike, wanted_at: ArrayLike) -> NDArray[np.float32]:
    """The [knots, wanted] matrix that interpolates linearly."""
    known, wanted = np.asarray(knot_at, float), np.asarray(wanted_at, float)
    return np.array([np.interp(wanted, known, row) for row in np.eye(len(known))], np.float32)
