"""When devices want the channel: periodic reports and Beta-shaped bursts (TR 37.868)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Group:
    """Devices that report on one period and react to the same events.

    A group has one event at a time. During it every device sends once, at a Beta-distributed
    moment, and the group's periodic reports pause.
    """

    devices: int
    period_s: float = math.inf
    events_per_s: float = 0.0
    event_s: tuple[float, float] = (8.0, 15.0)
    beta_shape: tuple[float, float] = (3.0, 4.0)
    first_event_s: float | None = None
    regular: bool = False  # events a fixed time apart, not Poisson
    swing: float = 0.0  # relative amplitude of a sine on the periodic rate
    swing_period_s: float = 60.0
    tick_s: float = 0.0  # during an event, devices start only at multiples of this


class Traffic:
    """One cell's endless stream of new arrivals.

    It has a generator of its own, so the same devices arrive whatever a controller does.
    """

    def __init__(self, groups: Sequence[Group], slot_ms: float, rng: np.random.Generator) -> None:
        self._groups = groups
        self._slot_s = slot_ms / 1000
        self._rng = rng
        self._now = 0
        self._events: list[tuple[Group, int, NDArray[np.int64]]] = []
        self._next_event_slot = [
            self._pause_slots(g) if g.first_event_s is None else g.first_event_s / self._slot_s
            for g in groups
        ]

    def draw(self, slots: int) -> NDArray[np.int64]:
        """Arrivals in each of the next `slots`, shape [slots]."""
        start, end = self._now, self._now + slots
        self._start_events(end)
        periodic = np.zeros(slots)
        for group in self._groups:
            periodic += self._periodic_rate(group, start, end)
        bursts = np.zeros(slots, np.int64)
        for group, first, counts in self._events:
            low, high = max(first, start), min(first + len(counts), end)
            bursts[low - start : high - start] += counts[low - first : high - first]
            periodic[low - start : high - start] -= self._periodic_rate(group, low, high)
        self._events = [event for event in self._events if event[1] + len(event[2]) > end]
        self._now = end
        return bursts + self._rng.poisson(np.maximum(periodic, 0))

    def _periodic_rate(self, group: Group, start: int, end: int) -> float | NDArray[np.float64]:
        per_slot = group.devices * self._slot_s / group.period_s
        if not group.swing:
            return per_slot
        phase = np.arange(start, end) * (2 * math.pi * self._slot_s / group.swing_period_s)
        return np.asarray(per_slot * (1 + group.swing * np.sin(phase)))

    def _pause_slots(self, group: Group) -> float:
        if not group.events_per_s:
            return math.inf
        mean = 1 / (group.events_per_s * self._slot_s)
        return mean if group.regular else self._rng.exponential(mean)

    def _start_events(self, end: int) -> None:
        for index, group in enumerate(self._groups):
            while self._next_event_slot[index] < end:
                first = int(self._next_event_slot[index])
                slots = max(1, round(self._rng.uniform(*group.event_s) / self._slot_s))
                moments = self._rng.beta(*group.beta_shape, group.devices) * slots
                if group.tick_s:
                    moments -= moments % (group.tick_s / self._slot_s) - 1e-6
                counts = np.bincount(moments.astype(np.int64), minlength=slots)
                self._events.append((group, first, counts))
                self._next_event_slot[index] = first + slots + self._pause_slots(group)
