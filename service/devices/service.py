"""The devices, for any transport: routes, MQTT and the page all call this."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from typing import Any

import numpy as np

from models.devices.activity import SF_ROWS, hourly_load
from models.devices.history import UPLINK, device_key
from models.devices.messages.heard import Heard
from models.devices.predictor import Outlooks, Predictor
from service.devices.answers import Census, describe, describe_load, statuses
from service.devices.metrics import DeviceMetrics
from service.devices.record import Device, DeviceKind, Report
from service.errors import ApiError
from service.runtime import Runtime
from service.state import clock

_UPLINKS_PER_COST = 8


def _or_now(at: float | None) -> float:
    return clock.now() if at is None else at


class DeviceService:
    """`at` sets the clock for an answer. Answers hold datetimes, and NaN for null."""

    def __init__(self, runtime: Runtime) -> None:
        self._predictor = Predictor(runtime.model_folder("devices"), runtime.settings.missed_frames)
        self._kind = DeviceKind(self._predictor, runtime.settings)
        self._engine = runtime.engine(self._kind)
        self.metrics = DeviceMetrics(self._census, runtime.registry)

    async def update(
        self, source: str, messages: Iterable[Heard | None], backfill: bool = False
    ) -> dict[str, Any]:
        """Take uplinks and joins, in any order; None is an event that was ignored.

        A device that is refused fails alone, unless all are.
        """
        counts = self.metrics.events[source]
        reports: dict[str, Report] = defaultdict(lambda: Report(backfill))
        for heard in messages:
            if heard:
                reports[heard.device_id].add(heard)
            else:
                counts["ignored"] += 1
        receipt: dict[str, Any] = {"accepted": 0, "duplicates": 0, "durable": True, "refused": []}
        if not reports:
            return receipt
        costs = [1 + len(report.uplinks) // _UPLINKS_PER_COST for report in reports.values()]
        done = await self._engine.update(list(reports), list(reports.values()), costs)
        for row, (device_id, report) in enumerate(reports.items()):
            if error := done.errors.get(row):
                counts["refused"] += len(report.uplinks) + len(report.joins)
                receipt["refused"].append({"device_id": device_id, "error": error.body})
                continue
            taken = done.answers[row]
            receipt["accepted"] += len(report.uplinks) - taken.copies
            receipt["duplicates"] += taken.copies
            receipt["durable"] &= done.durable[row]
            counts["join"] += len(report.joins)
            if taken.outcome:
                self.metrics.score(taken.outcome)
        if len(done.errors) == len(reports):
            done.check()
        counts["accepted"] += receipt["accepted"]
        counts["duplicate"] += receipt["duplicates"]
        self.metrics.not_durable += not receipt["durable"]
        return receipt

    async def read(
        self, device_id: str, at: float | None = None, within_s: float | None = None
    ) -> dict[str, Any]:
        key = device_key(device_id)
        return self._describe([key], [await self._stored(key)], _or_now(at), within_s)[0]

    async def uplink_times(self, device_id: str) -> list[float]:
        """Of the uplinks held, oldest first."""
        device = await self._stored(device_key(device_id))
        return list(np.frombuffer(device.uplinks, UPLINK)["time"].tolist())

    async def page(
        self,
        *,
        q: str = "",
        application: str | None = None,
        overdue: bool | None = None,
        status: str | None = None,
        profile: int | None = None,
        cursor: str = "",
        limit: int = 100,
        at: float | None = None,
        within_s: float | None = None,
    ) -> dict[str, Any]:
        """The devices that pass every filter given. `q` is part of an id or name, in any case."""
        now, part = _or_now(at), q.casefold()

        def keep(device_ids: list[str], devices: list[Device]) -> list[bool]:
            outlooks, kept = self._outlooks(devices, now), np.ones(len(devices), bool)
            if part:
                named = zip(device_ids, devices, strict=True)
                kept &= [part in key.casefold() or part in d.name.casefold() for key, d in named]
            if application is not None:
                kept &= [device.application == application for device in devices]
            if overdue is not None:
                kept &= (outlooks["overdue_at"] < now) == overdue
            if status is not None:
                kept &= statuses(outlooks, now) == status
            if profile is not None:
                kept &= outlooks["profile"] == profile
            return list(kept.tolist())

        filtered = part or {application, overdue, status, profile} != {None}
        keys, found, after = await self._engine.page(cursor, limit, keep=keep if filtered else None)
        return {"devices": self._describe(keys, found, now, within_s), "cursor": after}

    async def delete(self, device_id: str) -> None:
        await self._engine.delete(device_key(device_id))

    async def load(self, hours: int = 12, at: float | None = None) -> dict[str, Any]:
        """The frames that active devices will send in each hour, lost ones included."""
        now = _or_now(at)
        census, load = Census(self._predictor, now), np.zeros((2, SF_ROWS, hours))
        async for outlooks in self._scan(now):
            load += hourly_load(census.count(outlooks), now, hours)
        summary = {"devices": census.by_status, "model": self._predictor.fingerprint}
        return summary | describe_load(load, now)

    async def profiles(self) -> dict[str, Any]:
        counts = (await self._census()).by_profile.tolist()
        described = zip(self._predictor.profiles.described, counts, strict=True)
        profiles = [profile | {"devices": count} for profile, count in described]
        return {"profiles": profiles, "model": self._predictor.fingerprint}

    async def _census(self) -> Census:
        now = clock.now()
        census = Census(self._predictor, now)
        async for outlooks in self._scan(now):
            census.count(outlooks)
        return census

    async def _scan(self, now: float) -> AsyncIterator[Outlooks]:
        async for _, devices in self._engine.scan():
            yield self._outlooks(devices, now)

    async def _stored(self, key: str) -> Device:
        unknown = ApiError("unknown_device", "no such device; POST its uplinks first")
        return (await self._engine.read_one(key, unknown))[0]

    def _outlooks(self, devices: list[Device], now: float) -> Outlooks:
        """A clock that is set ahead believes the uplinks dated up to it."""
        return self._kind.outlooks(devices, max(now, clock.now()))

    def _describe(
        self, device_ids: list[str], devices: list[Device], now: float, within_s: float | None
    ) -> list[dict[str, Any]]:
        outlooks = self._outlooks(devices, now)
        return describe(device_ids, devices, outlooks, self._predictor, now, within_s)
