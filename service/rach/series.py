"""A batch of forecasts as the series of their answers, ready for the body's encoder."""

from collections import defaultdict
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from orjson import Fragment

from models.rach.forecast import SERIES, Forecast
from service.rach.cell import Options
from service.state.rows import row_bytes

# How a series goes out: as JSON text, as MessagePack numbers or float32 bytes, or not at all.
Form = Literal["json", "numbers", "packed", "none"]

# "  7.299," at 7299. Looking a forecast's values up takes a tenth of the time of printing them.
_THOUSANDTHS_AS_JSON = np.strings.add(
    [[b"%3d." % whole] for whole in range(65)], [b"%03d," % part for part in range(1000)]
).ravel()


class Shape(Struct, frozen=True, gc=False, cache_hash=True):
    """Answers of one shape are worked out together."""

    form: Form
    series: int
    coverage: float
    resolution_slots: int
    horizon_slots: int | None  # None where a shorter horizon only cuts values off the end


def shape_of(options: Options, form: Form) -> Shape:
    horizon, resolution = options.horizon_slots, options.resolution_slots
    series = 2 if options.split_known else 3
    return Shape(
        form, series, options.coverage, resolution, horizon if horizon % resolution else None
    )


def render(
    forecast: Forecast, shapes: list[Shape], horizons: list[int], start_slots: list[int]
) -> list[dict[str, Any]]:
    """Each cell's `forecast` object."""
    answers: list[dict[str, Any]] = [{"start_slot": slot} for slot in start_slots]
    if shapes.count(shapes[0]) == len(shapes):
        _add_series(answers, forecast, shapes[0], horizons)
        return answers
    groups = defaultdict(list)
    for row, shape in enumerate(shapes):
        groups[shape].append(row)
    for shape, rows in groups.items():
        alike = [answers[row] for row in rows]
        _add_series(alike, forecast.of(rows), shape, [horizons[row] for row in rows])
    return answers


def _add_series(
    answers: list[dict[str, Any]], forecast: Forecast, shape: Shape, horizons: list[int]
) -> None:
    if shape.form == "none":
        return
    longest, resolution = max(horizons), shape.resolution_slots
    names = SERIES[: shape.series]
    thousandths = forecast.thousandths(longest, resolution, shape.series)
    if shape.coverage:
        bounds = forecast.interval(shape.coverage, longest, resolution, shape.series)
        names = tuple(name + end for end in ("", "_lower", "_upper") for name in names)
        thousandths = np.hstack([thousandths, *(np.rint(bound * 1000) for bound in bounds)])
    lengths = None
    if min(horizons) < longest:
        lengths = [horizon // resolution for horizon in horizons for _ in names]
    rows = _rows(thousandths.reshape(-1, thousandths.shape[-1]), lengths, shape.form)
    for first, name in enumerate(names):
        for answer, row in zip(answers, rows[first :: len(names)], strict=True):
            answer[name] = row


def _rows(thousandths: NDArray[np.float32], lengths: list[int] | None, form: Form) -> list[Any]:
    """Each row in that form, cut to its length if there are `lengths`."""
    if form == "json":
        items = _THOUSANDTHS_AS_JSON.take(thousandths.astype(np.intp), mode="clip")
        text = items.view(np.uint8)
        text[:, 0] = ord("[")
        ends = np.s_[:, -1] if lengths is None else (range(len(text)), np.multiply(lengths, 8) - 1)
        text[ends] = ord("]")
    else:
        items = np.divide(thousandths, 1000, out=thousandths)
    # Copies, so that one answer does not keep a whole round's numbers in memory.
    rows: list[Any] = [*map(np.array, items)] if form == "numbers" else row_bytes(items)
    width = 1 if form == "numbers" else items.itemsize
    if lengths:
        rows = [row[: width * length] for row, length in zip(rows, lengths, strict=True)]
    return list(map(Fragment, rows)) if form == "json" else rows
