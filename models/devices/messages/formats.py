"""Reads a message whose source is not known, as in a file or on a broker."""

from typing import Any

from pydantic import ValidationError

from models.devices.messages import chirpstack, things_stack
from models.devices.messages.heard import Heard, WrongFormatError
from models.devices.messages.plain import PlainJoin, PlainUplink


def read(body: Any, now: float) -> list[Heard]:
    """Its uplinks and joins, if any. Raises a ValueError, which `problem` puts into words."""
    if type(body) is not dict:
        raise WrongFormatError("it should be a JSON object")
    if "deviceInfo" in body or "devEUI" in body:
        heard = chirpstack.read(body, now)
    elif "end_device_ids" in things_stack.unwrapped(body):
        heard = things_stack.read(body, now)
    elif type(uplinks := body.get("uplinks")) is list:
        joins = body["joins"] if type(body.get("joins")) is list else []
        return [PlainUplink.model_validate(each).heard(now) for each in uplinks] + [
            PlainJoin.model_validate(each).heard(now) for each in joins
        ]
    elif "device_id" in body:
        heard = PlainUplink.model_validate(body).heard(now)
    else:
        raise WrongFormatError(
            "it has neither ChirpStack v4's deviceInfo, The Things Stack's end_device_ids, "
            "nor a device_id"
        )
    return [heard] if heard else []


def problem(error: ValueError) -> str:
    """The field and the cause, and never the value."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors(include_url=False, include_input=False)[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg'].removeprefix('Value error, ')}"
