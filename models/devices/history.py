"""A device's latest uplinks, packed in order of time. The order of delivery leaves no trace.

This is the stored format: little-endian fields, NaN where a value is not known.
"""

import math
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

CAPACITY = 48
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
Uplinks: TypeAlias = NDArray[np.void]


def _same_frame(history: bytearray, offset: int, uplink: Uplink) -> bool:
    time, fcnt = _KEY.unpack_from(history, offset)
    apart_s = abs(time - uplink.time)
    if math.isnan(fcnt + uplink.fcnt):
        return bool(apart_s < _SAME_TIME_S)
    return bool(fcnt == uplink.fcnt and apart_s <= _SAME_FRAME_S)


def add(held: bytes, uplinks: Iterable[Uplink], capacity: int = CAPACITY) -> tuple[bytes, int]:
    """The latest `capacity` uplinks, and how many of the new ones were copies.

    Copies of a frame become one, with the earliest time and the best signal.
    """
    history, copies = bytearray(held), 0
    for uplink in sorted(uplinks):
        start = len(history)
        while start and _KEY.unpack_from(history, start - _SIZE) > uplink[:2]:
            start -= _SIZE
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
    return bytes(history[-capacity * _SIZE :]), copies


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


def without_copies(uplinks: Uplinks) -> Uplinks:
    merged, _ = add(b"", map(Uplink._make, uplinks.tolist()), len(uplinks))
    return np.frombuffer(merged, UPLINK)


def device_key(device_id: str) -> str:
    """A DevEUI in lower case; any other id as it is."""
    is_eui = len(device_id) == 16 and not device_id.strip("0123456789abcdefABCDEF")
    return device_id.lower() if is_eui else device_id
