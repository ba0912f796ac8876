"""What follows from a cell's options, and above all from its time scale."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from models.rach import layout
from models.rach.predictor import Predictor
from models.rach.step import Levers
from service.rach.columns import DELAY_S, HORIZON_SLOTS, MAX_BACKOFF_MS

_RISK_STEPS, _LEAST_RISK_SLOTS = 4, 8


class Scale:
    """Arrays are [cells]. Cells seldom change their options, so it is worth remembering."""

    def __init__(self, options: NDArray[np.float64], predictor: Predictor, stale_after_s: float):
        preambles, slot_ms, split_known, bin_slots = options[:, : layout.BIN_SLOTS + 1].T
        step_slots = layout.step_slots(slot_ms)
        self._options, self._predictor = options, predictor
        self.preambles, self.slot_s = preambles, slot_ms / 1000
        self.step_s = step_slots * self.slot_s
        self.bin_slots = bin_slots.astype(np.int64)
        self.binned = (bin_slots > 1).tolist()
        self.full_bin = preambles * bin_slots * (1 + 1e-6)  # a fractional sum may be rounded up
        self.digest_seeds = (256 * bin_slots + 2 * preambles + split_known).astype(int).tolist()
        self.warm_slots = predictor.warm_slots(slot_ms)
        self.risk_slots = np.maximum(_RISK_STEPS * step_slots, _LEAST_RISK_SLOTS)  # 2 s, or more
        self.warned_slots = layout.warning_slots(options[:, HORIZON_SLOTS], slot_ms)
        self.lead_up_slots = 2 * step_slots  # a second, or more
        # A slow cell has longer in proportion, and a feed is not silent between its bins.
        slowness = np.maximum(slot_ms / layout.STEP_MS, 1)
        self.silent_after_s = np.maximum(stale_after_s * slowness, 2 * bin_slots * self.slot_s)
        levers = options[:, DELAY_S : MAX_BACKOFF_MS + 1].T
        self.levers = Levers(*levers) if np.count_nonzero(levers >= 0) else None

    @cached_property
    def warning_weights(self) -> NDArray[np.float64]:
        """Over the horizon that was asked for, and over the risk's: [2, cells, KNOTS]."""
        horizons = np.array([self.warned_slots, self.risk_slots])
        return self._predictor.warning_weights(horizons, self._options[:, layout.SLOT_MS])
