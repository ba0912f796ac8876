"""The device routes' bodies, apart from the webhooks'."""

import math
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from models.devices import airtime
from models.devices.history import RANGES, Uplink
from service.errors import ErrorDetail
from service.http.fields import StreamId, StrictBody, Time

MAX_BULK_UPLINKS = 2000


def in_range(name: str, default: Any = None, **more: Any) -> Any:
    low, high = RANGES[name]
    return Field(default, ge=low, le=high, **more)


class ReportedUplink(StrictBody):
    device_id: StreamId
    time: Time | None = Field(None, description="Of reception; now if left out.")
    fcnt: int | None = in_range("fcnt", description="Frame counter; it reveals lost frames.")
    sf: int | None = in_range("sf", description="Spreading factor, at 125 kHz.")
    rssi_dbm: float | None = in_range("rssi_dbm")
    snr_db: float | None = in_range("snr_db")
    payload_bytes: int | None = in_range("payload_bytes", description="Of the application.")

    def uplink(self, now: float) -> Uplink:
        given = self.fcnt, self.sf, self.rssi_dbm, self.snr_db, self.payload_bytes
        fcnt, sf, rssi_dbm, snr_db, size = [math.nan if each is None else each for each in given]
        time = now if self.time is None else self.time
        return Uplink(time, fcnt, sf, rssi_dbm, snr_db, size, airtime.usual_s(size, sf))


_EXAMPLE: dict[str, Any] = {
    "uplinks": [
        {
            "device_id": "meter-1",
            "time": f"2024-03-15T10:{n}0:00Z",
            "fcnt": n,
            "sf": 9,
            "payload_bytes": 10,
        }
        for n in range(4)
    ]
}


class UplinkBulk(StrictBody):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    uplinks: list[ReportedUplink] = Field(max_length=MAX_BULK_UPLINKS, fail_fast=True)


class Refusal(BaseModel):
    device_id: str
    error: ErrorDetail


class Receipt(BaseModel):
    accepted: int = Field(description="Uplinks taken, copies aside.")
    duplicates: int = Field(description="Copies of a frame that is held already.")
    durable: bool = Field(description="The store confirmed everything that was taken.")
    refused: list[Refusal] = Field(description="Devices that failed alone, as at --max-streams.")


class Profile(BaseModel):
    id: int
    description: str = Field(description="Of the devices that the profile was fitted to.")
    high_error: bool


class NextUplink(BaseModel):
    """The frame after the last one received, whether or not it will get through."""

    time: datetime
    earliest: datetime
    latest: datetime = Field(description="With `earliest`, an 80% interval.")


class DeviceAnswer(BaseModel):
    device_id: str
    profile: Profile | None
    loss_rate: float | None = Field(description="Null without frame counters.")
    overdue: bool
    overdue_at: datetime | None
    next_uplink: NextUplink | None = Field(description="Null before three uplinks.")
    last_uplink_at: datetime | None
    mean_gap_s: float | None = Field(description="Between frames sent.")
    sf: int | None = Field(description="Of the last uplink.")
    airtime_s: float | None = Field(description="Of an uplink at that spreading factor.")
    rssi_dbm: float | None
    snr_db: float | None
    payload_bytes: float | None
    model: str
    send_probability: float | None = Field(None, description="With `within_s`.")


class DevicePage(BaseModel):
    devices: list[DeviceAnswer]
    cursor: str | None = Field(description="Null on the last page.")


class Traffic(BaseModel):
    uplinks: float
    airtime_s: float


class SfTraffic(Traffic):
    sf: int | None = Field(description="Null for FSK, or where none was reported.")


class Hour(Traffic):
    start: datetime
    by_sf: list[SfTraffic]


class DeviceCounts(BaseModel):
    active: int = Field(description="Only these add to the load.")
    overdue: int
    warming: int = Field(description="Too little is known of them.")


class Load(Traffic):
    devices: DeviceCounts
    hours: list[Hour]
    model: str


class ProfileCount(Profile):
    devices: int


class FleetProfiles(BaseModel):
    profiles: list[ProfileCount]
    model: str
