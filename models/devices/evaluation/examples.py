"""A log as questions: what the service held after an uplink, and the gap that followed."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from models.devices import history
from models.devices.data.log import Log
from models.devices.gaps import SHORTEST_GAP_S, Gaps, enough, steps_of
from models.errors import InputError

_AT_ONCE = 4096


@dataclass(frozen=True)
class Examples:
    gaps: Gaps
    next_s: NDArray[np.float64]  # until the next frame heard, over the frames sent meanwhile
    exact: NDArray[np.bool_]  # none was lost meanwhile, so `next_s` is the very next gap
    regular: NDArray[np.bool_]  # known to be a regular gap of a water meter
    device: NDArray[np.int64]  # its place in the log

    @classmethod
    def of(cls, log: Log) -> Self:
        """One for every frame that the service would predict from, except before a reset."""
        parts = []
        for device, (name, heard) in enumerate(log.devices.items()):
            uplinks = history.as_believed(heard)
            fresh, seconds, frames, _ = (row[0] for row in steps_of(uplinks[None]))
            places = np.flatnonzero(fresh)
            answers = places[frames[places] > 0]
            held = history.replay(uplinks)
            for start in range(0, len(answers), _AT_ONCE):
                at = answers[start : start + _AT_ONCE]
                steps = steps_of(held[at - 1])
                regular = np.zeros(len(at), bool)
                if name in log.regular:
                    regular = log.regular[name][uplinks["fcnt"][at].astype(int)]
                next_s = np.maximum(seconds[at] / frames[at], SHORTEST_GAP_S)
                part = cls(
                    Gaps.of(steps), next_s, frames[at] == 1, regular, np.full(len(at), device)
                )
                parts.append(part[enough(steps)])
        if not any(part.exact.any() for part in parts):
            raise InputError(
                "too few uplinks: no device has four or more with consecutive counters"
            )
        return cls.join(parts)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        arrays = (np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)[1:])
        return cls(Gaps.join([part.gaps for part in parts]), *arrays)

    def __len__(self) -> int:
        return len(self.next_s)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, f.name)[rows] for f in fields(self)))

    @property
    def target(self) -> NDArray[np.float64]:
        """On the scale of a Forecast."""
        return np.log(self.next_s / self.gaps.median_s)
