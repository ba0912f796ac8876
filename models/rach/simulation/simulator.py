"""Slotted random access, device by device, for many cells at once.

Follows TR 37.868: a device picks a preamble at random, a collided preamble gets no response,
and the device backs off and retries until its transmissions run out. Simplified: Msg3 and Msg4
never fail, and there is no capture.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike, NDArray

from models.rach.simulation.traffic import Group, Traffic

MAX_PREAMBLES = 64
HANDSHAKE_MS = 17  # from a granted preamble to the end of Msg4

_BLOCK_SLOTS = 25  # shorter than any barring time, so a device is barred once a block at most
_TRAFFIC_SLOTS = 4000
_CELL, _BORN, _DUE, _SENT = range(4)
_GONE = -1


@dataclass(frozen=True)
class Cell:
    """A cell's devices and RACH settings."""

    groups: tuple[Group, ...]
    preambles: int = 54
    slot_ms: float = 5
    max_transmissions: int = 10
    backoff_ms: int = 20
    response_ms: float = 5  # from a preamble until the device knows that it failed
    grants_per_slot: int = MAX_PREAMBLES
    power_ramping: bool = False  # transmission i is detected with probability 1 - e^-i


@dataclass(frozen=True)
class Counts:
    """What happened in each slot; every array is [cells, slots]."""

    succeeded: NDArray[np.uint8]
    collided: NDArray[np.uint8]
    offered: NDArray[np.uint16]  # devices that met the barring check; no base station sees this
    pass_percent: NDArray[np.uint8]

    @staticmethod
    def join(parts: Sequence["Counts"], axis: int = 1) -> "Counts":
        """Concatenate in time, or with `axis=0` across cells."""
        columns = ([getattr(part, field.name) for part in parts] for field in fields(Counts))
        return Counts(*(np.concatenate(column, axis) for column in columns))


