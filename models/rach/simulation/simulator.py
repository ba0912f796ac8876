"""Slotted random access, device by device, for many cells at once.

Follows TR 37.868: a device picks a preamble at random, a collided preamble fails, and the device
backs off and retries until its transmissions run out. Simplified: Msg3 and Msg4 never fail, and
there is no capture.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.arrays import Numbers
from models.rach.simulation.contention import Cell, Contention
from models.rach.simulation.traffic import Traffic

__all__ = ["Cell", "Counts", "Outcome", "Simulator"]

HANDSHAKE_MS = 17  # from a granted preamble to the end of Msg4

_BLOCK_SLOTS = 25
_SHORTEST_BARRED_MS = 2800
_TRAFFIC_SLOTS = 4000
_CELL, _BORN, _DUE, _SENT = range(4)
_GONE = -1


@dataclass(frozen=True)
class Counts:
    """What happened in each slot; every array is [cells, slots].

    A base station knows the first four: the preambles that its receiver saw, and its own levers.
    """

    succeeded: NDArray[np.uint8]
    collided: NDArray[np.uint8]
    pass_percent: NDArray[np.uint8]
    backoff_ms: NDArray[np.uint32]
    arrived: NDArray[np.uint16]
    offered: NDArray[np.uint16]  # devices that met the barring check, new or back from a wait
    attempts: NDArray[np.uint16]
    granted: NDArray[np.uint8]
    dropped: NDArray[np.uint16]

    @staticmethod
    def join(parts: Sequence[Counts], axis: int = 1) -> Counts:
        """Concatenate in time, or with `axis=0` across cells."""
        columns = ([getattr(part, field.name) for part in parts] for field in fields(Counts))
        return Counts(*(np.concatenate(column, axis) for column in columns))


@dataclass(frozen=True)
class Outcome:
    """The fate of all devices so far."""

    arrived: int
    granted: int
    dropped: int
    mean_delay_s: float  # arrival to grant or drop; a device still waiting counts up to now
    granted_delay_ms: float  # TR 37.868's access delay: granted devices, handshake included
    granted_transmissions: float

    @property
    def dropped_share(self) -> float:
        return self.dropped / max(self.arrived, 1)


class Simulator:
    """Advance with `step`; between steps a controller may `announce` barring, or `back_off`."""

    def __init__(self, cells: Sequence[Cell], seed: int) -> None:
        self.cells = cells
        self.now = 0
        self._rng, *traffic_rngs = np.random.default_rng(seed).spawn(len(cells) + 1)
        self._traffic = [
            Traffic(cell.groups, cell.slot_ms, rng)
            for cell, rng in zip(cells, traffic_rngs, strict=True)
        ]
        self._contention = Contention(cells, self._rng)
        self.preambles = np.array([cell.preambles for cell in cells])
        self.slot_ms = np.array([cell.slot_ms for cell in cells], float)
        self.backoff_ms = np.array([cell.backoff_ms for cell in cells], np.uint32)
        # As an update tells them: NaN for no limit.
        limits = np.array([(cell.grants_per_slot, cell.detectable) for cell in cells], float).T
        self.grants, self.detectable = np.where(np.isinf(limits), np.nan, limits)
        self._max_sent = np.array([cell.max_transmissions for cell in cells])
        self._response_ms = np.array([cell.response_ms for cell in cells], float)

        self._pass_probability = np.ones(len(cells))
        self._barring_time_s = np.full(len(cells), 4.0)
        self._announced: deque[tuple[int, Numbers, Numbers]] = deque()
        self._arrivals = np.zeros((len(cells), 0), np.uint16)
        self._waiting = np.zeros((4, 0), np.int32)  # rows _CELL, _BORN, _DUE, _SENT
        # By cell: the devices that arrived, and of those dropped and of those granted, their
        # number, the slots that they waited and their transmissions.
        self._arrived = np.zeros(len(cells))
        self._finished = np.zeros((3, len(cells), 2))

    def announce(self, pass_probability: Numbers, time_s: Numbers, delay_slots: int) -> None:
        """Broadcast access barring (a value per cell, or one for all) from `delay_slots` on."""
        self._announced.append((self.now + delay_slots, pass_probability, time_s))

    def back_off(self, backoff_ms: Numbers) -> None:
        """Set the backoff indicator (a value per cell, or one for all). It acts at once."""
        self.backoff_ms[:] = backoff_ms

    def step(self, slots: int) -> Counts:
        end = self.now + slots
        blocks = []
        while self.now < end:
            while self._announced and self._announced[0][0] <= self.now:
                _, self._pass_probability[:], self._barring_time_s[:] = self._announced.popleft()
            change = self._announced[0][0] if self._announced else end
            # A device may be barred only once in a block.
            barred_ms = self.slot_ms[self._pass_probability < 1].max(initial=1)
            block = min(_BLOCK_SLOTS, max(int(_SHORTEST_BARRED_MS / barred_ms), 1))
            blocks.append(self._run_block(min(end, change, self.now + block) - self.now))
        return Counts.join(blocks)

    def outcome(self, cells: Any = slice(None)) -> Outcome:
        """Over all cells, or those that `cells` indexes."""
        cell, born = self._waiting[_CELL], self._waiting[_BORN]
        waiting_slots = np.bincount(cell, self.now - born, len(self.cells))
        dropped, granted = self._finished[0][cells].reshape(-1, 2).sum(axis=0)
        waited_ms = self._finished[1] * self.slot_ms[:, None]
        total_ms = (waited_ms.sum(axis=1) + waiting_slots * self.slot_ms)[cells].sum()
        arrived = self._arrived[cells].sum()
        return Outcome(
            arrived=int(arrived),
            granted=int(granted),
            dropped=int(dropped),
            mean_delay_s=float(total_ms / 1000 / max(arrived, 1)),
            granted_delay_ms=float(waited_ms[cells, 1].sum() / max(granted, 1) + HANDSHAKE_MS),
            granted_transmissions=float(self._finished[2][cells, 1].sum() / max(granted, 1)),
        )

    def _run_block(self, slots: int) -> Counts:
        """Only devices due within the block are looked at slot by slot."""
        soon = self._waiting[_DUE] < self.now + slots
        arrived, newcomers = self._arrive(slots)
        active = np.concatenate([self._waiting.compress(soon, axis=1), newcomers], axis=1)
        offered = self._bar(active, slots)
        tries = [self._contend(active) for _ in range(slots)]
        self._waiting = np.concatenate(
            [self._waiting.compress(~soon, axis=1), active.compress(active[_DUE] != _GONE, axis=1)],
            axis=1,
        )

        device, senders, granted, gone = (np.concatenate(each) for each in zip(*tries, strict=True))
        slot = np.arange(slots).repeat([len(each[0]) for each in tries])
        place = active[_CELL][device] * slots + slot

        def by_slot(weights: NDArray[Any] | None, dtype: type) -> Any:
            sums = np.bincount(place, weights, len(self.cells) * slots)
            return np.rint(sums).astype(dtype).reshape(-1, slots)

        done = active[:, device[gone]]
        fate = done[_CELL] * 2 + granted[gone]
        waited = slot[gone] + (self.now - slots) - done[_BORN]
        for totals, weights in zip(self._finished, (None, waited, done[_SENT]), strict=True):
            totals += np.bincount(fate, weights, totals.size).reshape(-1, 2)
        percent = np.rint(self._pass_probability * 100).astype(np.uint8)
        return Counts(
            succeeded=by_slot(senders == 1, np.uint8),
            collided=by_slot((senders > 1) / np.maximum(senders, 1), np.uint8),
            pass_percent=percent[:, None].repeat(slots, axis=1),
            backoff_ms=self.backoff_ms[:, None].repeat(slots, axis=1),
            arrived=arrived,
            offered=offered,
            attempts=by_slot(None, np.uint16),
            granted=by_slot(granted, np.uint8),
            dropped=by_slot(gone & ~granted, np.uint16),
        )

    def _arrive(self, slots: int) -> tuple[NDArray[np.uint16], NDArray[np.int32]]:
        """The new devices of the next slots: counted [cells, slots], and one by one."""
        if self._arrivals.shape[1] < slots:
            drawn = np.array([each.draw(_TRAFFIC_SLOTS) for each in self._traffic], np.uint16)
            self._arrivals = np.concatenate([self._arrivals, drawn], axis=1)
        counts, self._arrivals = self._arrivals[:, :slots].copy(), self._arrivals[:, slots:]
        cell, slot = np.divmod(np.arange(counts.size, dtype=np.int32).repeat(counts.ravel()), slots)
        self._arrived += counts.sum(axis=1)
        return counts, np.stack([cell, slot + self.now, slot + self.now, np.zeros_like(cell)])

    def _bar(self, active: NDArray[np.int32], slots: int) -> NDArray[np.uint16]:
        """Barring is checked before a device's first preamble, and again after each wait."""
        starting = np.flatnonzero(active[_SENT] == 0)
        cell = active[_CELL][starting]
        place = cell * slots + active[_DUE][starting] - self.now
        offered = np.bincount(place, minlength=len(self.cells) * slots)
        if self._pass_probability.min() < 1:
            barred = self._rng.random(len(cell)) >= self._pass_probability[cell]
            cell = cell[barred]
            wait_s = self._rng.uniform(0.7, 1.3, len(cell)) * self._barring_time_s[cell]
            wait_slots = np.ceil(wait_s * 1000 / self.slot_ms[cell]).astype(np.int32)
            active[_DUE][starting[barred]] += wait_slots
        return offered.reshape(-1, slots).astype(np.uint16)

    def _contend(self, active: NDArray[np.int32]) -> tuple[NDArray[Any], ...]:
        """One slot. For each attempt: its device, the senders seen on its preamble, whether it
        was granted, and whether its device is done."""
        [device] = (active[_DUE] == self.now).nonzero()
        cell = active[_CELL][device].astype(np.intp)
        sent = active[_SENT][device] + 1
        active[_SENT][device] = sent
        senders, granted = self._contention.resolve(self.now, cell, sent)
        gone = granted | (sent >= self._max_sent[cell])

        backoff_ms = np.floor(self._rng.random(len(cell)) * (self.backoff_ms + 1.0)[cell])
        retry = self.now + np.ceil((self._response_ms[cell] + backoff_ms) / self.slot_ms[cell])
        active[_DUE][device] = np.where(gone, _GONE, retry)
        self.now += 1
        return device, senders, granted, gone
