"""An uplink as each route takes it. The webhooks have the bulk of real ones, and omit zeros."""

import base64
from datetime import UTC, datetime
from typing import Any

from models.devices.history import RANGES, Uplink

_GATEWAY = "00000000000000aa"
_UUID = "00000000-0000-4000-8000-000000000000"


def _known(**values: float) -> dict[str, Any]:
    """Whole numbers as integers, and nothing for NaN."""
    return {name: int(v) if v % 1 == 0 else v for name, v in values.items() if v == v}


def _not_zero(**values: float) -> dict[str, Any]:
    return {name: value for name, value in _known(**values).items() if value}


def _payload(uplink: Uplink) -> str:
    return base64.b64encode(bytes(_known(size=uplink.payload_bytes).get("size", 0))).decode()


def plain(device_id: str, uplink: Uplink) -> dict[str, Any]:
    optional = _known(**{name: getattr(uplink, name) for name in RANGES})
    return {"device_id": device_id, "time": uplink.time, **optional}


def chirpstack(dev_eui: str, uplink: Uplink) -> dict[str, Any]:
    time = datetime.fromtimestamp(uplink.time, UTC).isoformat()
    lora = {"bandwidth": 125_000, "codeRate": "CR_4_5", **_known(spreadingFactor=uplink.sf)}
    reception = {"gatewayId": _GATEWAY, "uplinkId": 1, "nsTime": time, "crcStatus": "CRC_OK"}
    owners = ("tenant", "application", "deviceProfile")
    return {
        "deduplicationId": _UUID,
        "time": time,
        "deviceInfo": {
            **{f"{owner}Id": _UUID for owner in owners},
            **{f"{owner}Name": "slotcast load" for owner in (*owners, "device")},
            "devEui": dev_eui,
        },
        "devAddr": dev_eui[-8:],
        "adr": True,
        "fPort": 1,
        **_not_zero(fCnt=uplink.fcnt),
        "data": _payload(uplink),
        "rxInfo": [reception | _not_zero(rssi=uplink.rssi_dbm, snr=uplink.snr_db)],
        "txInfo": {"frequency": 868_100_000, "modulation": {"lora": lora} if uplink.sf > 0 else {}},
    }


def tts(dev_eui: str, uplink: Uplink) -> dict[str, Any]:
    time = datetime.fromtimestamp(uplink.time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")
    lora = {"bandwidth": 125_000, "coding_rate": "4/5", **_known(spreading_factor=uplink.sf)}
    reception = {"gateway_ids": {"gateway_id": f"eui-{_GATEWAY}"}, "received_at": time}
    return {
        "end_device_ids": {
            "device_id": f"eui-{dev_eui}",
            "application_ids": {"application_id": "slotcast-load"},
            "dev_eui": dev_eui.upper(),
        },
        "correlation_ids": [f"{part}:uplink:{_UUID}" for part in ("gs", "ns", "as")],
        "received_at": time,
        "uplink_message": {
            "f_port": 1,
            **_not_zero(f_cnt=uplink.fcnt),
            "frm_payload": _payload(uplink),
            "rx_metadata": [reception | _not_zero(rssi=uplink.rssi_dbm, snr=uplink.snr_db)],
            "settings": {
                "data_rate": {"lora": lora} if uplink.sf > 0 else {},
                "frequency": "868100000",
            },
            "received_at": time,
        },
    }
