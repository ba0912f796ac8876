"""Uplinks and joins in slotcast's own words, for sources that are neither server."""

import math

from pydantic import BaseModel, ConfigDict, Field

from models.clock import Time
from models.devices import airtime
from models.devices.history import Uplink, device_key
from models.devices.messages.heard import BANDWIDTH_KHZ, LONGEST_NAME, Heard, in_range

DEVICE_ID_PATTERN = r"^[^\x00-\x1f\x7f\ufffd]+$"


class _Reported(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    device_id: str = Field(max_length=LONGEST_NAME, pattern=DEVICE_ID_PATTERN)
    time: Time | None = Field(None, description="Of reception; now if left out.")
    name: str | None = Field(None, max_length=LONGEST_NAME, description="Kept with the device.")
    application: str | None = Field(
        None, max_length=LONGEST_NAME, description="Kept with the device."
    )


class PlainJoin(_Reported):
    def heard(self, now: float) -> Heard:
        uplink = Uplink(now if self.time is None else self.time)
        names = self.name or "", self.application or ""
        return Heard(device_key(self.device_id), uplink, *names, is_join=True)


class PlainUplink(_Reported):
    fcnt: int | None = in_range("fcnt", description="Frame counter; it reveals lost frames.")
    sf: int | None = in_range("sf", description="Spreading factor.")
    rssi_dbm: float | None = in_range("rssi_dbm")
    snr_db: float | None = in_range("snr_db")
    payload_bytes: int | None = in_range("payload_bytes", description="Of the application.")
    bandwidth_khz: float | None = Field(
        None, ge=BANDWIDTH_KHZ[0], le=BANDWIDTH_KHZ[1], description="125 if left out."
    )
    airtime_s: float | None = Field(
        None, gt=0, le=1000, description="If left out, it follows from the size and the rate."
    )

    def heard(self, now: float) -> Heard:
        given = self.fcnt, self.sf, self.rssi_dbm, self.snr_db, self.payload_bytes
        fcnt, sf, rssi_dbm, snr_db, size = [math.nan if each is None else each for each in given]
        airtime_s = self.airtime_s or airtime.usual_s(size, sf, self.bandwidth_khz or 125)
        time = now if self.time is None else self.time
        uplink = Uplink(time, fcnt, sf, rssi_dbm, snr_db, size, airtime_s)
        return Heard(device_key(self.device_id), uplink, self.name or "", self.application or "")
