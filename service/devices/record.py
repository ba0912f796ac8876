"""A device as it is stored, and how reports, merges and deadlines change it.

The model runs when an uplink arrives and its outlook is stored, so a scan of the fleet runs none.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np
from msgspec.structs import replace

from models.devices import history, silences
from models.devices.history import History, Uplink
from models.devices.messages.heard import Heard
from models.devices.predictor import OUTLOOK, Outlooks, Predictor
from service.settings import Settings
from service.state import clock
from service.state.kind import Applied, Event, Kind
from service.state.rows import row_bytes

_OUTLOOK_VERSION = 2  # raise it when OUTLOOK's layout or meaning changes
_OLD_NEWS_S = 86400  # a device that was overdue this long before anyone knew is not announced
_CATCHING_UP_S = 3  # uplinks that are overdue as they arrive may be the start of a backlog


class Device(msgspec.Struct, array_like=True, gc=False):
    """Stored as a MessagePack array, so fields are never reordered, and new ones have defaults."""

    uplinks: bytes = b""
    joined_at: float = 0  # the latest join in Unix seconds, or 0
    # Derived from the history, and worked out again unless `model` is the one being served.
    model: str = ""
    outlook: bytes = b""
    name: str = ""
    application: str = ""
    doubted: bytes = b""
    silences: bytes = b""
    earlier_joins: tuple[float, ...] = ()
    alarm_at: float = 0  # when to announce that it is overdue: inf for never, 0 until judged
    silent_since: float | None = None  # while it is announced: when it was last heard

    @property
    def history(self) -> History:
        joins = (*self.earlier_joins, self.joined_at) if self.joined_at else ()
        return History(self.uplinks, self.doubted, self.silences, joins)

    def with_history(self, new: History) -> Device:
        """A copy that has yet to be given its outlook."""
        copy = replace(self, model="", uplinks=new.uplinks, doubted=new.doubted)
        copy.silences, copy.earlier_joins = new.silences, new.joins[:-1]
        copy.joined_at = new.joins[-1] if new.joins else 0
        return copy

    @property
    def heard_at(self) -> float:
        """Its last uplink or, failing that, its first join."""
        return (
            history.last(self.uplinks).time if self.uplinks else min(self.history.joins, default=0)
        )


@dataclass(slots=True)
class Report:
    """What one request tells of one device."""

    backfill: bool  # history, which raises no alarm that is already past
    uplinks: list[Uplink] = field(default_factory=list)
    joins: list[float] = field(default_factory=list)
    name: str = ""
    application: str = ""
    named_at: float = 0

    def add(self, heard: Heard) -> None:
        _, uplink, name, application, is_join = heard
        if is_join:
            self.joins.append(uplink.time)
        else:
            self.uplinks.append(uplink)
        if (name or application) and uplink.time >= self.named_at:
            self.name, self.application = name or self.name, application or self.application
            self.named_at = uplink.time


@dataclass(slots=True)
class Taken:
    copies: int
    # Where the report begins with the very frame that was forecast: that outlook, and the gap.
    outcome: tuple[bytes, float] | None


class DeviceKind(Kind[Device, list[Report], list[Taken]]):
    name = "device"
    format_version = 1
    marks = ("overdue",)

    def __init__(self, predictor: Predictor, settings: Settings) -> None:
        self.expiry_s = settings.device_expiry_days * 86400
        self.deadline_rule = f"{predictor.fingerprint}/{_OUTLOOK_VERSION}/{settings.missed_frames}"
        self._predictor = predictor
        self._decoder = msgspec.msgpack.Decoder(Device)

    def decode(self, payload: bytes, format_version: int) -> Device:
        device = self._decoder.decode(payload)
        size = history.UPLINK.itemsize
        if len(device.uplinks) % size or len(device.doubted) % size:
            raise ValueError("the uplinks are cut short")
        if len(device.silences) % silences.SILENCE.itemsize:
            raise ValueError("the silences are cut short")
        return device

    def apply(
        self, states: list[Device | None], requests: list[Report], now: float
    ) -> Applied[Device, list[Taken]]:
        devices, answers, changed = [], [], []
        for row, (stored, report) in enumerate(zip(states, requests, strict=True)):
            device = stored or Device()
            held = device.history
            extended, copies = held.extended(report.uplinks, report.joins, now)
            answers.append(Taken(copies, self._outcome(device, report)))
            names = _names(device, report)
            if extended != held or names != (device.name, device.application):
                device = device.with_history(extended)
                device.name, device.application = names
                changed.append(row)
            devices.append(device)
        events = []
        for row, overdue_at in zip(
            changed, self._predict([devices[i] for i in changed]), strict=True
        ):
            if event := _rearm(devices[row], overdue_at, now, requests[row].backfill):
                events.append((row, event))
        return Applied(devices, answers, {}, events, *self._deadlines(devices, now))

    def _outcome(self, device: Device, report: Report) -> tuple[bytes, float] | None:
        if device.uplinks and report.uplinks and device.model == self.deadline_rule:
            before, first = history.last(device.uplinks), min(report.uplinks)
            frames = first.fcnt - before.fcnt
            if first.time > before.time and (frames == 1 or frames != frames):
                return device.outlook, first.time - before.time
        return None

    def wake(self, states: list[Device], now: float) -> Applied[Device, None]:
        devices, events = list(states), []
        for row, device, overdue_at in self._refreshed(states, now):
            if event := _rearm(device, overdue_at, now, device.alarm_at == math.inf):
                events.append((row, event))
            devices[row] = device
        for row, device in enumerate(devices):
            if device.alarm_at <= now:
                devices[row] = replace(device, alarm_at=math.inf, silent_since=device.heard_at)
                events.append((row, _event("device.overdue", device, now - device.heard_at)))
        return Applied(devices, None, {}, events, *self._deadlines(devices, now))

    def merge(self, stored: Device, ours: Device) -> Device:
        """The alarm is left as the log has it, and `wake` then brings it up to date."""
        merged = stored.with_history(stored.history.merged(ours.history, clock.now()))
        report = Report(False, name=ours.name, application=ours.application, named_at=ours.heard_at)
        merged.name, merged.application = _names(stored, report)
        return merged

    def events_after_merge(
        self, stored: Device, merged: Device, events: list[Event]
    ) -> list[Event]:
        return []

    def outlooks(self, devices: Sequence[Device], now: float) -> Outlooks:
        rows = [device.outlook for device in devices]
        for row, device, _ in self._refreshed(devices, now):
            rows[row] = device.outlook
        return np.frombuffer(b"".join(rows), OUTLOOK)

    def _is_stale(self, device: Device, now: float) -> bool:
        return device.model != self.deadline_rule or (
            bool(device.doubted) and device.history.doubted_until <= now
        )

    def _refreshed(self, devices: Sequence[Device], now: float) -> list[tuple[int, Device, float]]:
        """The row, an up-to-date copy and its `overdue_at`, for each whose outlook is stale."""
        rows = [row for row, device in enumerate(devices) if self._is_stale(device, now)]
        fresh = [devices[i].with_history(devices[i].history.extended((), (), now)[0]) for i in rows]
        return list(zip(rows, fresh, self._predict(fresh), strict=True))

    def _predict(self, copies: list[Device]) -> list[float]:
        """Gives each its outlook, and returns when each is overdue."""
        if not copies:
            return []
        outlooks = self._predictor.outlooks([device.history for device in copies])
        for device, outlook in zip(copies, row_bytes(outlooks), strict=True):
            device.model, device.outlook = self.deadline_rule, outlook
        return list(outlooks["overdue_at"].tolist())

    def _deadlines(self, devices: list[Device], now: float) -> tuple[list[float], list[str]]:
        due_at = [device.alarm_at for device in devices]
        for row, device in enumerate(devices):
            if device.model != self.deadline_rule:
                due_at[row] = now
            elif device.doubted:
                due_at[row] = min(due_at[row], device.history.doubted_until)
        return due_at, ["" if device.silent_since is None else "overdue" for device in devices]


def _names(device: Device, report: Report) -> tuple[str, str]:
    """Old history does not bring back an old name."""
    if report.named_at and report.named_at < device.heard_at:
        return device.name or report.name, device.application or report.application
    return report.name or device.name, report.application or device.application


def _rearm(copy: Device, overdue_at: float, now: float, quietly: bool) -> Event | None:
    """Sets the alarm by a new outlook. Gives the event if an announced device is back."""
    event = None
    if copy.silent_since is not None:
        times = np.frombuffer(copy.uplinks, history.UPLINK)["time"]
        since = times[times > copy.silent_since]
        if overdue_at <= now or not len(since):
            return None
        event = _event("device.back", copy, float(since[0]) - copy.silent_since)
        copy.silent_since = None
    if overdue_at > now:
        copy.alarm_at = overdue_at
    elif quietly or not now - overdue_at < _OLD_NEWS_S:
        copy.alarm_at = math.inf
    else:
        copy.alarm_at = now + _CATCHING_UP_S
    return event


def _event(type_name: str, device: Device, silent_s: float) -> Event:
    return Event(type_name, {"name": device.name or None, "silent_s": round(silent_s, 3)})
