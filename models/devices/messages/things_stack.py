"""The Things Stack v3's application messages (`ApplicationUp` in `messages.proto`)."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, StringConstraints, model_validator

from models.devices.history import Uplink
from models.devices.messages import radio
from models.devices.messages.heard import Heard, WrongFormatError, in_range
from models.devices.messages.radio import Base64, DevEui, Modulation, Reception, ServerTime

TtsId = Annotated[str, StringConstraints(pattern=r"^[a-z0-9-]{1,36}$")]
_WRAPPERS = ("result", "data")  # the storage integration's, and the console's export of events


class ApplicationIds(BaseModel):
    application_id: TtsId


class EndDeviceIds(BaseModel):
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


class TtsSettings(BaseModel):
    data_rate: Modulation | None = None
    coding_rate: str = Field("", max_length=32, description="Its place before version 3.22.")


class Received(BaseModel):
    received_at: ServerTime = None


class UplinkMessage(Received):
    """Of a relayed frame, the metadata and the settings are the device's own already."""

    f_cnt: int | None = in_range("fcnt", 0)
    frm_payload: Base64 | None = None
    rx_metadata: list[Reception] | None = Field(None, max_length=radio.MOST_GATEWAYS)
    settings: TtsSettings | None = None
    consumed_airtime: str | None = Field(None, pattern=r"^[0-9]{1,3}(\.[0-9]{1,9})?s$")

    def uplink(self, time: float) -> Uplink:
        settings = self.settings or TtsSettings()
        frame = self.f_cnt, self.frm_payload, self.rx_metadata or ()
        uplink = radio.uplink(time, *frame, settings.data_rate, settings.coding_rate)
        # The server saw the whole frame, with the MAC options that the message leaves out.
        if self.consumed_airtime and (consumed_s := float(self.consumed_airtime[:-1])):
            return Uplink(*uplink[:-1], consumed_s)
        return uplink


class TtsMessage(Received):
    """An uplink message or a join-accept. Other fields are ignored."""

    end_device_ids: EndDeviceIds
    uplink_message: UplinkMessage | None = None
    join_accept: Received | None = None
    simulated: bool | None = Field(None, description="Made up in the console, and ignored.")


def unwrapped(body: Any) -> Any:
    if type(body) is dict and "end_device_ids" not in body:
        for wrapper in _WRAPPERS:
            if type(inner := body.get(wrapper)) is dict and "end_device_ids" in inner:
                return inner
    return body


def read(body: Any, now: float) -> Heard | None:
    """None for a message that is neither a real uplink nor a join. `now` stands in for no time.

    Raises pydantic's ValidationError, or WrongFormatError.
    """
    body = unwrapped(body)
    if type(body) is dict:
        if body.get("simulated") is True:
            return None
        if "deviceInfo" in body:
            raise WrongFormatError("this is ChirpStack's format; post it to /lorawan/chirpstack")
    message = TtsMessage.model_validate(body)
    inner = message.uplink_message or message.join_accept
    if inner is None:
        return None
    # The inner time is the Network Server's, which is nearer the transmission.
    time = inner.received_at or message.received_at or now
    ids = message.end_device_ids
    names = ids.device_id or "", ids.application_ids.application_id if ids.application_ids else ""
    if isinstance(inner, UplinkMessage):
        return Heard(ids.key, inner.uplink(time), *names)
    return Heard(ids.key, Uplink(time), *names, is_join=True)
