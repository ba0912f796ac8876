"""What is kept of a device: its latest uplinks, packed in order of time, and a little of the
past before them. The order of delivery leaves no trace in the uplinks.

This is the stored format: little-endian fields, NaN where a value is not known.
"""

import math
import struct
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.devices import silences, wild_times

CAPACITY = 48
JOINS = 4  # so many with no uplink between them are a join loop
# The inclusive range of each optional field, for requests and logs alike.
RANGES = {
    "fcnt": (0, 2**32 - 1),
    "sf": (5, 12),
    "rssi_dbm": (-200, 50),
    "snr_db": (-100, 100),
    "payload_bytes": (0, 255),
}
_SAME_TIME_S = 0.0005
_SAME_FRAME_S = 10  # other gateways' copies and quick retransmissions


class Uplink(NamedTuple):
    time: float  # Unix seconds
    fcnt: float = math.nan
    sf: float = math.nan
    rssi_dbm: float = math.nan
    snr_db: float = math.nan
    payload_bytes: float = math.nan
    airtime_s: float = math.nan


_PACKED = struct.Struct("<ddeeeef")
_KEY = struct.Struct("<dd")
_SIZE = _PACKED.size
_PADDING = _PACKED.pack(*Uplink(math.nan)) * CAPACITY
UPLINK = np.dtype(
    [(name, f"<{code}") for name, code in zip(Uplink._fields, _PACKED.format[1:], strict=True)]
)
type Uplinks = NDArray[np.void]
pack = _PACKED.pack


def _same_frame(history: bytearray, offset: int, uplink: Uplink) -> bool:
    time, fcnt = _KEY.unpack_from(history, offset)
    apart_s = abs(time - uplink.time)
    if math.isnan(fcnt + uplink.fcnt):
        return bool(apart_s < _SAME_TIME_S)
    return bool(fcnt == uplink.fcnt and apart_s <= _SAME_FRAME_S)


def _add(held: bytes, uplinks: Iterable[Uplink]) -> tuple[Uplinks, int]:
    """All the uplinks, and how many of the new ones were copies.

    Copies of a frame become one, with the earliest time and the best signal.
    """
    history, copies = bytearray(held), 0

    def key(place: int) -> Any:
        return _KEY.unpack_from(history, place * _SIZE)

    for uplink in sorted(uplinks):
        start = len(history)
        if start and key(-1) > uplink[:2]:
            start = _SIZE * bisect_right(range(start // _SIZE), uplink[:2], key=key)
        end, merged = start, uplink
        if start and _same_frame(history, start - _SIZE, uplink):
            start -= _SIZE
        if end < len(history) and _same_frame(history, end, uplink):
            end += _SIZE
        if end > start:
            copies += 1
            for copy in _PACKED.iter_unpack(history[start:end]):
                best = (b if b > a or a != a else a for a, b in zip(merged, copy, strict=True))
                merged = Uplink(*best)._replace(time=min(merged.time, copy[0]))
        history[start:end] = _PACKED.pack(*merged)
    return np.frombuffer(history, UPLINK), copies


class History(NamedTuple):
    uplinks: bytes = b""  # the latest CAPACITY
    doubted: bytes = b""  # later ones, whose times do not follow from those
    silences: bytes = b""  # the long ones before `uplinks`
    joins: tuple[float, ...] = ()  # the latest JOINS, in Unix seconds

    def extended(
        self, uplinks: Sequence[Uplink], joins: Sequence[float] = (), now: float = math.inf
    ) -> tuple[History, int]:
        """With these too, and how many of the uplinks were copies. Doubts are judged anew."""
        heard, copies = _add(self.uplinks + self.doubted, uplinks)
        believed, doubted = wild_times.split(heard, now)
        remembered = self.silences
        if remembered and uplinks:
            remembered = silences.unbroken(remembered, [uplink.time for uplink in uplinks])
        if len(believed) > CAPACITY:
            # Before a full history, uplinks have been let go, and that is no silence.
            full = len(self.uplinks) == len(_PADDING)
            cut_at = _KEY.unpack_from(self.uplinks)[0] if full else math.nan
            remembered = silences.remember(remembered, believed["time"], CAPACITY, cut_at)
        kept = believed[-CAPACITY:].tobytes(), doubted[-CAPACITY:].tobytes()
        return History(*kept, remembered, self._joins_with(joins, now)), copies

    def _joins_with(self, joins: Sequence[float], now: float) -> tuple[float, ...]:
        if not joins:
            return self.joins
        # A join dated in the future gives way to any that is delivered after it.
        horizon = max(now + wild_times.SLACK_S, *joins)
        return tuple(sorted({*joins, *(at for at in self.joins if at <= horizon)})[-JOINS:])

    def merged(self, other: History, now: float) -> History:
        """All that either holds."""
        uplinks = list(map(Uplink._make, _PACKED.iter_unpack(other.uplinks + other.doubted)))
        both = self._replace(silences=silences.union(self.silences, other.silences))
        return both.extended(uplinks, other.joins, now)[0]

    @property
    def joining(self) -> bool:
        if not self.uplinks:
            return bool(self.joins)
        return len(self.joins) == JOINS and self.joins[0] > last(self.uplinks).time

    @property
    def doubted_until(self) -> float:
        """The time of the first doubted uplink, if only the clock speaks against it."""
        if not self.doubted:
            return math.inf
        with_first = np.frombuffer(self.uplinks + self.doubted[:_SIZE], UPLINK)
        return (
            math.inf
            if wild_times.sent_after_the_last(with_first)
            else with_first["time"][-1].item()
        )


def last(history: bytes) -> Uplink:
    return Uplink(*_PACKED.unpack_from(history, len(history) - _SIZE))


def stack(histories: Sequence[bytes]) -> Uplinks:
    """[devices, CAPACITY], the newest last, with rows of NaN before a short history."""
    padded = b"".join([_PADDING[len(history) :] + history for history in histories])
    return np.frombuffer(padded, UPLINK).reshape(-1, CAPACITY)


def replay(uplinks: Uplinks) -> Uplinks:
    """[uplinks, CAPACITY]: what the service holds after each one of a device's log."""
    padded = np.concatenate([np.frombuffer(_PADDING, UPLINK)[1:], uplinks])
    return np.lib.stride_tricks.sliding_window_view(padded, CAPACITY)


def as_believed(uplinks: Uplinks) -> Uplinks:
    """A device's whole log, without copies and a last time that its counter belies."""
    heard, _ = _add(b"", map(Uplink._make, uplinks.tolist()))
    return wild_times.split(heard, math.inf)[0]


def device_key(device_id: str) -> str:
    """A DevEUI in lower case; any other id as it is."""
    is_eui = len(device_id) == 16 and not device_id.strip("0123456789abcdefABCDEF")
    return device_id.lower() if is_eui else device_id
