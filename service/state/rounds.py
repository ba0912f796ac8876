"""Gathers the operations that are waiting into rounds: one per key, of bounded cost."""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct

from service.errors import ApiError, overloaded

Operation = TypeVar("Operation")
Result = TypeVar("Result")

ROUND_COST = 256  # small enough that most of a round's data stays in a core's cache
QUEUED_ROUNDS = 32
_QUEUE_COST = QUEUED_ROUNDS * ROUND_COST
_COSTLY = 64
_OVERLAP_COST = 64  # less than this is not worth a round of its own while another is under way
_LONG_JOB_COST = 128 * ROUND_COST  # only binned or packed input can ask for this much
_LONG_JOBS = 2


class _Job(Struct, Generic[Operation]):
    keys: Sequence[str]
    operations: Sequence[Operation]
    costs: Sequence[int]
    waiting: Sequence[int]
    waiting_cost: int
    turn_cost: int  # its place in the queue
    long: bool
    results: list[Any]
    done: asyncio.Future[list[Any]]


class _Round(Struct, Generic[Operation]):
    keys: list[str] = []
    operations: list[Operation] = []
    jobs: list[tuple[_Job[Operation], list[int]]] = []  # each with the indexes taken from it


class Rounds(Generic[Operation, Result]):
    """Runs a round as soon as there is work; no timer waits for one to fill.

    While `may_overlap` says so, a second round is computed as the first waits for the store.
    They never share a key. A job that does not fit goes to the back of the queue with what is
    left of it, so a long one delays the others by a round at a time. A job's operations on one
    key keep their order.
    """

    def __init__(
        self,
        run: Callable[[list[str], list[Operation]], Awaitable[list[Result]]],
        may_overlap: Callable[[], bool] = lambda: False,
    ) -> None:
        self._run, self._may_overlap = run, may_overlap
        self._queue: deque[_Job[Operation]] = deque()
        self._admitted_cost = self._waiting_cost = self._long_jobs = 0
        self._busy_keys: set[str] = set()
        self._workers: set[asyncio.Task[None] | None] = set()

    def submit(
        self, keys: Sequence[str], operations: Sequence[Operation], costs: Sequence[int]
    ) -> asyncio.Future[list[Result]]:
        """The operations' results, in order. Raises `overloaded` before any has begun."""
        workers = len(self._workers)
        if not workers:  # asking for the loop is a system call
            self._loop = asyncio.get_running_loop()
        done: asyncio.Future[list[Result]] = self._loop.create_future()
        cost, count = sum(costs), len(keys)
        if not count:
            done.set_result([])
            return done
        turn_cost, long = cost if cost < ROUND_COST else ROUND_COST, cost > _LONG_JOB_COST
        # Costly jobs may fill only half the queue, so that they never shut out ordinary ones.
        room = _QUEUE_COST if cost < _COSTLY else _QUEUE_COST // 2
        if self._admitted_cost + turn_cost > room or self._long_jobs + long > _LONG_JOBS:
            raise overloaded()
        results = [None] * count
        self._queue.append(
            _Job(keys, operations, costs, range(count), cost, turn_cost, long, results, done)
        )
        self._waiting_cost += cost
        self._admitted_cost += turn_cost
        self._long_jobs += long
        if not workers or (workers == 1 and self._overlaps()):
            self._workers.add(self._loop.create_task(self._work()))
        return done

    def _overlaps(self) -> bool:
        return self._waiting_cost >= _OVERLAP_COST and self._may_overlap()

    async def _work(self) -> None:
        while await self._run_round():  # noqa: ASYNC110
            await asyncio.sleep(0)  # send the answers, and let new requests in
        self._workers.discard(asyncio.current_task())

    async def _run_round(self) -> bool:
        """False if there was nothing to run."""
        taken = self._take()
        if not taken.keys:
            return False
        try:
            results = iter(await self._run(taken.keys, taken.operations))
        except Exception as error:  # a bug must not leave requests hanging
            for job, _ in taken.jobs:
                self._waiting_cost -= job.waiting_cost
                if self._release(job):
                    job.done.set_exception(error)
            return True
        finally:
            self._busy_keys.difference_update(taken.keys)
        for job, indexes in taken.jobs:
            for index in indexes:
                job.results[index] = next(results)
            if job.waiting:
                self._queue.append(job)
            elif self._release(job):
                job.done.set_result(job.results)
        return True

    def _release(self, job: _Job[Operation]) -> bool:
        """Give up the job's place. False if nobody waits for it any more."""
        self._admitted_cost -= job.turn_cost
        self._long_jobs -= job.long
        return not job.done.cancelled()

    def _take(self) -> _Round[Operation]:
        taken: _Round[Operation] = _Round()
        queue, busy, room, blocked = self._queue, self._busy_keys, ROUND_COST, []
        if busy and not self._overlaps():
            return taken
        # A job is split only if it is the first of its round.
        while queue and (queue[0].waiting_cost <= room or not taken.keys):
            job = queue.popleft()
            keys, costs, indexes, left, had_room = job.keys, job.costs, [], [], room
            for index in job.waiting:
                key = keys[index]
                if room <= 0 or key in busy:
                    left.append(index)
                else:
                    busy.add(key)
                    indexes.append(index)
                    taken.keys.append(key)
                    taken.operations.append(job.operations[index])
                    room -= costs[index]
            job.waiting = left
            job.waiting_cost -= had_room - room
            if indexes:
                taken.jobs.append((job, indexes))
            else:
                blocked.append(job)
        queue.extendleft(reversed(blocked))
        self._waiting_cost -= ROUND_COST - room
        return taken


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
