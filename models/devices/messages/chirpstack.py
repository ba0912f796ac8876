"""ChirpStack v4's integration events (`integration.proto`)."""

from typing import Any

from pydantic import BaseModel, Field

from models.devices.history import Uplink
from models.devices.messages import radio
from models.devices.messages.heard import LONGEST_NAME, Heard, WrongFormatError, in_range
from models.devices.messages.radio import Base64, DevEui, Modulation, Reception, ServerTime

_UPLINK_FIELDS = frozenset({"fCnt", "fPort", "data", "rxInfo", "txInfo", "dr", "adr"})
_DOWNLINK_FIELDS = frozenset({"downlinkId", "queueItemId", "fCntDown", "gatewayId"})
_FIRST_GPS_TIME_S = 1_420_070_400  # 2015, LoRaWAN's first year
_LADDER = range(6)  # the data rates that, in every region, are one spreading factor apart


class DeviceInfo(BaseModel):
    dev_eui: DevEui = Field(alias="devEui")
    name: str | None = Field(None, alias="deviceName")
    application: str | None = Field(None, alias="applicationName")


class GatewayReception(Reception):
    server_time: ServerTime = Field(None, alias="nsTime")
    gps_time: Any = Field(None, alias="timeSinceGpsEpoch")


class RelayReception(Reception):
    dr: int = 0


class TxInfo(BaseModel):
    modulation: Modulation | None = None


class ChirpStackEvent(BaseModel):
    """An `up` or `join` event. Other fields are ignored."""

    time: ServerTime = None
    device: DeviceInfo = Field(alias="deviceInfo")
    fcnt: int | None = in_range("fcnt", 0, alias="fCnt")
    dr: int | None = 0
    data: Base64 | None = None
    receptions: list[GatewayReception] | None = Field(
        None, alias="rxInfo", max_length=radio.MOST_GATEWAYS
    )
    transmission: TxInfo | None = Field(None, alias="txInfo")
    relay: RelayReception | None = Field(None, alias="relayRxInfo")

    def heard_at(self, now: float) -> float:
        """The network server's time. `time` is a gateway's GPS clock if one has any, unchecked."""
        receptions = self.receptions or ()
        if times := [each.server_time for each in receptions if each.server_time]:
            return min(times)
        if self.time is None:
            return now
        no_fix = self.time < _FIRST_GPS_TIME_S and any(each.gps_time for each in receptions)
        return now if no_fix else self.time

    def uplink(self, time: float) -> Uplink:
        modulation = self.transmission.modulation if self.transmission else None
        if not self.relay:
            return radio.uplink(time, self.fcnt, self.data, self.receptions or (), modulation)
        # The gateways heard the relay. The device's own spreading factor follows from its rate.
        own = None
        if modulation and (lora := modulation.lora) and lora.bandwidth == 125_000:
            sf = lora.sf + (self.dr or 0) - self.relay.dr
            if self.relay.dr in _LADDER and 7 <= sf <= 12:
                own = Modulation(lora=lora.model_copy(update={"sf": sf}))
        return radio.uplink(time, self.fcnt, self.data, [self.relay], own)


def _kind(body: Any) -> str:
    """Files and some proxies drop the event's name, so it is told by the fields."""
    if type(body) is not dict or "deviceInfo" not in body:
        return "up"  # and refused as such
    if not _UPLINK_FIELDS.isdisjoint(body):
        return "up" if _DOWNLINK_FIELDS.isdisjoint(body) else "txack"
    return "join" if "devAddr" in body else "other"


def read(body: Any, now: float, event: str = "") -> Heard | None:
    """None for an event that is neither an uplink nor a join. `now` stands in for no time.

    Raises pydantic's ValidationError, or WrongFormatError.
    """
    event = event or _kind(body)
    if event not in ("up", "join"):
        return None
    if type(body) is dict and "deviceInfo" not in body:
        if "devEUI" in body:
            raise WrongFormatError("this is ChirpStack v3's format; slotcast reads ChirpStack v4")
        if "end_device_ids" in body:
            raise WrongFormatError("this is The Things Stack's format; post it to /lorawan/tts")
    message = ChirpStackEvent.model_validate(body)
    device, time = message.device, message.heard_at(now)
    return Heard(
        device.dev_eui,
        Uplink(time) if event == "join" else message.uplink(time),
        (device.name or "")[:LONGEST_NAME],
        (device.application or "")[:LONGEST_NAME],
        event == "join",
    )
