"""Read, list or delete devices, and sum up the fleet."""

import time as clock
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Path, Query, Response

from models.devices.activity import SF_ROWS, hourly_load
from models.devices.history import device_key
from models.devices.predictor import Outlooks, Predictor
from service.devices.answers import describe, describe_load
from service.devices.fleet import PAGE_DEVICES, Census, Fleet
from service.devices.intake import add_intake
from service.devices.metrics import DeviceMetrics
from service.devices.schemas import DeviceAnswer, DevicePage, FleetProfiles, Load
from service.devices.subject import Devices
from service.http.bodies import json_response
from service.http.fields import Cursor, PageLimit, StreamId, Time
from service.runtime import Runtime

DeviceId = Annotated[StreamId, Path(examples=["meter-1"])]
Now = Annotated[Time | None, Query(description="Answer as at this time; now if left out.")]
Within = Annotated[
    float | None,
    Query(gt=0, le=366 * 86400, description="Adds the probability of sending within this time."),
]
Overdue = Annotated[bool | None, Query(description="Only devices that are overdue, or are not.")]
ProfileId = Annotated[int | None, Query(ge=0, le=1000, description="Only devices of this profile.")]
Hours = Annotated[int, Query(ge=1, le=168)]


def _now(time: float | None) -> float:
    return clock.time() if time is None else time


def router(runtime: Runtime) -> APIRouter:
    predictor = Predictor(runtime.model_folder("devices"))
    devices = Devices(predictor, runtime.settings)
    engine = runtime.engine(devices)
    fleet = Fleet(devices, engine)
    routes = APIRouter(tags=["devices"])
    add_intake(routes, engine, DeviceMetrics(fleet, predictor, runtime.registry))

    @routes.get("/devices", response_model=DevicePage)
    async def list_devices(
        overdue: Overdue = None,
        profile: ProfileId = None,
        within_s: Within = None,
        time: Now = None,
        cursor: Cursor = "",
        limit: PageLimit = 100,
    ) -> Response:
        """The devices of all replicas, in order of id. Only the last page is short."""
        now = _now(time)
        listed: list[dict[str, Any]] = []

        def keep(device_ids: list[str], outlooks: Outlooks) -> bool:
            wanted = np.ones(len(outlooks), bool)
            if overdue is not None:
                wanted &= (outlooks["overdue_at"] < now) == overdue
            if profile is not None:
                wanted &= outlooks["profile"] == profile
            # One more than fits shows that there is a next page.
            if len(rows := np.flatnonzero(wanted)[: limit + 1 - len(listed)]):
                names = [device_ids[row] for row in rows]
                listed.extend(describe(names, outlooks[rows], predictor, now, within_s))
            return len(listed) > limit

        filtered = overdue is not None or profile is not None
        await fleet.scan(keep, cursor, PAGE_DEVICES if filtered else min(limit + 1, PAGE_DEVICES))
        next_cursor = listed[limit - 1]["device_id"] if len(listed) > limit else None
        return json_response({"devices": listed[:limit], "cursor": next_cursor})

    @routes.get("/devices/{device_id:path}", response_model=DeviceAnswer)
    async def read_device(
        device_id: DeviceId, within_s: Within = None, time: Now = None
    ) -> Response:
        """What kind of device it is, and when it will next send. Changes nothing."""
        key = device_key(device_id)
        reply, _ = await engine.run_one(key, None)
        [answer] = describe(
            [key], devices.outlooks([reply.device]), predictor, _now(time), within_s
        )
        return json_response(answer)

    @routes.delete("/devices/{device_id:path}", status_code=204)
    async def delete_device(device_id: DeviceId) -> None:
        """Forget the device on every replica. An unknown device is no error."""
        await engine.delete(device_key(device_id))

    @routes.get("/lorawan/load", response_model=Load)
    async def expected_load(hours: Hours = 12, time: Now = None) -> Response:
        """Frames that will be sent, lost ones included, in each hour from `time` on."""
        census = Census(predictor, _now(time))
        load = np.zeros((2, SF_ROWS, hours))

        def add(device_ids: list[str], outlooks: Outlooks) -> None:
            census.count(device_ids, outlooks)
            load[:] += hourly_load(
                outlooks[outlooks["overdue_at"] >= census.now], census.now, hours
            )

        await fleet.scan(add)
        summary = {"devices": census.by_status, "model": predictor.fingerprint}
        return json_response(summary | describe_load(load, census.now))

    @routes.get("/lorawan/profiles", response_model=FleetProfiles)
    async def list_profiles() -> Response:
        """The kinds of device, and how many there are of each."""
        census = Census(predictor, clock.time())
        await fleet.scan(census.count)
        counts = zip(predictor.profiles.described, census.by_profile.tolist(), strict=True)
        profiles = [profile | {"devices": count} for profile, count in counts]
        return json_response({"profiles": profiles, "model": predictor.fingerprint})

    return routes
