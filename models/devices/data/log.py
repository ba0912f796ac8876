"""What a network server heard from a fleet, whether read from files or simulated."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from models.devices import history
from models.devices.history import Uplinks
from models.devices.messages.heard import Heard

_UNNAMED = (0.0, "", "")


@dataclass
class Log:
    """All by device id."""

    devices: dict[str, Uplinks]  # in order of time; a device that only joined is not here
    # Of simulated water meters: by frame counter, whether the gap before that frame is regular.
    regular: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    joins: dict[str, list[float]] = field(default_factory=dict)
    names: dict[str, tuple[str, str]] = field(default_factory=dict)  # its own, its application's

    @property
    def device_ids(self) -> list[str]:
        return list(self.devices | self.joins)

    @property
    def uplink_count(self) -> int:
        return sum(map(len, self.devices.values()))


class LogBuilder:
    """Gathers uplinks and joins in any order. A device keeps the names that it was last given."""

    def __init__(self) -> None:
        self._packed: dict[str, bytearray] = defaultdict(bytearray)
        self._joins: dict[str, list[float]] = defaultdict(list)
        self._names: dict[str, tuple[float, str, str]] = {}

    def add(self, heard: Heard) -> None:
        device_id, uplink, name, application, is_join = heard
        if is_join:
            self._joins[device_id].append(uplink.time)
        else:
            self._packed[device_id] += history.pack(*uplink)
        self.name(device_id, uplink.time, name, application)

    def add_many(self, device_id: str, uplinks: Uplinks) -> None:
        self._packed[device_id] += uplinks.tobytes()

    def name(self, device_id: str, time: float, name: str, application: str) -> None:
        if (name or application) and time >= self._names.get(device_id, _UNNAMED)[0]:
            self._names[device_id] = time, name, application

    def build(self) -> Log:
        log = Log({}, joins={device_id: sorted(at) for device_id, at in self._joins.items()})
        for device_id in sorted(self._packed):
            uplinks = np.frombuffer(self._packed.pop(device_id), history.UPLINK)
            log.devices[device_id] = uplinks[uplinks["time"].argsort(kind="stable")]
        log.names = {device_id: names[1:] for device_id, names in self._names.items()}
        return log
