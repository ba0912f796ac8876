"""The bodies that ChirpStack v4 and The Things Stack v3 post.

Both are protobuf as JSON: a zero may be left out, and a number may come as a string.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    SkipValidation,
    StringConstraints,
    model_validator,
)

from models.devices import airtime
from models.devices.history import RANGES, Uplink
from service.devices.schemas import in_range
from service.devices.subject import News
from service.http.fields import Time

DevEui = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{16}$", to_lower=True)]
TtsId = Annotated[str, StringConstraints(pattern=r"^[a-z0-9-]{1,36}$")]
Base64 = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9+/_-]{0,340}={0,2}$")]


class _Message(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Reception(_Message):
    """One gateway's."""

    rssi: float = Field(0, validation_alias=AliasChoices("rssi", "channel_rssi"))
    snr: float = 0


class Lora(_Message):
    bandwidth: int = Field(125_000, ge=7000, le=2_000_000)
    sf: int = in_range(
        "sf", ..., validation_alias=AliasChoices("spreadingFactor", "spreading_factor")
    )
    code_rate: str = Field("", validation_alias=AliasChoices("codeRate", "coding_rate"))


class Fsk(_Message):
    bits_per_s: int = Field(
        50_000, ge=100, le=10**7, validation_alias=AliasChoices("datarate", "bit_rate")
    )


class Modulation(_Message):
    """Neither is set for LR-FHSS."""

    lora: Lora | None = None
    fsk: Fsk | None = None


def _best(values: list[float], name: str) -> float:
    """A gateway that reports nonsense does not cost the uplink."""
    low, high = RANGES[name]
    return max([value for value in values if low <= value <= high], default=math.nan)


def _uplink(
    time: float,
    fcnt: int,
    payload: str,
    receptions: Sequence[Reception],
    modulation: Modulation | None,
    code_rate: str = "",
    airtime_s: float = math.nan,
) -> Uplink:
    size = len(payload.rstrip("=")) * 3 // 4
    phy_bytes = size + airtime.FRAME_OVERHEAD_BYTES
    sf = snr_db = math.nan
    if lora := modulation and modulation.lora:
        digit = (lora.code_rate or code_rate).removesuffix("LI")[-1:]
        coded_bits = int(digit) if digit in ("6", "7", "8") else 5
        sf, airtime_s = lora.sf, airtime.lora_s(phy_bytes, lora.sf, lora.bandwidth, coded_bits)
        snr_db = _best([each.snr for each in receptions], "snr_db")
    elif modulation and modulation.fsk:
        airtime_s = airtime.fsk_s(phy_bytes, modulation.fsk.bits_per_s)
    rssi_dbm = _best([each.rssi for each in receptions if each.rssi], "rssi_dbm")
    return Uplink(time, fcnt, sf, rssi_dbm, snr_db, size, airtime_s)


_CHIRPSTACK_EXAMPLE: dict[str, Any] = {
    "time": "2024-03-15T10:00:00.123456789+00:00",
    "deviceInfo": {"devEui": "0102030405060708"},
    "fCnt": 7,
    "data": "AQIDBAUGBwgJCg==",
    "rxInfo": [{"rssi": -97, "snr": 6.5}],
    "txInfo": {"modulation": {"lora": {"bandwidth": 125000, "spreadingFactor": 9}}},
}


class DeviceInfo(_Message):
    dev_eui: DevEui = Field(alias="devEui")


class TxInfo(_Message):
    modulation: Modulation | None = None


class ChirpStackEvent(_Message):
    """An `up` or `join` event. Other fields are ignored."""

    time: Time | None = None
    device: DeviceInfo = Field(alias="deviceInfo")
    fcnt: int = in_range("fcnt", 0, alias="fCnt")
    data: Base64 | None = None
    receptions: list[Reception] = Field([], alias="rxInfo", max_length=1000)
    transmission: TxInfo | None = Field(None, alias="txInfo")

    def news(self, joined: bool, now: float) -> News:
        time = now if self.time is None else self.time
        if joined:
            return News(joined_at=time)
        modulation = self.transmission.modulation if self.transmission else None
        return News([_uplink(time, self.fcnt, self.data or "", self.receptions, modulation)])


class ChirpStackBody(RootModel[SkipValidation[ChirpStackEvent]]):
    """Checked only if `event` is one that is used."""

    model_config = ConfigDict(json_schema_extra={"examples": [_CHIRPSTACK_EXAMPLE]})


class ApplicationIds(_Message):
    application_id: TtsId


class EndDeviceIds(_Message):
    dev_eui: DevEui | None = None
    device_id: TtsId | None = None
    application_ids: ApplicationIds | None = None

    @model_validator(mode="after")
    def _identified(self) -> Self:
        if not self.key:
            raise ValueError("needs dev_eui, or device_id and application_ids")
        return self

    @property
    def key(self) -> str:
        """A device activated by personalisation may have no DevEUI, or one of zeros."""
        if self.dev_eui and self.dev_eui.strip("0"):
            return self.dev_eui
        if self.device_id and self.application_ids:
            return f"{self.device_id}@{self.application_ids.application_id}"
        return ""


class TtsSettings(_Message):
    data_rate: Modulation | None = None
    coding_rate: str = Field("", description="Its place before version 3.22.")


class Received(_Message):
    received_at: Time | None = None


class UplinkMessage(Received):
    f_cnt: int = in_range("fcnt", 0)
    frm_payload: Base64 | None = None
    rx_metadata: list[Reception] = Field([], max_length=1000)
    settings: TtsSettings | None = None
    consumed_airtime: str | None = Field(None, pattern=r"^[0-9]{1,3}(\.[0-9]{1,9})?s$")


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


class TtsMessage(Received):
    """An uplink message or a join-accept. Other fields are ignored."""

    model_config = ConfigDict(json_schema_extra={"examples": [_TTS_EXAMPLE]})

    end_device_ids: EndDeviceIds
    uplink_message: UplinkMessage | None = None
    join_accept: Received | None = None

    def news(self, now: float) -> News | None:
        message = self.uplink_message or self.join_accept
        if message is None:
            return None
        # The inner time is the Network Server's, which is nearer the transmission.
        time = message.received_at or self.received_at or now
        if not isinstance(message, UplinkMessage):
            return News(joined_at=time)
        settings = message.settings or TtsSettings()
        consumed_s = float(message.consumed_airtime[:-1]) if message.consumed_airtime else math.nan
        frame = message.f_cnt, message.frm_payload or "", message.rx_metadata
        return News([_uplink(time, *frame, settings.data_rate, settings.coding_rate, consumed_s)])
