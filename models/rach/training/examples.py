"""Cuts streams into training windows: what a controller reports, and what then happened."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.rach import layout
from models.rach.data.congestion import congested
from models.rach.layout import KNOTS, MAX_HORIZON_SLOTS, STEP_SLOTS
from models.rach.simulation.runs import Streams

WINDOW_SLOTS = 4000
TAIL_SLOTS = 1400  # after the last window: the horizon, and the demand beyond it
_FORECASTS_PER_WINDOW = 64
_BINS = (2, 5, 10, 20, 25, 40, 50, 100, 100, 100, 100, 200, 200, 200, 200, 400, 1000, 2000)


class Window(NamedTuple):
    """All but `steps` have a row per forecast, [cells, forecasts, ...]."""

    steps: Tensor  # [steps, cells, CHANNELS]
    steps_seen: Tensor  # whole steps of this window before the forecast
    leftover: Tensor  # [CHANNELS]
    preambles: Tensor
    step_shares: Tensor  # [3, KNOTS - 1]: mean of each series over each coming step
    slot_counts: Tensor  # [3, KNOTS]: the raw counts at the knots
    congested_by: Tensor  # [KNOTS]: any congested slot up to the knot
    demand: Tensor  # [DEMAND_WINDOWS]: of capacity; NaN past the stream's end


Batches = Iterator[tuple[Window, Tensor]]


def _running(values: NDArray[np.generic]) -> NDArray[np.float64]:
    """Sums of the first 0, 1, 2 ... values along the last axis."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    np.cumsum(values, axis=-1, out=sums[..., 1:])
    return sums


class Recorded(NamedTuple):
    """How a user's streams were reported. Their barring and demand are not known."""

    split_known: bool
    bin_slots: int


