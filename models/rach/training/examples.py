"""Cuts streams into training windows: what a controller reports, and what then happened."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.rach import layout
from models.rach.inputs import LONGEST_TRAINED_BIN_STEPS, Floats, Steps
from models.rach.training import corpus
from models.rach.training.corpus import Stream

FORECASTS_PER_WINDOW = 40
SAMPLED_KNOTS = slice(None, None, 4)  # where raw counts are kept
_BIN_STEPS = (
    0.02,
    0.1,
    0.25,
    0.5,
    1,
    1,
    1,
    1,
    2,
    2,
    2,
    2,
    2,
    2,
    2,
    4,
    10,
    LONGEST_TRAINED_BIN_STEPS,
)
_UNSETTLED_STEPS = 3  # at a stream's end, a run of congestion may be too short to count


class Window(NamedTuple):
    """All but `steps` have a row per forecast, [cells, forecasts, ...]. NaN is not known, or is
    further ahead than the cell can ask."""

    steps: Tensor  # [steps, cells, channels]
    steps_seen: Tensor  # whole steps of this window before the forecast
    leftover: Tensor  # [channels]
    preambles: Tensor
    step_slots: Tensor
    shares: Tensor  # [3, KNOTS]: mean of each series over the span around each knot
    slot_counts: Tensor  # [3, sampled knots]: the raw counts there
    congested_by: Tensor  # [KNOTS]: any congested slot up to the knot
    demand: Tensor  # [DEMAND_WINDOWS]: of capacity
    arrivals: Tensor  # over the last step, of capacity


Batches = Iterator[tuple[Window, Tensor]]


def span_edges(steps: Steps) -> Floats:
    """Halfway between the knots, in steps: [KNOTS + 1]."""
    knots = steps.knots.steps
    return np.concatenate([knots[:1], (knots[1:] + knots[:-1]) / 2, knots[-1:]])


class _Sums:
    """Running sums of several streams' series, end to end, read at any slot of each stream."""

    def __init__(self, series: list[NDArray[Any]], value_slots: Any, origin: Any) -> None:
        lengths = np.array([each.shape[1] for each in series])[:, None, None]
        self._value_slots = np.reshape(value_slots, (-1, 1, 1))
        self._first = lengths.cumsum(axis=0) - lengths + origin / self._value_slots
        self._last = lengths.cumsum(axis=0)
        self._sums = np.zeros((len(series[0]), lengths.sum() + 1))
        np.cumsum(np.concatenate(series, axis=1), axis=1, dtype=float, out=self._sums[:, 1:])

    def at(self, slots: Any, series: Any = slice(None)) -> Floats:
        """[series, cells, m, n], at `slots` [cells, m, n]."""
        positions = np.minimum(self._first + slots / self._value_slots, self._last)
        sums, index = self._sums[series], positions.astype(np.intp)
        below, above = (sums.take(at, axis=1, mode="clip") for at in (index, index + 1))
        return np.asarray(below + (above - below) * (positions - index))