@dataclass(frozen=True)
class Outcome:
    """The fate of all devices so far, over all cells."""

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
    """Advance with `step`; between steps a controller may `announce` barring."""

    def __init__(self, cells: Sequence[Cell], seed: int) -> None:
        self.cells = cells
        self.now = 0
        self._rng, *traffic_rngs = np.random.default_rng(seed).spawn(len(cells) + 1)
        self._traffic = [
            Traffic(cell.groups, cell.slot_ms, rng)
            for cell, rng in zip(cells, traffic_rngs, strict=True)
        ]
        self.preambles = np.array([cell.preambles for cell in cells])
        self.slot_ms = np.array([cell.slot_ms for cell in cells], float)
        self._max_sent = np.array([cell.max_transmissions for cell in cells])
        self._backoff_choices = np.array([cell.backoff_ms + 1 for cell in cells])
        self._response_ms = np.array([cell.response_ms for cell in cells], float)
        self._grants = np.array([cell.grants_per_slot for cell in cells])
        self._ramping = np.array([cell.power_ramping for cell in cells])
        self._limited = bool(self._ramping.any() or (self._grants < self.preambles).any())

        self._pass_probability = np.ones(len(cells))
        self._barring_time_s = np.full(len(cells), 4.0)
        self._announced: deque[tuple[int, ArrayLike, ArrayLike]] = deque()
        self._arrivals = np.zeros((len(cells), 0), np.int16)
        self._waiting = np.zeros((4, 0), np.int32)  # rows _CELL, _BORN, _DUE, _SENT
        self._arrived = self._granted = self._dropped = self._granted_sent = 0
        self._granted_ms = self._dropped_ms = 0.0

    def announce(self, pass_probability: ArrayLike, time_s: ArrayLike, delay_slots: int) -> None:
        """Broadcast access barring (a value per cell, or one for all) from `delay_slots` on."""
        self._announced.append((self.now + delay_slots, pass_probability, time_s))

    def step(self, slots: int) -> Counts:
        end = self.now + slots
        blocks = []
        while self.now < end:
            while self._announced and self._announced[0][0] <= self.now:
                _, self._pass_probability[:], self._barring_time_s[:] = self._announced.popleft()
            change = self._announced[0][0] if self._announced else end
            blocks.append(self._run_block(min(end, change, self.now + _BLOCK_SLOTS) - self.now))
        return Counts.join(blocks)

    def outcome(self) -> Outcome:
        cell, born = self._waiting[_CELL], self._waiting[_BORN]
        waiting_ms = float((self.slot_ms[cell] * (self.now - born)).sum())
        total_ms = self._granted_ms + self._dropped_ms + waiting_ms
        granted = max(self._granted, 1)
        return Outcome(
            arrived=self._arrived,
            granted=self._granted,
            dropped=self._dropped,
            mean_delay_s=total_ms / 1000 / max(self._arrived, 1),
            granted_delay_ms=self._granted_ms / granted + HANDSHAKE_MS,
            granted_transmissions=self._granted_sent / granted,
        )

    def _run_block(self, slots: int) -> Counts:
        """Only devices due within the block are looked at slot by slot."""
        soon = self._waiting[_DUE] < self.now + slots
        active = np.concatenate([self._waiting.compress(soon, axis=1), self._arrive(slots)], axis=1)
        offered = self._bar(active, slots)
        succeeded, collided = np.zeros((2, len(self.cells), slots), np.uint8)
        for slot in range(slots):
            succeeded[:, slot], collided[:, slot] = self._contend(active)
            self.now += 1
        self._waiting = np.concatenate(
            [self._waiting.compress(~soon, axis=1), active.compress(active[_DUE] != _GONE, axis=1)],
            axis=1,
        )
        percent = np.rint(self._pass_probability * 100).astype(np.uint8)
        return Counts(succeeded, collided, offered, percent[:, None].repeat(slots, axis=1))

    def _arrive(self, slots: int) -> NDArray[np.int32]:
        if self._arrivals.shape[1] < slots:
            drawn = np.array([traffic.draw(_TRAFFIC_SLOTS) for traffic in self._traffic], np.int16)
            self._arrivals = np.concatenate([self._arrivals, drawn], axis=1)
        counts, self._arrivals = self._arrivals[:, :slots], self._arrivals[:, slots:]
        cell, slot = np.divmod(np.arange(counts.size, dtype=np.int32).repeat(counts.ravel()), slots)
        self._arrived += len(cell)
        return np.stack([cell, slot + self.now, slot + self.now, np.zeros_like(cell)])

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
            active[_DUE][starting[barred]] += np.ceil(wait_s * 1000 / self.slot_ms[cell]).astype(
                int
            )
        return offered.reshape(-1, slots).astype(np.uint16)

    def _contend(self, active: NDArray[np.int32]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """One slot: returns each cell's preambles with one sender, and with several."""
        sending = np.flatnonzero(active[_DUE] == self.now)
        cell = active[_CELL][sending].astype(np.intp)
        sent = active[_SENT][sending] + 1
        active[_SENT][sending] = sent
        chosen = (self._rng.random(len(cell)) * self.preambles[cell]).astype(np.intp)
        preamble = cell * MAX_PREAMBLES + chosen
        senders = np.bincount(preamble, minlength=len(self.cells) * MAX_PREAMBLES)
        alone = senders[preamble] == 1
        granted = self._grant(alone, cell, preamble, sent) if self._limited else alone
        dropped = ~granted & (sent >= self._max_sent[cell])

        backoff_ms = np.floor(self._rng.random(len(cell)) * self._backoff_choices[cell])
        slot_ms = self.slot_ms[cell]
        retry = self.now + np.ceil((self._response_ms[cell] + backoff_ms) / slot_ms)
        active[_DUE][sending] = np.where(granted | dropped, _GONE, retry)

        waited_ms = (self.now - active[_BORN][sending]) * slot_ms
        self._granted += int(np.count_nonzero(granted))
        self._dropped += int(np.count_nonzero(dropped))
        self._granted_sent += int((sent * granted).sum())
        self._granted_ms += float((waited_ms * granted).sum())
        self._dropped_ms += float((waited_ms * dropped).sum())
        senders = senders.reshape(-1, MAX_PREAMBLES)
        return (senders == 1).sum(axis=1), (senders > 1).sum(axis=1)

    def _grant(
        self,
        alone: NDArray[np.bool_],
        cell: NDArray[np.intp],
        preamble: NDArray[np.intp],
        sent: NDArray[np.int32],
    ) -> NDArray[np.bool_]:
        """The lone senders that are detected and fit in the response window."""
        missed = self._ramping[cell] & (self._rng.random(len(cell)) < np.exp(-sent))
        detected = alone & ~missed
        # Preambles were picked at random, so granting the lowest ones is fair.
        queue = np.zeros(len(self.cells) * MAX_PREAMBLES, np.uint8)
        queue[preamble[detected]] = 1
        rank = queue.reshape(-1, MAX_PREAMBLES).cumsum(axis=1, dtype=np.uint8).ravel()[preamble]
        return np.asarray(detected & (rank <= self._grants[cell]))
