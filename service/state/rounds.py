"""Gathers the operations that are waiting into rounds: one per key, of bounded cost."""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from service.errors import ApiError, overloaded

Operation = TypeVar("Operation")
Result = TypeVar("Result")

ROUND_COST = 512
QUEUED_ROUNDS = 16
_LONG_JOB_COST = 64 * ROUND_COST  # only binned or packed input can ask for this much
_LONG_JOBS = 2


@dataclass(slots=True)
class _Job(Generic[Operation]):
    keys: Sequence[str]
    operations: Sequence[Operation]
    costs: Sequence[int]
    waiting: list[int]
    results: list[Any]
    done: asyncio.Future[None]


class Rounds(Generic[Operation, Result]):
    """Runs one round at a time, as soon as there is work; no timer waits for a round to fill.

    A job that does not fit goes to the back of the queue with what is left of it, so a long
    one delays the others by a round at a time. A job's operations on one key keep their order.
    """

    def __init__(self, run: Callable[[list[str], list[Operation]], Awaitable[list[Result]]]):
        self._run = run
        self._queue: deque[_Job[Operation]] = deque()
        self._queued_cost = self._long_jobs = 0
        self._worker: asyncio.Task[None] | None = None

    async def submit(
        self, keys: Sequence[str], operations: Sequence[Operation], costs: Sequence[int]
    ) -> list[Result]:
        """The operations' results, in order. Raises `overloaded` before any has begun."""
        if not keys:
            return []
        cost = sum(costs)
        turn_cost, long = min(cost, ROUND_COST), cost > _LONG_JOB_COST
        # Costly jobs may fill only half the queue, so that they never shut out ordinary ones.
        room = QUEUED_ROUNDS * ROUND_COST // (1 if cost < ROUND_COST // 8 else 2)
        if self._queued_cost + turn_cost > room or self._long_jobs + long > _LONG_JOBS:
            raise overloaded()
        loop = asyncio.get_running_loop()
        count = len(keys)
        job = _Job(
            keys, operations, costs, list(range(count)), [None] * count, loop.create_future()
        )
        self._queue.append(job)
        if self._worker is None:
            self._worker = loop.create_task(self._work())
        self._queued_cost += turn_cost
        self._long_jobs += long
        try:
            await job.done
        finally:
            self._queued_cost -= turn_cost
            self._long_jobs -= long
        return job.results

    async def _work(self) -> None:
        while self._queue:
            await self._run_round()
            await asyncio.sleep(0)  # send the answers, and let new requests in
        self._worker = None

    async def _run_round(self) -> None:
        jobs, taken = self._take()
        try:
            results = await self._run(list(taken), [job.operations[i] for job, i in taken.values()])
        except Exception as error:  # a bug must not leave requests hanging
            for job in jobs:
                if not job.done.done():
                    job.done.set_exception(error)
            return
        for (job, index), result in zip(taken.values(), results, strict=True):
            job.results[index] = result
        for job in jobs:
            if job.waiting:
                self._queue.append(job)
            elif not job.done.done():
                job.done.set_result(None)

    def _take(self) -> tuple[list[_Job[Operation]], dict[str, tuple[_Job[Operation], int]]]:
        jobs = []
        taken: dict[str, tuple[_Job[Operation], int]] = {}
        room = ROUND_COST
        while self._queue and room > 0:
            job = self._queue.popleft()
            jobs.append(job)
            left = []
            for place, index in enumerate(job.waiting):
                if room <= 0:
                    left += job.waiting[place:]
                    break
                if job.keys[index] in taken:
                    left.append(index)
                else:
                    taken[job.keys[index]] = job, index
                    room -= job.costs[index]
            job.waiting = left
        return jobs, taken


class Batcher(Generic[Operation, Result]):
    """Rounds for operations that have no key, so that any may share one."""

    def __init__(
        self, run: Callable[[list[Operation]], Awaitable[list[Result | ApiError]]]
    ) -> None:
        self._rounds: Rounds[Operation, Result | ApiError] = Rounds(
            lambda _keys, operations: run(operations)
        )
        self._tickets = map(str, itertools.count())

    async def join(self, operation: Operation, cost: int) -> Result:
        """Its result; a refusal is raised."""
        [result] = await self._rounds.submit([next(self._tickets)], [operation], [cost])
        if isinstance(result, ApiError):
            raise result
        return result