class _Episode:
    """Some streams. Simulated ones are each reported in a way drawn at random."""

    def __init__(
        self,
        streams: Streams,
        cells: NDArray[np.int64],
        rng: np.random.Generator,
        recorded: Recorded | None,
    ):
        self._rng = rng
        self._rows = np.arange(len(cells))[:, None]
        span = np.s_[cells, 0 if recorded else rng.integers(STEP_SLOTS) :]
        succeeded, collided = streams.counts.succeeded[span], streams.counts.collided[span]
        self.slots = succeeded.shape[1]
        self._preambles = streams.preambles[cells, None]
        self._slot_ms = streams.slot_ms[cells, None]
        self._capacity = streams.capacity[cells, None, None]
        self._barring_time_s = streams.barring_time_s[cells, None]
        self._counts = np.stack([succeeded, collided, succeeded + collided])
        self._sums = _running(self._counts)
        self._congested = _running(congested(self._counts[2], streams.preambles[cells]))
        self._offered = _running(streams.counts.offered[span])
        pass_percent = streams.counts.pass_percent[span]
        self._pass_percent = _running(pass_percent)

        shape = (len(cells), 1)
        self._split_known = rng.random(shape) < 0.75
        binned = rng.random(shape) < np.where(self._split_known, 0.08, 0.35)
        self._bin_slots = np.where(binned, rng.choice(_BINS, shape), 1)
        ever_barred = pass_percent.min(axis=1, keepdims=True) < 100
        self._told = rng.random(shape) < np.where(ever_barred, 0.75, 0.2)
        if recorded:
            self._split_known[:], self._bin_slots[:] = recorded
            self._told[:] = False

    def _reported(self, slot: NDArray[np.int64]) -> NDArray[np.float64]:
        """Running counts up to `slot` [cells, n], each bin spread evenly over its slots."""
        low = slot // self._bin_slots * self._bin_slots
        high = np.minimum(low + self._bin_slots, self.slots)
        before, after = self._sums[:, self._rows, low], self._sums[:, self._rows, high]
        reported: NDArray[np.float64] = before + (after - before) * (slot - low) / self._bin_slots
        return reported

    def _channel_sums(
        self, start: NDArray[np.int64], end: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        slots = end - start
        percent = self._pass_percent[self._rows, end] - self._pass_percent[self._rows, start]
        sums = layout.describe(
            self._preambles,
            self._slot_ms,
            self._split_known,
            self._bin_slots,
            np.where(self._told, percent / 100 / np.maximum(slots, 1), np.nan),
            self._barring_time_s,
        )
        sums *= slots[..., None]
        _, collided, occupied = (self._reported(end) - self._reported(start)) / self._preambles
        sums[..., layout.OCCUPIED] = occupied
        sums[..., layout.COLLIDED] = collided * self._split_known
        return sums

    def _forecast_slots(self, start: int) -> NDArray[np.int64]:
        """Mostly on whole steps, always at the end of a bin, and a few just after `start`."""
        shape = (len(self._rows), _FORECASTS_PER_WINDOW)
        offset = self._rng.integers(WINDOW_SLOTS, size=shape)
        offset = np.where(self._rng.random(shape) < 0.75, offset - offset % STEP_SLOTS, offset)
        offset[:, 0] = self._rng.integers(1, 3 * STEP_SLOTS, len(offset))
        first = start + -start % self._bin_slots
        offset = np.maximum(start + offset - first, 0)
        return np.asarray(first + offset - offset % self._bin_slots)

    def _demand(self, now: NDArray[np.int64]) -> NDArray[np.float64]:
        window_slots = np.rint(layout.DEMAND_WINDOW_S * 1000 / self._slot_ms[..., None]).astype(int)
        edges = now[..., None] + np.arange(layout.DEMAND_WINDOWS + 1) * window_slots
        offered = np.diff(self._offered[self._rows[..., None], np.minimum(edges, self.slots)])
        return np.where(
            edges[..., 1:] > self.slots, np.nan, offered / window_slots / self._capacity
        )

    def window(self, start: int) -> Window:
        step_starts = np.arange(start, start + WINDOW_SLOTS, STEP_SLOTS) + 0 * self._rows
        now = self._forecast_slots(start)
        rows = self._rows[..., None]
        knots = now[..., None] + np.arange(KNOTS) * STEP_SLOTS
        step_means = np.diff(self._sums[:, rows, knots]) / STEP_SLOTS
        last_slots = np.clip(knots, now[..., None] + 1, now[..., None] + MAX_HORIZON_SLOTS)
        arrays = (
            self._channel_sums(step_starts, step_starts + STEP_SLOTS).transpose(1, 0, 2),
            (now - start) // STEP_SLOTS,
            self._channel_sums(now - now % STEP_SLOTS, now),
            np.broadcast_to(self._preambles, now.shape),
            np.moveaxis(step_means / self._preambles[..., None], 0, 2),
            np.moveaxis(self._counts[:, rows, knots], 0, 2),
            self._congested[rows, last_slots] > self._congested[rows, now[..., None]],
            self._demand(now),
        )
        return Window(*(torch.from_numpy(np.array(a, np.float32, order="C")) for a in arrays))


def windows(
    streams: Streams, cells: int, rng: np.random.Generator, recorded: Recorded | None = None
) -> Batches:
    """Endless consecutive windows of `cells` streams, with a [cells, 1] mask of states to keep.

    Some states outlive their stream and some are cleared within it, so that the network learns
    both to run for ever and to start in the middle of a burst.
    """
    while True:
        episode = _Episode(streams, rng.integers(len(streams.preambles), size=cells), rng, recorded)
        last_start = episode.slots - MAX_HORIZON_SLOTS - WINDOW_SLOTS - 1
        for start in range(0, last_start, WINDOW_SLOTS):
            keep = rng.random((cells, 1)) < (0.96 if start else 0.3)
            yield episode.window(start), torch.from_numpy(keep)


def side_by_side(*sources: Batches) -> Batches:
    """Several sources' cells in one batch."""
    for batches in zip(*sources, strict=False):
        steps, *others = zip(*(window for window, _ in batches), strict=True)
        window = Window(torch.cat(steps, 1), *map(torch.cat, others))
        yield window, torch.cat([keep for _, keep in batches])
