"""A batch of forecasts as the parts of their answers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.rach.forecast import FLAG_PROBABILITY, SERIES, Forecast
from service.rach.cell import Options

Parts = tuple[dict[str, Any], dict[str, Any]]  # forecast, congestion


def row_bytes(rows: NDArray[np.float32]) -> list[bytes]:
    """Each row's bytes. Viewed as one opaque item, a row converts without a Python call."""
    items: list[bytes] = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist()
    return items


def render(forecast: Forecast, options: Sequence[Options], packed: Sequence[bool]) -> list[Parts]:
    """Cells that ask for the same shape of answer are worked out together."""
    groups = defaultdict(list)
    for row, o in enumerate(options):
        groups[o.horizon_slots, o.resolution_slots, o.coverage, o.split_known, packed[row]].append(
            row
        )
    if len(groups) == 1:
        return _render_alike(forecast, options[0], packed[0])
    parts: dict[int, Parts] = {}
    for rows in groups.values():
        alike = _render_alike(forecast.of(rows), options[rows[0]], packed[rows[0]])
        parts.update(zip(rows, alike, strict=True))
    return [parts[row] for row in range(len(options))]


def _render_alike(forecast: Forecast, shape: Options, packed: bool) -> list[Parts]:
    horizon = shape.horizon_slots
    names = SERIES[:2] if shape.split_known else SERIES
    arrays = {"": forecast.counts(horizon, shape.resolution_slots, len(names))}
    if shape.coverage:
        bounds = forecast.interval(shape.coverage, horizon, shape.resolution_slots)
        arrays["_lower"], arrays["_upper"] = bounds
    series: list[dict[str, Any]] = [{"start_slot": 0} for _ in range(len(forecast.preambles))]
    for suffix, array in arrays.items():
        for index, name in enumerate(names):
            key, rows = name + suffix, array[:, index]
            # Not strict: running an array's iterator off its end is slow.
            for each, value in zip(series, row_bytes(rows) if packed else rows, strict=False):
                each[key] = value

    congestion = [
        {
            "flag": (flag := probability >= FLAG_PROBABILITY),
            "probability": probability,
            "horizon_slots": horizon,
            "starts_in_slots": forecast.starts_in_slots(cell) if flag else None,
        }
        for cell, probability in enumerate(forecast.probability(horizon).tolist())
    ]
    return list(zip(series, congestion, strict=True))
