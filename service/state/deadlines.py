"""Wakes the streams whose deadlines have passed, whichever replica last served them."""

import math
from collections.abc import AsyncIterator, Callable
from typing import Any

from service.state import clock
from service.state.batches import Outcome
from service.state.cache import Cache
from service.state.committer import Committer
from service.state.draft import Action
from service.state.kind import Applied, Kind
from service.state.link import StoreLink
from service.state.rounds import Rounds
from service.state.shared import SharedValue
from service.state.store import StoreAwayError

_WOKEN_AT_ONCE = 1024
_LEAST_REST_S = 0.01  # or a stream that stays due would be woken without end


class Deadlines[State]:
    def __init__(
        self,
        kind: Kind[State, Any, Any],
        link: StoreLink,
        cache: Cache[State],
        committer: Committer[State],
        rounds: Rounds,
        scan: Callable[[], AsyncIterator[tuple[list[str], list[State]]]],
    ) -> None:
        self._kind, self._link, self._cache = kind, link, cache
        self._committer, self._rounds, self._scan = committer, rounds, scan
        self._rule_followed = False

    async def wake_due(self) -> None:
        claim, space = self._link.store.claim_due, self._committer.space
        while keys := await self._link.query(claim, space, clock.surely_past(), _WOKEN_AT_ONCE):
            await self._rounds.submit(self._round, keys)

    async def follow_rule(self) -> None:
        """Wake every stream, unless the store's deadlines were set by the kind's present rule."""
        if self._rule_followed:
            return
        rule = SharedValue(self._link, f"{self._kind.name} deadlines", str)
        if await rule.get() != self._kind.deadline_rule:
            async for keys, _ in self._scan():
                if not all((await self._rounds.submit(self._round, keys)).durable):
                    raise StoreAwayError
            await rule.replace(self._kind.deadline_rule)
        self._rule_followed = True

    async def _round(self, keys: list[str], _: None) -> Outcome[None]:
        """Other replicas' streams take no place in the cache."""
        strangers = [key for key in keys if key not in self._cache.entries]
        outcome = await self._committer.run(Action(self._wake, wakes=True), keys, None)
        for key in strangers:
            self._cache.drop(key)
        return outcome

    def _wake(self, states: list[State | None], _: None, now: float) -> Applied[State, None]:
        """`Kind.wake`, for streams of which some are gone."""
        due_at, marks = [math.inf] * len(states), [""] * len(states)
        present = {row: state for row, state in enumerate(states) if state is not None}
        if not present:
            return Applied(states, None, due_at=due_at, marks=marks)
        rows, woken = list(present), self._kind.wake(list(present.values()), now)
        for at, row in enumerate(rows):
            states[row] = woken.states[at]
            due_at[row] = max(woken.due_at[at], now + _LEAST_REST_S)
            marks[row] = woken.marks[at] if woken.marks else ""
        events = [(rows[at], event) for at, event in woken.events]
        return Applied(states, None, events=events, due_at=due_at, marks=marks)
