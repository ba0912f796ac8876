"""Devices on the state engine. The model runs when an uplink arrives and its outlook is stored,
so that a scan of the whole fleet runs no model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from models.devices import history
from models.devices.history import Uplink
from models.devices.predictor import OUTLOOK, Outlooks, Predictor
from service.errors import ApiError
from service.settings import Settings
from service.state.rows import row_bytes

FORMAT_VERSION = 1
_OUTLOOK_VERSION = 1  # raise it when OUTLOOK's layout or meaning changes
_UPLINKS_PER_COST = 8


class Device(msgspec.Struct, array_like=True, gc=False):
    """Stored as a MessagePack array, so fields are never reordered."""

    uplinks: bytes  # see models.devices.history
    joined_at: float  # the latest join in Unix seconds, or 0
    # Derived from the two above, and worked out again unless `model` is the one being served.
    model: str
    outlook: bytes


@dataclass(slots=True)
class News:
    """What one request tells of one device."""

    uplinks: list[Uplink] = field(default_factory=list)
    joined_at: float = 0


@dataclass(slots=True)
class Reply:
    device: Device
    copies: int = 0
    # Where the news begins with the very frame that was forecast: that outlook, and the gap.
    outcome: tuple[bytes, float] | None = None


class Devices:
    """A request is News to apply, or None to read."""

    name = "device"
    format_version = FORMAT_VERSION

    def __init__(self, predictor: Predictor, settings: Settings) -> None:
        self.expiry_s = settings.device_expiry_days * 86400
        self._predictor = predictor
        self._model = f"{predictor.fingerprint}/{_OUTLOOK_VERSION}"
        self._decoder = msgspec.msgpack.Decoder(Device)

    def decode(self, payload: bytes, format_version: int) -> Device:
        device = self._decoder.decode(payload)
        if len(device.uplinks) % history.UPLINK.itemsize:
            raise ValueError("the uplinks are cut short")
        return device

    def cost(self, request: News | None) -> int:
        return 1 + len(request.uplinks) // _UPLINKS_PER_COST if request else 1

    def apply(
        self, states: Sequence[Device | None], requests: Sequence[News | None]
    ) -> tuple[list[Device | None], list[Reply | ApiError]]:
        replies: list[Reply | ApiError] = []
        new_states, changed = list(states), []
        for position, (device, news) in enumerate(zip(states, requests, strict=True)):
            if news:
                reply = self._take(device, news)
                replies.append(reply)
                if reply.device is not device:
                    new_states[position] = reply.device
                    changed.append(reply.device)
            elif device:
                replies.append(Reply(device))
            else:
                replies.append(ApiError("unknown_device", "no such device; POST its uplinks first"))
        for device, outlook in zip(changed, self._predict(changed), strict=True):
            device.outlook = outlook
        return new_states, replies

    def outlooks(self, devices: Sequence[Device]) -> Outlooks:
        fresh = iter(self._predict([each for each in devices if each.model != self._model]))
        rows = [each.outlook if each.model == self._model else next(fresh) for each in devices]
        return np.frombuffer(b"".join(rows), OUTLOOK)

    def _predict(self, devices: list[Device]) -> list[bytes]:
        if not devices:
            return []
        rows = self._predictor.outlooks(
            [d.uplinks for d in devices], [d.joined_at for d in devices]
        )
        return row_bytes(rows)

    def _take(self, device: Device | None, news: News) -> Reply:
        held, joined_at = (device.uplinks, device.joined_at) if device else (b"", 0.0)
        uplinks, copies = history.add(held, news.uplinks)
        if device and uplinks == held and news.joined_at <= joined_at:
            return Reply(device, copies)
        reply = Reply(Device(uplinks, max(joined_at, news.joined_at), self._model, b""), copies)
        if device and held and news.uplinks and device.model == self._model:
            before, first = history.last(held), min(news.uplinks)
            frames = first.fcnt - before.fcnt
            if first.time > before.time and (frames == 1 or frames != frames):
                reply.outcome = device.outlook, first.time - before.time
        return reply
