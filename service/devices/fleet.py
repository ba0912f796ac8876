"""Walks over every stored device without holding up other requests."""

import asyncio
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from models.devices.predictor import Outlooks, Predictor
from service.devices.subject import Device, Devices, News, Reply
from service.errors import overloaded
from service.state.engine import Engine

DeviceEngine: TypeAlias = Engine[Device, News | None, Reply]

PAGE_DEVICES = 500
_MOST_SCANS = 32


class Fleet:
    def __init__(self, devices: Devices, engine: DeviceEngine) -> None:
        self._devices, self._engine = devices, engine
        self._turn = asyncio.Lock()
        self._scans = 0

    async def scan(
        self,
        visit: Callable[[list[str], Outlooks], bool | None],
        after: str = "",
        page: int = PAGE_DEVICES,
    ) -> None:
        """Visit pages of ids and outlooks in order of id, until `visit` returns True.

        However many scans are running, the event loop turns between one page and the next.
        """
        if self._scans >= _MOST_SCANS:
            raise overloaded()
        self._scans += 1
        cursor: str | None = after
        try:
            while cursor is not None:
                async with self._turn:
                    found, cursor = await self._engine.page(cursor, page)
                    outlooks = self._devices.outlooks([device for _, device in found])
                    if visit([key for key, _ in found], outlooks):
                        cursor = None
                    await asyncio.sleep(0)
        finally:
            self._scans -= 1


class Census:
    """Counts devices as a scan visits them."""

    def __init__(self, predictor: Predictor, now: float) -> None:
        self.now = now
        self.by_profile = np.zeros(len(predictor.profiles.described), np.int64)
        self.by_status = {"active": 0, "overdue": 0, "warming": 0}

    def count(self, _: list[str], outlooks: Outlooks) -> None:
        profiles = outlooks["profile"][outlooks["profile"] >= 0]
        overdue = int((outlooks["overdue_at"] < self.now).sum())
        self.by_profile += np.bincount(profiles, minlength=len(self.by_profile))
        self.by_status["active"] += len(profiles) - overdue
        self.by_status["overdue"] += overdue
        self.by_status["warming"] += len(outlooks) - len(profiles)
