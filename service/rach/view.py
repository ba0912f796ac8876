"""One cell as the page draws it: its occupied preambles so far, and over its risk's horizon."""

from typing import Any

import numpy as np

from models.rach.forecast import FLAG_PROBABILITY, SERIES, Forecast
from models.rach.layout import PREAMBLES, SLOT_MS
from service.rach import lead_up
from service.rach.scale import Scale

_FORECAST_VALUES = 20
_COVERAGE = 0.9


def describe(cell: np.void, forecast: Forecast, scale: Scale, flagged: bool) -> dict[str, Any]:
    """`forecast` and `scale` are of this cell alone."""
    preambles, slot_s = int(cell["options"][PREAMBLES]), scale.slot_s.item()
    step, horizon = scale.lead_up_slots.item(), scale.risk_slots.item()
    past = [share and round(share * preambles, 2) for share in lead_up.shares(cell, step)]
    shape = horizon, -(-horizon // _FORECAST_VALUES)
    occupied = forecast.thousandths(*shape, len(SERIES), _COVERAGE)[2 :: len(SERIES), 0]
    mean, lower, upper = (occupied.astype(float) / 1000).tolist()
    slots = np.arange(0, horizon, shape[1])
    before = forecast.probability(slots[:, None] + 1) < FLAG_PROBABILITY
    return {
        "preambles": preambles,
        "slot_ms": round(float(cell["options"][SLOT_MS]), 6),
        "occupied_share": float(cell["shares"][1]),
        "flagged": flagged,
        "risk_horizon_s": horizon * slot_s,
        "risk_starts_in_s": int(before.sum()) * shape[1] * slot_s if flagged else None,
        "lead_up": {"step_s": step * slot_s, "occupied": past},
        "forecast": {
            "step_s": shape[1] * slot_s,
            "occupied": mean,
            "occupied_lower": lower,
            "occupied_upper": upper,
        },
    }