class _Episode:
    """Some streams. Simulated ones are each reported in a way drawn at random.

    What belongs to a cell is shaped [cells, 1, 1], to broadcast over moments and what follows each.
    """

    def __init__(self, streams: Sequence[Stream], steps: Steps, rng: np.random.Generator) -> None:
        self._rng, self._steps = rng, steps
        true = np.array([stream.conditions for stream in streams])
        self._recorded = np.array([stream.recorded for stream in streams])
        self._conditions = np.where(self._recorded[:, None], true, self._told(true, streams))
        self._preambles, self._slot_ms, _, self._bin_slots, *_ = self._conditions.T[..., None, None]
        self._step = steps.slots(self._slot_ms)
        self._raw = (true[:, layout.BIN_SLOTS] == 1)[:, None, None]
        self._split = true[:, layout.SPLIT_KNOWN, None, None] == 1

        value_slots = true[:, layout.BIN_SLOTS, None, None]
        origin = rng.integers(8 * self._step) // value_slots * value_slots
        self._slots = np.array([stream.slots for stream in streams])[:, None, None] - origin
        self._counts = _Sums([stream.counts for stream in streams], value_slots, origin)
        self._known = np.array([~np.isnan(each.facts[:, 0]) for each in streams]).T[..., None, None]
        self._tick_slots = np.array([stream.tick_slots for stream in streams])[:, None, None]
        facts = [
            np.nan_to_num(stream.facts) if stream.recorded else stream.facts for stream in streams
        ]
        self._facts = _Sums(facts, self._tick_slots, origin)
        self.window_steps = 2 * steps.warm_steps
        self.windows = max(int(np.median(self._slots / self._step)) // self.window_steps, 1)

    def _told(self, true: Floats, streams: Sequence[Stream]) -> Floats:
        """The conditions as a controller might give them. A lever is NaN if it is not told."""
        rng, cells = self._rng, len(true)

        def sometimes(chance: Any, value: Any, otherwise: Any = np.nan) -> Floats:
            return np.asarray(np.where(rng.random(cells) < chance, value, otherwise))

        preambles, slot_ms, _, _, grants, detectable, _, barring_time_s, _ = true.T
        split_known = rng.random(cells) < 0.6
        bins = np.maximum(np.rint(rng.choice(_BIN_STEPS, cells) * layout.step_slots(slot_ms)), 1)
        levers = np.array(
            [each.facts[corpus.PASSING :, ::10].astype("f").std(1) for each in streams]
        )
        barred, backed_off = levers.T > 1e-3
        return layout.conditions(
            preambles,
            slot_ms,
            split_known,
            sometimes(np.where(split_known, 0.08, 0.35), bins, 1),
            sometimes(np.where(np.isnan(grants), 0.03, 0.85), np.fmin(grants, 64)),
            sometimes(
                np.where(np.isnan(detectable), 0.02, 0.96),
                np.fmin(detectable * rng.lognormal(0, 0.08, cells), 128),
            ),
            sometimes(np.where(barred, 0.88, 0.25), 1),
            barring_time_s,
            sometimes(np.where(backed_off, 0.9, 0.25), 1),
        )

    def _rows(self, start: Any, slots: Any) -> NDArray[np.float32]:
        """The network's inputs [cells, n, channels] for the steps that begin at `start` and of
        which `slots` are in, both [cells, n, 1]. Each bin is spread evenly over its slots."""
        parts, bins = self._steps.parts, self._bin_slots
        edges = start + np.minimum(np.arange(parts + 1) * self._step / parts, slots)
        low = edges // bins * bins
        before, after = self._counts.at(low), self._counts.at(low + bins)
        occupied, collided = np.diff(before + (after - before) * (edges - low) / bins)
        collided *= self._conditions[:, layout.SPLIT_KNOWN, None, None]
        shares = np.concatenate([occupied, collided], axis=-1) / self._preambles

        # With no slot in yet, the levers are those of the update that ended the last step.
        covered = np.where(slots > 0, slots, self._step)
        span = np.maximum(start + slots - covered * np.array([1, 0]), 0)
        levers = np.diff(self._facts.at(span, np.s_[corpus.PASSING :])) * self._tick_slots
        passing, log_backoff_ms = (levers / covered)[..., 0]
        conditions = self._conditions[:, None].repeat(start.shape[1], axis=1)
        conditions[..., layout.PASS_PROBABILITY] *= passing.round(3)
        conditions[..., layout.BACKOFF_MS] *= np.exp(log_backoff_ms)
        return self._steps.rows(shares, slots[..., 0], self._steps.describe(conditions))

    def _moments(self, start: Any) -> Any:
        """When forecasts are made, [cells, forecasts, 1]: mostly on whole steps, and always at the
        end of a bin."""
        shape = (len(start), FORECASTS_PER_WINDOW, 1)
        whole = np.linspace(0, self.window_steps, FORECASTS_PER_WINDOW, endpoint=False)[:, None]
        inside = self._rng.integers(self._step, size=shape) * (self._rng.random(shape) < 0.2)
        first = start + -start % self._bin_slots
        offset = np.maximum(start + np.floor(whole) * self._step + inside - first, 0)
        return first + offset - offset % self._bin_slots

    def _mean(self, fact: int, edges: Any) -> Floats:
        """A fact's mean between consecutive `edges`."""
        sums = np.diff(self._facts.at(edges, np.s_[fact : fact + 1])[0]) * self._tick_slots
        known = self._known[fact] & (edges[..., 1:] <= self._slots) & (edges[..., :-1] >= 0)
        return np.asarray(np.where(known, sums / np.diff(edges), np.nan))

    def _series(self, sums: Floats, known: Any) -> Floats:
        """From occupied and collided [2, cells, m, n] to the three series [cells, m, 3, n]."""
        occupied, collided = np.where(known, sums, np.nan)
        collided = np.where(self._split, collided, np.nan)
        return np.stack([occupied - collided, collided, occupied], axis=2)

    def _targets(self, now: Any) -> tuple[Floats, ...]:
        step, knots = self._step, self._steps.knots.steps
        shortest = 4 * layout.step_slots(self._slot_ms)
        # A span's mean depends on the next knot too, so two more are trained than are served.
        earlier = np.concatenate([[0, 0], knots[:-2]]) * step
        served = earlier < np.maximum(shortest, layout.MAX_HORIZON_SLOTS)
        edges = now + span_edges(self._steps) * step
        means = np.diff(self._counts.at(edges)) / np.diff(edges) / self._preambles
        shares = self._series(means, served & (edges[..., 1:] <= self._slots))

        slot = now + np.floor(knots[SAMPLED_KNOTS] * step)
        known = served[..., SAMPLED_KNOTS] & self._raw & (slot < self._slots)
        slot_counts = self._series(self._counts.at(slot + 1) - self._counts.at(slot), known)

        warned = np.maximum(shortest, layout.warning_slots(layout.MAX_HORIZON_SLOTS, self._slot_ms))
        ends = now + np.maximum(np.ceil(knots * step), 1)
        which = np.s_[corpus.CONGESTED : corpus.CONGESTED + 1]
        congested = (self._facts.at(ends, which) - self._facts.at(now, which))[0]
        # A tick's mean hides where in it congestion began; a fifth of a tick evens that out.
        congested = congested > np.minimum(0.2, (ends - now) / self._tick_slots / 2)
        known = self._known[corpus.CONGESTED] & (np.concatenate([[0], knots[:-1]]) * step < warned)
        known = known & (ends + _UNSETTLED_STEPS * layout.step_slots(self._slot_ms) <= self._slots)

        window = self._steps.window_s(self._slot_ms) * 1000 / self._slot_ms
        return (
            shares,
            slot_counts,
            np.where(known, congested, np.nan),
            self._mean(corpus.OFFERED_LOAD, now + np.arange(layout.DEMAND_WINDOWS + 1) * window),
            self._mean(corpus.ARRIVED_LOAD, now + np.array([-1, 0]) * step)[..., 0],
        )

    def window(self, index: int) -> Window:
        step = self._step
        start = index * self.window_steps * step
        starts = start + np.arange(self.window_steps)[:, None] * step
        now = self._moments(start)
        held = now % step
        arrays = (
            self._rows(starts, np.broadcast_to(step, starts.shape)).transpose(1, 0, 2),
            ((now - start) // step)[..., 0],
            self._rows(now - held, held),
            *(np.broadcast_to(each, now.shape)[..., 0] for each in (self._preambles, step)),
            *self._targets(now),
        )
        return Window(*(torch.from_numpy(np.array(a, np.float32, order="C")) for a in arrays))


def windows(
    streams: Sequence[Stream], steps: Steps, cells: int, rng: np.random.Generator
) -> Batches:
    """Endless consecutive windows of `cells` streams, with a [cells, 1] mask of states to keep.

    Some states outlive their stream and some are cleared within it, so that the network learns
    both to run for ever and to start in the middle of a burst.
    """
    while True:
        chosen = rng.integers(len(streams), size=cells).tolist()
        episode = _Episode([streams[i] for i in chosen], steps, rng)
        for index in range(episode.windows):
            keep = rng.random((cells, 1)) < (0.97 if index else 0.2)
            yield episode.window(index), torch.from_numpy(keep)


def side_by_side(*sources: Batches) -> Batches:
    """Several sources' cells in one batch."""
    for batches in zip(*sources, strict=False):
        steps, *others = zip(*(window for window, _ in batches), strict=True)
        window = Window(torch.cat(steps, 1), *map(torch.cat, others))
        yield window, torch.cat([keep for _, keep in batches])
