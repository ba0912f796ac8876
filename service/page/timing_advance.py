"""Adds up what timing advance has done on all replicas, through one value in the store."""

import asyncio
import secrets
from collections import Counter
from contextlib import suppress

from service.errors import store_away
from service.page.schemas import TaTally
from service.runtime import Runtime
from service.state import clock
from service.state.shared import SharedValue
from service.state.store import StoreAwayError
from service.timing_advance.service import TimingAdvanceService

_SHARE_EVERY_S = 2
_KEPT_MINUTES = 60

# Counts by minute and replica. Each replica writes only its own, so a repeat adds nothing.
_Minutes = dict[int, dict[str, dict[str, int]]]


class SharedTally:
    def __init__(self, runtime: Runtime) -> None:
        self._service = runtime.service(TimingAdvanceService)
        self._shared = SharedValue(runtime.link, "ta_tally", _Minutes)
        self._replica = secrets.token_hex(4)
        self._counted: Counter[str] = Counter()
        self._own: dict[int, Counter[str]] = {}
        runtime.in_background(self._keep_sharing)

    async def last_hour(self) -> TaTally:
        try:
            minutes = self._with_own(await self._shared.get())
        except StoreAwayError:
            raise store_away("counting") from None
        total: Counter[str] = Counter()
        for replicas in minutes.values():
            for counts in replicas.values():
                total.update(counts)
        return TaTally.model_validate(total)

    def _with_own(self, stored: _Minutes | None) -> _Minutes:
        """The last hour of `stored`, with this replica's counts up to now."""
        minute, tally = int(clock.now() // 60), Counter(self._service.tally())
        if new := tally - self._counted:
            self._own[minute], self._counted = self._own.get(minute, Counter()) + new, tally
        first = minute - _KEPT_MINUTES
        self._own = {at: counts for at, counts in self._own.items() if at >= first}
        minutes = {at: replicas for at, replicas in (stored or {}).items() if at >= first}
        for at, counts in self._own.items():
            minutes[at] = minutes.get(at, {}) | {self._replica: dict(counts)}
        return minutes

    async def _keep_sharing(self) -> None:
        shared = self._service.tally()
        while True:
            await asyncio.sleep(_SHARE_EVERY_S)
            if (tally := self._service.tally()) != shared:
                with suppress(StoreAwayError):
                    if await self._shared.replace(self._with_own(await self._shared.get())):
                        shared = tally
