"""Gathers the batches that are waiting into rounds: one row per key, of bounded cost."""

import asyncio
import itertools
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import Struct

from service.errors import ApiError, overloaded
from service.state.batches import Outcome, join, take

# Does a round: its keys, and its batch of requests.
Run = Callable[[list[str], Any], Awaitable[Outcome[Any]]]

QUEUE_COST = 8192
TURN_COST = 256  # the most of the queue that one job takes up
_COSTLY = 64
_OVERLAP_COST = 64  # less than this is not worth a round of its own while another is under way
_LONG_JOB_COST = 32_768  # only binned or packed input can ask for this much
_LONG_JOBS = 2
# Of the event loop: to send a batch's answers, to read new requests, and for those to join. With
# fewer, busy clients fall into two batches that each pay a batch's fixed cost.
_TURNS_TO_JOIN = 3


class _Job(Struct):
    run: Run
    keys: list[str]
    requests: Any
    cost_before: Sequence[int]  # each row, and the end
    places: list[int] | None  # where each of the caller's rows is, if they were moved
    done: asyncio.Future[Outcome[Any]]
    next_row: int = 0
    outcomes: list[Outcome[Any]] = []

    @property
    def waiting_cost(self) -> int:
        return self.cost_before[-1] - self.cost_before[self.next_row]


