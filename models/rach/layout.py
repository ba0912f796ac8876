"""RACH's limits, what a cell says of itself, and the sizes of the network's outputs."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.arrays import Numbers

MIN_PREAMBLES, MAX_PREAMBLES = 4, 64
MIN_SLOT_MS, MAX_SLOT_MS = 0.125, 10_240
MAX_HORIZON_SLOTS = 400
MAX_UPDATE_SLOTS = 60_000  # values in a series; see also `most_update_slots`
STEP_MS = 500

KNOTS = 17  # the forecast is linear between knots
# Demand is forecast for consecutive windows, as a share of the cell's capacity.
DEMAND_WINDOWS = 13
DEMAND_QUANTILES = (0.5, 0.85)

(
    PREAMBLES,
    SLOT_MS,
    SPLIT_KNOWN,  # succeeded and collided were sent, not occupied
    BIN_SLOTS,
    GRANTS,
    DETECTABLE,
    PASS_PROBABILITY,
    BARRING_TIME_S,
    BACKOFF_MS,
) = range(CONDITIONS := 9)


def conditions(
    preambles: Numbers,
    slot_ms: Numbers = 5,
    split_known: Numbers = True,
    bin_slots: Numbers = 1,
    grants: Numbers = np.nan,
    detectable: Numbers = np.nan,
    pass_probability: Numbers = np.nan,
    barring_time_s: Numbers = 4,
    backoff_ms: Numbers = np.nan,
) -> NDArray[np.float64]:
    """What updates say beside their counts, [..., CONDITIONS]. NaN means "not told"."""
    cell = preambles, slot_ms, split_known, bin_slots, grants, detectable
    columns = np.broadcast_arrays(*cell, pass_probability, barring_time_s, backoff_ms)
    return np.stack(columns, axis=-1, dtype=float)


def step_slots(slot_ms: Numbers) -> Any:
    """The slots in half a second, and at least one: a step of the network, and a usual update."""
    return np.maximum(np.rint(np.divide(STEP_MS, slot_ms)), 1).astype(np.int64)


def most_update_slots(slot_ms: Numbers) -> Any:
    """In one update, bins expanded: 60,000, or five minutes if more, but at most 6,000 steps."""
    usual = np.maximum(np.divide(300_000, slot_ms), MAX_UPDATE_SLOTS).astype(np.int64)
    return np.minimum(usual, 6000 * step_slots(slot_ms))


def warning_slots(horizon_slots: Numbers, slot_ms: Numbers) -> Any:
    """The part of a horizon that a warning covers: at most 16 s, or 8 slots if that is longer.

    Further ahead, "congested at some time" would be true of most busy cells.
    """
    longest = np.maximum(np.divide(16_000, slot_ms), 8)
    return np.minimum(horizon_slots, longest).astype(np.int64)


def capacity(preambles: Numbers, grants: Numbers = np.nan, detectable: Numbers = np.nan) -> Any:
    """The most devices that a slot serves on average. NaN is no limit.

    Slotted ALOHA serves 1/e of its preambles. The receiver's term is fitted to the simulator.
    """
    ideal = np.divide(preambles, math.e)
    heard = 1 / (np.divide(3.6, detectable) + 0.6 / ideal)
    return np.fmin(np.fmin(ideal, grants), heard)
