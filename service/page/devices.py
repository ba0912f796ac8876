"""What the page shows of the devices."""

import asyncio
import time
from typing import Any, Literal

from service.devices.service import DeviceService
from service.runtime import Runtime
from service.state import clock

DeviceFilter = Literal["all", "overdue"]

_REST_PER_SCAN = 15  # so a view takes 6% of the time at most, however many are watching it


class DeviceReads:
    def __init__(self, runtime: Runtime) -> None:
        self._devices = runtime.service(DeviceService)
        self._scanning = asyncio.Lock()
        # By what was asked: until when the answer is fresh, and the answer.
        self._fleets: dict[tuple[str, str, int], tuple[float, dict[str, Any]]] = {}

    async def fleet(self, q: str, show: DeviceFilter, limit: int) -> dict[str, Any]:
        async with self._scanning:
            started = time.monotonic()
            self._fleets = {key: kept for key, kept in self._fleets.items() if kept[0] > started}
            if (q, show, limit) not in self._fleets:
                fleet = await self._scan(q, show, limit)
                fresh_until = started + (1 + _REST_PER_SCAN) * (time.monotonic() - started)
                self._fleets[q, show, limit] = fresh_until, fleet
            return self._fleets[q, show, limit][1] | {"now": clock.now()}

    async def _scan(self, q: str, show: DeviceFilter, limit: int) -> dict[str, Any]:
        now = clock.now()  # one moment for all, so that the counts and the list agree
        load = await self._devices.load(hours=1, at=now)
        wanted = [True] * bool(load["devices"]["overdue"]) + [False] * (show == "all")
        found: list[dict[str, Any]] = []
        for overdue in wanted:
            if room := limit + 1 - len(found):  # one more than fits shows that there are more
                page = await self._devices.page(q=q, overdue=overdue, limit=room, at=now)
                found += page["devices"]
        return {"devices": found[:limit], "more": len(found) > limit, "load": load}

    async def view(self, device_id: str) -> dict[str, Any]:
        return {
            "device": await self._devices.read(device_id),
            "uplink_times": await self._devices.uplink_times(device_id),
            "now": clock.now(),
        }
