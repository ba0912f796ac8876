"""The device routes' bodies."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, RootModel, SkipValidation

from models.devices.messages.chirpstack import ChirpStackEvent
from models.devices.messages.plain import PlainJoin, PlainUplink
from models.devices.messages.things_stack import TtsMessage
from service.errors import ErrorDetail
from service.http.fields import StreamId, StrictBody

MAX_BULK_UPLINKS = 2000

Status = Literal["active", "warming", "overdue", "joining"]


class ReportedUplink(PlainUplink, StrictBody):
    device_id: StreamId


class ReportedJoin(PlainJoin, StrictBody):
    device_id: StreamId


_EXAMPLE: dict[str, Any] = {
    "uplinks": [
        {
            "device_id": "meter-1",
            "time": f"2024-03-15T10:{n}0:00Z",
            "fcnt": n,
            "sf": 9,
            "payload_bytes": 10,
            "bandwidth_khz": 125,
            "airtime_s": 0.205824,
            "name": "Boiler room",
            "application": "water",
        }
        for n in range(4)
    ],
    "joins": [{"device_id": "meter-1", "time": "2024-03-15T09:59:00Z"}],
    "backfill": True,
}
_CHIRPSTACK_EXAMPLE: dict[str, Any] = {
    "time": "2024-03-15T10:00:00.123456789+00:00",
    "deviceInfo": {"devEui": "0102030405060708", "deviceName": "meter", "applicationName": "water"},
    "fCnt": 7,
    "data": "AQIDBAUGBwgJCg==",
    "rxInfo": [{"nsTime": "2024-03-15T10:00:00.2+00:00", "rssi": -97, "snr": 6.5}],
    "txInfo": {"modulation": {"lora": {"bandwidth": 125000, "spreadingFactor": 9}}},
}
_TTS_EXAMPLE: dict[str, Any] = {
    "end_device_ids": {"dev_eui": "0102030405060708"},
    "received_at": "2024-03-15T10:10:00.123456789Z",
    "uplink_message": {
        "f_cnt": 8,
        "frm_payload": "AQIDBAUGBwgJCg==",
        "rx_metadata": [{"rssi": -97, "snr": 6.5}],
        "settings": {"data_rate": {"lora": {"bandwidth": 125000, "spreading_factor": 9}}},
    },
}


class ChirpStackBody(RootModel[SkipValidation[ChirpStackEvent]]):
    """Checked only if it is an uplink or a join."""

    model_config = ConfigDict(json_schema_extra={"examples": [_CHIRPSTACK_EXAMPLE]})


class TtsBody(RootModel[SkipValidation[TtsMessage]]):
    """It may be wrapped in `result`. A simulated message is not checked."""

    model_config = ConfigDict(json_schema_extra={"examples": [_TTS_EXAMPLE]})


class UplinkBulk(StrictBody):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    uplinks: list[ReportedUplink] = Field(max_length=MAX_BULK_UPLINKS, fail_fast=True)
    joins: list[ReportedJoin] = Field([], max_length=MAX_BULK_UPLINKS, fail_fast=True)
    backfill: bool = Field(
        False, description="This is history: log no event for a device that is overdue already."
    )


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
    name: str | None
    application: str | None
    status: Status = Field(description="`joining` joins and sends nothing, and may be overdue too.")
    profile: Profile | None
    loss_rate: float | None = Field(description="Outages aside. Null without frame counters.")
    overdue: bool
    overdue_at: datetime | None
    next_uplink: NextUplink | None = Field(description="Null before three uplinks.")
    last_uplink_at: datetime | None
    last_join_at: datetime | None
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
