"""Take uplinks; read, list or delete devices; and sum up the fleet."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from pydantic import ValidationError

from models.clock import Time
from models.devices.messages import chirpstack, things_stack
from models.devices.messages.heard import LONGEST_NAME, Heard, WrongFormatError
from service.devices.schemas import (
    ChirpStackBody,
    DeviceAnswer,
    DevicePage,
    FleetProfiles,
    Load,
    Receipt,
    Status,
    TtsBody,
    UplinkBulk,
)
from service.devices.service import DeviceService
from service.errors import ApiError, invalid
from service.http.bodies import json_response
from service.http.direct import direct
from service.http.fields import Cursor, PageLimit, StreamId
from service.runtime import Runtime
from service.state import clock

DeviceId = Annotated[StreamId, Path(examples=["meter-1"])]
Now = Annotated[Time | None, Query(description="Answer as at this time; now if left out.")]
Within = Annotated[
    float | None,
    Query(gt=0, le=366 * 86400, description="Adds the probability of sending within this time."),
]
Search = Annotated[
    str,
    Query(
        max_length=LONGEST_NAME,
        description="Part of an id or name, in any case.",
        examples=["boiler"],
    ),
]
Application = Annotated[
    str | None,
    Query(max_length=LONGEST_NAME, description="Only this application's.", examples=["water"]),
]
Overdue = Annotated[bool | None, Query(description="Only devices that are overdue, or are not.")]
WithStatus = Annotated[
    Status | None, Query(description="Only devices with this status.", examples=["joining"])
]
ProfileId = Annotated[int | None, Query(ge=0, le=1000, description="Only devices of this profile.")]
Hours = Annotated[int, Query(ge=1, le=168)]
EventName = Annotated[
    str, Query(description="Only `up` and `join` are used. If left out, the body's fields tell.")
]
TtsPath = Annotated[str, Path(description="Ignored.", examples=["up"])]


def _parsed(read: Callable[..., Heard | None], body: Any, *more: str) -> list[Heard | None]:
    try:
        return [read(body, clock.now(), *more)]
    except ValidationError as error:
        raise invalid(error.errors(include_url=False, include_input=False)[0]) from None
    except WrongFormatError as error:
        raise ApiError("invalid_value", str(error)) from None


def router(runtime: Runtime) -> APIRouter:
    devices = runtime.service(DeviceService)
    routes = APIRouter(tags=["devices"])

    @routes.post("/devices/uplinks", response_model=Receipt)
    @direct()
    async def report_uplinks(body: UplinkBulk) -> dict[str, Any]:
        """Uplinks from any source, in any order. One bad value refuses the whole request."""
        now = clock.now()
        heard = [each.heard(now) for each in body.joins] + [
            each.heard(now) for each in body.uplinks
        ]
        return await devices.update("uplinks", heard, body.backfill)

    @routes.post("/lorawan/chirpstack", response_model=Receipt)
    @direct(lenient_query=True)
    async def chirpstack_webhook(body: ChirpStackBody, event: EventName = "") -> dict[str, Any]:
        """ChirpStack v4's HTTP integration, with JSON as the payload encoding."""
        return await devices.update("chirpstack", _parsed(chirpstack.read, body.root, event))

    @routes.post("/lorawan/tts", response_model=Receipt)
    @direct(lenient_query=True)
    async def things_stack_webhook(body: TtsBody) -> dict[str, Any]:
        """The Things Stack v3's webhook, with JSON as the format."""
        return await devices.update("tts", _parsed(things_stack.read, body.root))

    @routes.post("/lorawan/tts/{path:path}", response_model=Receipt)
    @direct(lenient_query=True)
    async def things_stack_webhook_with_path(body: TtsBody, path: TtsPath) -> dict[str, Any]:
        """The same: The Things Stack appends the path that is set for each type of message."""
        return await things_stack_webhook(body)

    @routes.get("/devices", response_model=DevicePage)
    async def list_devices(
        q: Search = "",
        application: Application = None,
        overdue: Overdue = None,
        status: WithStatus = None,
        profile: ProfileId = None,
        within_s: Within = None,
        time: Now = None,
        cursor: Cursor = "",
        limit: PageLimit = 100,
    ) -> Response:
        """The devices of all replicas, in order of id. Only the last page is short."""
        page = await devices.page(
            q=q,
            application=application,
            overdue=overdue,
            status=status,
            profile=profile,
            cursor=cursor,
            limit=limit,
            at=time,
            within_s=within_s,
        )
        return json_response(page)

    @routes.get("/devices/{device_id:path}", response_model=DeviceAnswer)
    async def read_device(
        device_id: DeviceId, within_s: Within = None, time: Now = None
    ) -> Response:
        """What kind of device it is, and when it will next send. Changes nothing."""
        return json_response(await devices.read(device_id, time, within_s))

    @routes.delete("/devices/{device_id:path}", status_code=204)
    async def delete_device(device_id: DeviceId) -> None:
        """Forget the device on every replica. An unknown device is no error."""
        await devices.delete(device_id)

    @routes.get("/lorawan/load", response_model=Load)
    async def expected_load(hours: Hours = 12, time: Now = None) -> Response:
        """Frames that will be sent, lost ones included, in each hour from `time` on."""
        return json_response(await devices.load(hours, time))

    @routes.get("/lorawan/profiles", response_model=FleetProfiles)
    async def list_profiles() -> Response:
        """The kinds of device, and how many there are of each."""
        return json_response(await devices.profiles())

    return routes