def _has_room(queued_cost: int, cost: int) -> bool:
    """Costly jobs may fill only half the queue, so that they never shut out ordinary ones."""
    return queued_cost + min(cost, TURN_COST) <= (QUEUE_COST if cost < _COSTLY else QUEUE_COST // 2)


def _repeats_last(keys: list[str]) -> list[int]:
    """Rows in an order that has every key's first, then every key's second, and so on."""
    counters: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
    repeats = [next(counters[key]) for key in keys]
    return sorted(range(len(keys)), key=repeats.__getitem__)


class Rounds:
    """Runs a round as soon as there is work; no timer waits for one to fill.

    While `may_overlap` says so, a second round is computed as the first waits for the store.
    They never share a key. A job that does not fit goes to the back of the queue with what is
    left of it, so a long one delays the others by a round at a time. A job's rows for one key
    keep their order.
    """

    def __init__(self, round_cost: int, may_overlap: Callable[[], bool] = lambda: False) -> None:
        self._round_cost, self._may_overlap = round_cost, may_overlap
        self._queue: deque[_Job] = deque()
        self._admitted_cost = self._waiting_cost = self._long_jobs = 0
        self._busy_keys: set[str] = set()
        self._workers: set[asyncio.Task[None] | None] = set()

    def submit(
        self, run: Run, keys: list[str], requests: Any = None, costs: Sequence[int] | None = None
    ) -> asyncio.Future[Outcome[Any]]:
        """Jobs with the same `run` may share a round. Raises `overloaded` before any has begun."""
        workers, count, loop = len(self._workers), len(keys), asyncio.get_running_loop()
        done: asyncio.Future[Outcome[Any]] = loop.create_future()
        if not count:
            done.set_result(Outcome([], {}, []))
            return done
        cost = count if costs is None else sum(costs)
        self._admit(cost)
        places = None
        if count > 1 and len(set(keys)) < count:
            order = _repeats_last(keys)
            keys, requests, costs = take(keys, order), take(requests, order), take(costs, order)
            places = sorted(range(count), key=order.__getitem__)
        before = range(count + 1) if costs is None else [0, *itertools.accumulate(costs)]
        self._queue.append(_Job(run, keys, requests, before, places, done))
        self._waiting_cost += cost
        if not workers or (workers == 1 and self._overlaps()):
            self._workers.add(loop.create_task(self._work()))
        return done

    async def run_or_submit(
        self, run: Run, keys: list[str], requests: Any, costs: Sequence[int] | None
    ) -> Outcome[Any]:
        """A lone row that finds nothing under way is spared the queue, and a task of its own."""
        if self._workers or len(keys) != 1:
            return await self.submit(run, keys, requests, costs)
        self._workers.add(None)
        self._busy_keys.add(keys[0])
        try:
            return await run(keys, requests)
        finally:
            self._busy_keys.remove(keys[0])
            self._workers.remove(None)
            if self._queue and not self._workers:
                self._workers.add(asyncio.create_task(self._work()))

    def _admit(self, cost: int) -> None:
        long = cost > _LONG_JOB_COST
        if not _has_room(self._admitted_cost, cost) or self._long_jobs + long > _LONG_JOBS:
            raise overloaded()
        self._admitted_cost += min(cost, TURN_COST)
        self._long_jobs += long

    def _release(self, job: _Job) -> bool:
        """Give up the job's place. False if nobody waits for it any more."""
        cost = job.cost_before[-1]
        self._admitted_cost -= min(cost, TURN_COST)
        self._long_jobs -= cost > _LONG_JOB_COST
        self._waiting_cost -= job.waiting_cost
        return not job.done.cancelled()

    def _overlaps(self) -> bool:
        return self._waiting_cost >= _OVERLAP_COST and self._may_overlap()

    async def _work(self) -> None:
        while shares := self._take():
            await self._run_round(shares)
            if self._queue:
                await asyncio.sleep(0)  # send the answers, and let new requests in
        self._workers.discard(asyncio.current_task())

    async def _run_round(self, shares: list[tuple[_Job, list[str]]]) -> None:
        keys = join([own for _, own in shares])
        try:
            requests = join([_last_taken(job, len(own)) for job, own in shares])
            outcome = await shares[0][0].run(keys, requests)
            start = 0
            for job, own in shares:
                rows = slice(start, start := start + len(own))
                job.outcomes.append(outcome if len(shares) == 1 else outcome.take(rows))
                if job.next_row == len(job.keys) and (job.places or len(job.outcomes) > 1):
                    whole = join(job.outcomes)
                    job.outcomes = [whole.take(job.places) if job.places else whole]
        except Exception as error:  # a bug must not leave requests hanging
            for job, _ in shares:
                if self._release(job):
                    job.done.set_exception(error)
            return
        finally:
            self._busy_keys.difference_update(keys)
        for job, _ in shares:
            if job.next_row < len(job.keys):
                self._queue.append(job)
            elif self._release(job):
                job.done.set_result(job.outcomes[0])

    def _take(self) -> list[tuple[_Job, list[str]]]:
        """The next round's jobs, each with its keys in it."""
        shares: list[tuple[_Job, list[str]]] = []
        queue, room, passed_over = self._queue, self._round_cost, []
        if self._busy_keys and not self._overlaps():
            return shares
        # A job is cut to fit only if it is the first of its round. Others fill no more than half,
        # or a few large requests would all wait for the store at once, with nothing to compute.
        while queue and (not shares or queue[0].waiting_cost <= room - self._round_cost // 2):
            job = queue.popleft()
            start, before = job.next_row, job.cost_before
            if (shares and job.run != shares[0][0].run) or job.keys[start] in self._busy_keys:
                passed_over.append(job)
                continue
            end = bisect_left(before, before[start] + room, start + 1)
            own = self._reserve(job.keys[start:end], repeats=job.places is not None)
            job.next_row += len(own)
            room -= before[job.next_row] - before[start]
            shares.append((job, own))
        queue.extendleft(reversed(passed_over))
        self._waiting_cost -= self._round_cost - room
        return shares

    def _reserve(self, keys: list[str], repeats: bool) -> list[str]:
        """The keys up to the first that is busy."""
        busy = self._busy_keys
        if not repeats and busy.isdisjoint(keys):
            busy.update(keys)
            return keys
        for count, key in enumerate(keys):
            if key in busy:
                return keys[:count]
            busy.add(key)
        return keys


def _last_taken(job: _Job, count: int) -> Any:
    if count == len(job.keys):
        return job.requests
    return take(job.requests, slice(job.next_row - count, job.next_row))


class Batcher[Operation, Result]:
    """Gathers single operations, which have no key, into calls of `run`: one call at a time."""

    def __init__(
        self, run: Callable[[list[Operation]], Awaitable[Sequence[Result | ApiError]]]
    ) -> None:
        self._run = run
        self._queue: deque[tuple[Operation, int, asyncio.Future[Result]]] = deque()
        self._waiting_cost = 0
        self._worker: asyncio.Task[None] | None = None

    def join(self, operation: Operation, cost: int) -> asyncio.Future[Result]:
        """Its result; a refusal is raised."""
        if not _has_room(self._waiting_cost, cost):
            raise overloaded()
        self._worker = self._worker or asyncio.create_task(self._work())
        done: asyncio.Future[Result] = self._worker.get_loop().create_future()
        self._queue.append((operation, cost, done))
        self._waiting_cost += min(cost, TURN_COST)
        return done

    async def _work(self) -> None:
        while self._queue:
            operations: list[Operation] = []
            waiting, room = [], TURN_COST
            while self._queue and (not operations or self._queue[0][1] <= room):
                operation, cost, done = self._queue.popleft()
                operations.append(operation)
                waiting.append(done)
                room -= cost
            self._waiting_cost -= TURN_COST - max(room, 0)
            results: Sequence[Result | Exception]
            try:
                results = await self._run(operations)
            except Exception as error:  # a bug must not leave requests hanging
                results = [error] * len(waiting)
            for done, result in zip(waiting, results, strict=True):
                if done.cancelled():
                    continue
                if isinstance(result, Exception):
                    done.set_exception(result)
                else:
                    done.set_result(result)
            for _ in range(_TURNS_TO_JOIN if self._queue else 0):
                await asyncio.sleep(0)
        self._worker = None
