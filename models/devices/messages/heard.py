"""What every kind of message comes down to, and the fields that the kinds share."""

from typing import Any, NamedTuple

from pydantic import Field

from models.devices.history import RANGES, Uplink

LONGEST_NAME = 128
BANDWIDTH_KHZ = (7, 2000)


class Heard(NamedTuple):
    """An uplink, or a join, of which only the time counts."""

    device_id: str
    uplink: Uplink
    name: str = ""
    application: str = ""
    is_join: bool = False


class WrongFormatError(ValueError):
    """A message of a kind that is not read here. The text names the kind."""


def in_range(name: str, default: Any = None, **more: Any) -> Any:
    low, high = RANGES[name]
    return Field(default, ge=low, le=high, **more)
