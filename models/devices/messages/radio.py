"""The parts that ChirpStack's and The Things Stack's messages have in common.

Both are protobuf as JSON: a zero may be left out, and a number may come as a string.
"""

import math
import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any

from pydantic import (
    AliasChoices,
    BaseModel,
    Field,
    PlainValidator,
    StringConstraints,
    WithJsonSchema,
)

from models.clock import unix_seconds
from models.devices import airtime
from models.devices.history import RANGES, Uplink
from models.devices.messages.heard import BANDWIDTH_KHZ, in_range

DevEui = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{16}$", to_lower=True)]
Base64 = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9+/_-]{0,340}={0,2}$")]
MOST_GATEWAYS = 1000
_LOWEST_RSSI, _HIGHEST_RSSI = RANGES["rssi_dbm"]
_LOWEST_SNR, _HIGHEST_SNR = RANGES["snr_db"]


def _time_if_set(value: Any) -> float | None:
    """A date outside 1970 to 2200, such as Go's zero in the year 1, is no time and no error."""
    try:
        return None if value is None else unix_seconds(value)
    except ValueError:
        if type(value) is str and re.match(r"\d{4}-.*(Z|[+-]\d\d:\d\d)$", value):
            datetime.fromisoformat(value)
            return None
        raise


ServerTime = Annotated[
    float | None,
    PlainValidator(_time_if_set),
    WithJsonSchema({"type": ["string", "number", "null"], "format": "date-time"}),
]


class Reception(BaseModel):
    """One gateway's. Null and NaN mean that it could not measure the value."""

    rssi: float | None = Field(None, validation_alias=AliasChoices("rssi", "channel_rssi"))
    snr: float | None = 0


class Coded(BaseModel):
    code_rate: str = Field(
        "", max_length=32, validation_alias=AliasChoices("codeRate", "coding_rate")
    )


class Lora(Coded):
    bandwidth: int = Field(125_000, ge=1000 * BANDWIDTH_KHZ[0], le=1000 * BANDWIDTH_KHZ[1])
    sf: int = in_range(
        "sf", ..., validation_alias=AliasChoices("spreadingFactor", "spreading_factor")
    )


class Fsk(BaseModel):
    bits_per_s: int = Field(
        50_000, ge=100, le=10**7, validation_alias=AliasChoices("datarate", "bit_rate")
    )


class Modulation(BaseModel):
    lora: Lora | None = None
    fsk: Fsk | None = None
    lr_fhss: Coded | None = Field(None, validation_alias=AliasChoices("lrFhss", "lrfhss"))

    def airtime_s(self, phy_bytes: int, older_code_rate: str) -> float:
        if lora := self.lora:
            _, coded_bits, long = _code_rate(lora.code_rate or older_code_rate)
            return airtime.lora_s(phy_bytes, lora.sf, lora.bandwidth, max(coded_bits, 5), long)
        if self.fsk:
            return airtime.fsk_s(phy_bytes, self.fsk.bits_per_s)
        if self.lr_fhss:
            bits, coded_bits, _ = _code_rate(self.lr_fhss.code_rate or older_code_rate)
            if (thirds := 3 * bits / coded_bits) in (1, 2):
                return airtime.lr_fhss_s(phy_bytes, int(thirds))
        return math.nan


@lru_cache(maxsize=64)
def _code_rate(text: str) -> tuple[int, int, bool]:
    """From 4/5, CR_4_5, 4/8LI or CR_LI_4_8: the fraction, and whether the interleaving is long."""
    found = re.search(r"([1-8])[/_]([1-8])", text)
    bits, coded_bits = map(int, found.groups()) if found else (4, 5)
    long = "LI" in text
    return bits, 8 if long and coded_bits == 7 else coded_bits, long  # 4/7LI is an old name


def uplink(
    time: float,
    fcnt: int | None,
    payload: str | None,
    receptions: Sequence[Reception],
    modulation: Modulation | None,
    older_code_rate: str = "",
) -> Uplink:
    size = len(payload.rstrip("=")) * 3 // 4 if payload else 0
    sf = snr_db = rssi_dbm = airtime_s = math.nan
    # The best of each. A gateway that reports nonsense does not cost the uplink.
    for each in receptions:
        rssi, snr = each.rssi, each.snr
        if rssi and _LOWEST_RSSI <= rssi <= _HIGHEST_RSSI and not rssi <= rssi_dbm:
            rssi_dbm = rssi
        if snr is not None and _LOWEST_SNR <= snr <= _HIGHEST_SNR and not snr <= snr_db:
            snr_db = snr
    if modulation:
        airtime_s = modulation.airtime_s(size + airtime.FRAME_OVERHEAD_BYTES, older_code_rate)
    if modulation and modulation.lora:
        sf = modulation.lora.sf
    else:
        snr_db = math.nan  # only LoRa has one
    return Uplink(time, math.nan if fcnt is None else fcnt, sf, rssi_dbm, snr_db, size, airtime_s)
