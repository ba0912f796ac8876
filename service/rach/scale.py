"""What follows from a cell's settings, and above all from its time scale."""

import numpy as np
from numpy.typing import NDArray

from models.rach import layout
from models.rach.predictor import Predictor

_RISK_STEPS, _LEAST_RISK_SLOTS = 4, 8


class Scale:
    """Arrays are [cells]. Cells seldom change their settings, so it is worth remembering."""

    COLUMNS = layout.BIN_SLOTS + 1  # the leading conditions, which it depends on

    def __init__(self, conditions: NDArray[np.float64], predictor: Predictor, stale_after_s: float):
        preambles, slot_ms, split_known, bin_slots = conditions[:, : self.COLUMNS].T
        step_slots = layout.step_slots(slot_ms)
        self.slot_s = slot_ms / 1000
        self.step_s = step_slots * self.slot_s
        self.bin_slots = bin_slots.astype(np.int64)
        self.binned = (bin_slots > 1).tolist()
        self.full_bin = preambles * bin_slots * (1 + 1e-6)  # a fractional sum may be rounded up
        self.digest_seeds = (256 * bin_slots + 2 * preambles + split_known).astype(int).tolist()
        self.warm_slots = predictor.warm_slots(slot_ms)
        self.risk_slots = np.maximum(_RISK_STEPS * step_slots, _LEAST_RISK_SLOTS)  # 2 s, or more
        self.lead_up_slots = 2 * step_slots  # a second, or more
        # A slow cell has longer in proportion, and a feed is not silent between its bins.
        slowness = np.maximum(slot_ms / layout.STEP_MS, 1)
        self.silent_after_s = np.maximum(stale_after_s * slowness, 2 * bin_slots * self.slot_s)
