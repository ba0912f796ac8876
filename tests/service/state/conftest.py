import asyncio
import math
import random
import time
from contextlib import ExitStack
from types import SimpleNamespace

import msgspec
import pytest
from prometheus_client import CollectorRegistry

from harness.processes import Redis
from service.events.log import EventLog
from service.state import clock, engine
from service.state.engine import Engine
from service.state.kind import Applied, Event, Kind
from service.state.link import StoreLink
from service.state.metrics import StateMetrics
from service.state.redis_store import RedisStore
from service.state.sqlite_store import SqliteStore
from service.state.store import StoreAwayError


@pytest.fixture
def run():
    """Run a coroutine, on one event loop for the whole test."""
    with asyncio.Runner() as runner:
        yield lambda coroutine: runner.run(asyncio.wait_for(coroutine, 120))


@pytest.fixture(scope="package")
def shared_redis(need):
    need("redis-server")
    with Redis() as running:
        yield running


@pytest.fixture(params=["sqlite", "redis", "cluster"])
def store_kind(request):
    return request.param


@pytest.fixture
def connect(store_kind, request, run, tmp_path):
    """Open one more connection to a store that starts empty."""
    if store_kind != "sqlite":
        server = request.getfixturevalue("cluster" if store_kind == "cluster" else "shared_redis")
        for node in server.masters() if store_kind == "cluster" else [server]:
            node.client.flushall()
    with ExitStack() as stack:

        def opened(max_events=1000):
            if store_kind == "sqlite":
                store = SqliteStore(tmp_path, 20, max_events)
            else:
                store = RedisStore(server.url, 20, max_events)
            stack.callback(lambda: run(store.close()))
            run(store.probe())
            return store

        yield opened


class Journal(Kind):
    """A set of numbers, which answers with all it holds. It logs each number that is new to it,
    and is marked quiet once ten seconds have passed with none."""

    name, format_version, expiry_s = "journal", 1, 3600
    marks, deadline_rule = ("quiet",), "10 s"

    def decode(self, payload, format_version):
        return msgspec.msgpack.decode(payload, type=tuple[tuple[int, ...], float, bool])

    def apply(self, states, numbers, now):
        events = []
        for row, number in enumerate(numbers):
            held = states[row][0] if states[row] else ()
            if number not in held:
                states[row] = tuple(sorted((*held, number))), now, False
                events.append((row, Event("added", {"number": number})))
        return self._applied(states, events)

    def wake(self, states, now):
        due = [row for row, (_, at, quiet) in enumerate(states) if at + 10 <= now and not quiet]
        for row in due:
            states[row] = *states[row][:2], True
        return self._applied(states, [(row, Event("quiet", {})) for row in due])

    def _applied(self, states, events):
        due_at = [math.inf if quiet else at + 10 for _, at, quiet in states]
        marks = ["quiet" * quiet for *_, quiet in states]
        return Applied(states, [held for held, *_ in states], {}, events, due_at, marks)

    def merge(self, stored, ours):
        both = tuple(sorted({*stored[0], *ours[0]}))
        return stored if both == stored[0] else (both, max(stored[1], ours[1]), False)


class Unsteady:
    """A store whose commits take a random number of turns, and may fail before or after landing."""

    def __init__(self, store, rng):
        self.store, self.rng, self.failure_rate = store, rng, 0
        self.committed = []

    def __getattr__(self, name):
        return getattr(self.store, name)

    async def _wobble(self):
        for _ in range(self.rng.randrange(4)):
            await asyncio.sleep(0)
        if self.rng.random() < self.failure_rate:
            raise StoreAwayError

    async def commit(self, space, writes):
        await self._wobble()
        conflicts = await self.store.commit(space, writes)
        self.committed.append(writes)
        await self._wobble()
        return conflicts


class Replica:
    def __init__(self, store, seed=0, max_streams=100, cache_streams=100, **kind):
        self.registry = CollectorRegistry()
        self.store = Unsteady(store, random.Random(seed))
        self.link = StoreLink(self.store, self.registry)
        self.link.up = True
        journal, metrics = type("Journal", (Journal,), kind)(), StateMetrics(self.registry)
        self.engine = Engine(journal, self.link, metrics, max_streams, cache_streams)
        self.log = EventLog(self.link, expiry_s=86400)

    async def add(self, key, number):
        done = (await self.engine.update([key], [number])).check()
        return done.answers[0], done.durable[0]

    async def held(self, key):
        [state] = (await self.engine.read([key])).check().answers
        return state and state[0]

    async def recover(self):
        await self.link.reconnect()
        await self.engine.write_back()

    async def logged(self, **filters):
        events, _ = await self.log.read(limit=10_000, **filters)
        return [(event.subject, event.data.get("number", event.type)) for event in events]


@pytest.fixture
def replica_on():
    return Replica


@pytest.fixture
def replica(connect):
    """Build one more replica of a Journal engine, with any of the kind's attributes changed."""
    store = connect(max_events=10_000)
    return lambda *args, **options: Replica(store, *args, **options)


@pytest.fixture
def clocks(monkeypatch):
    """Time as the engine sees it stands still, but for moves of both clocks or the wall's alone."""
    ahead_s, began_at = SimpleNamespace(both=0, wall=0), time.time()
    faked = SimpleNamespace(
        time=lambda: began_at + ahead_s.both + ahead_s.wall,
        monotonic=lambda: ahead_s.both,
        clock_gettime=lambda _: ahead_s.both,
    )
    for module in (clock, engine):
        monkeypatch.setattr(module, "time", faked)
    monkeypatch.setattr(clock, "_clock", clock.SteadyClock())
    return ahead_s
