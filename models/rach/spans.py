"""Sums each cell's fresh counts over the parts of its steps. A bin counts as evenly spread."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.rach.alike import all_alike

_MOST_MATRIX_VALUES, _MOST_MATRIX_STEPS = 500, 8


class Timing(NamedTuple):
    """Each is [cells], in slots."""

    held: Any  # already in the unfinished step
    fresh: Any
    step: Any
    bin: Any


class Spans(NamedTuple):
    """There is one step more than any cell finishes: the last is its unfinished one."""

    sums: NDArray[Any]  # [series, cells, steps x parts]
    slots: NDArray[np.float64]  # [steps, cells or 1]: the fresh slots in each step
    finished: NDArray[np.int64]  # [cells or 1]: steps


def sums_between(counts: NDArray[Any], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Sums of `counts` [series, values] between each cell's edges, which may fall within a value:
    [series, cells, edges - 1]. This is much faster than running sums."""
    counts = counts.astype(np.result_type(counts, np.float32), copy=False)
    if not counts.size:
        counts = np.zeros((len(counts), 1))
    index = np.minimum(edges.astype(np.intp), counts.shape[1] - 1)
    whole = np.add.reduceat(counts, index.ravel(), axis=1).reshape(-1, *index.shape)[..., :-1]
    whole *= index[:, 1:] > index[:, :-1]  # for an empty span, reduceat gives a value and not 0
    return np.asarray(whole + np.diff(counts.take(index, axis=1) * (edges - index)))


def _spans(counts: NDArray[Any], ends: NDArray[np.int64], timing: Timing, parts: int) -> Spans:
    finished = (timing.held + timing.fresh) // timing.step
    # Each part's edges, in slots before the end of the fresh ones: [edges, cells].
    edges = np.arange((finished.max() + 1) * parts + 1)[:, None] * (timing.step / parts)
    back = timing.fresh - np.minimum(np.maximum(edges - timing.held, 0), timing.fresh)
    sums = sums_between(counts, (ends - back / timing.bin).T)
    return Spans(sums, back[:-1:parts] - back[parts::parts], finished)


@lru_cache(maxsize=128)
def _of_each_value(timing: tuple[float, ...], values: int, parts: int) -> Spans:
    """The sums are linear in the counts, so those of unit counts are a matrix that gives all."""
    one_cell = Timing(*np.array(timing, np.int64)[:, None])
    spans = _spans(np.eye(values), np.array([values]), one_cell, parts)
    return spans._replace(sums=spans.sums[:, 0].astype(np.float32))


def sum_spans(counts: NDArray[Any], ends: NDArray[np.int64], timing: Timing, parts: int) -> Spans:
    """`counts` is [series, values]; each cell's fresh slots are the last before its `ends`."""
    cells = len(ends)
    values = counts.shape[1] // cells
    # Most batches are of cells that keep the same time, each with as many values.
    _, fresh, step, _ = first = tuple([column.item(0) for column in timing])
    if (
        0 < values <= _MOST_MATRIX_VALUES
        and fresh <= _MOST_MATRIX_STEPS * step
        and values * cells == counts.shape[1] == ends.item(-1)
        and (cells == 1 or _keep_time(timing, ends, values))
    ):
        matrix, slots, finished = _of_each_value(first, values, parts)
        by_cell = counts.astype(np.float32, copy=False).reshape(-1, values)
        return Spans(by_cell.dot(matrix).reshape(len(counts), cells, -1), slots, finished)
    return _spans(counts, ends, timing, parts)


def _keep_time(timing: Timing, ends: NDArray[np.int64], values: int) -> bool:
    return all_alike(np.column_stack([*timing, ends - np.arange(0, values * len(ends), values)]))
