"""Engines that share a store, under seeded interleavings and faults."""

import asyncio
import random
from collections import defaultdict
from itertools import chain

import msgspec
import pytest
from prometheus_client import CollectorRegistry

from service.errors import ApiError
from service.state.engine import Engine
from service.state.link import StoreLink
from service.state.metrics import StateMetrics
from service.state.rounds import QUEUED_ROUNDS, ROUND_COST, Rounds
from service.state.sqlite_store import SqliteStore
from service.state.store import StoreAwayError


class Journal:
    """Appends each number once, if it is past the last; answers with all it holds."""

    name, format_version, expiry_s = "journal", 1, 3600

    def decode(self, payload, format_version):
        return tuple(msgspec.msgpack.decode(payload))

    def cost(self, request):
        return 1

    def apply(self, states, requests):
        new = [
            state if number is None or (state and number <= state[-1]) else (*(state or ()), number)
            for state, number in zip(states, requests, strict=True)
        ]
        return new, new


class Unsteady:
    """A store whose calls take a random number of turns, and may fail before or after landing."""

    location = "test"

    def __init__(self, store, rng):
        self.store, self.rng, self.failure_rate = store, rng, 0
        self.page, self.sweep, self.probe = store.page, store.sweep, store.probe

    async def _wobble(self):
        for _ in range(self.rng.randrange(4)):
            await asyncio.sleep(0)
        if self.rng.random() < self.failure_rate:
            raise StoreAwayError

    async def commit(self, *args):
        await self._wobble()
        conflicts = await self.store.commit(*args)
        await self._wobble()
        return conflicts


@pytest.fixture
def replica(tmp_path):
    shared = SqliteStore(tmp_path, 20)

    def build(seed=0, max_streams=100, cache_streams=100):
        registry = CollectorRegistry()
        link = StoreLink(Unsteady(shared, random.Random(seed)), registry)
        link.up = True
        return Engine(Journal(), link, StateMetrics(registry), max_streams, cache_streams), link

    yield build
    asyncio.run(shared.close())


@pytest.mark.parametrize("seed", range(8))
def test_replicas_answer_as_one_would(replica, seed):
    rng = random.Random(seed)
    engines = [replica(seed + n, cache_streams=3)[0] for n in range(3)]

    async def stream(key):
        expected = ()
        for number in range(40):
            if rng.random() < 0.1:
                await rng.choice(engines).delete(key)
                expected = ()
                assert await rng.choice(engines).run_one(key, None) == (None, True)
            expected += (number,)
            copies = [rng.choice(engines).run_one(key, number) for _ in range(rng.randint(1, 3))]
            assert set(await asyncio.gather(*copies)) == {(expected, True)}
            if rng.random() < 0.1:
                await rng.choice(engines).tidy()

    async def streams():
        await asyncio.gather(*map(stream, "abcdef"))

    asyncio.run(streams())


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("seed", range(6))
def test_under_faults_nothing_durable_is_lost_and_nothing_enters_twice(replica, seed, replicas):
    rng = random.Random(seed)
    fleet = [replica(seed + n) for n in range(replicas)]

    async def scenario():
        confirmed = ()
        for number in range(200):
            engine, link = rng.choice(fleet)
            link.store.failure_rate = 0.1
            if rng.random() < 0.4:
                await link.reconnect()
                await engine.write_back()
            journal, durable = await engine.run_one("k", number)
            assert list(journal) == sorted(set(journal))
            if durable:
                assert journal[: len(confirmed)] == confirmed
                confirmed = journal
        for engine, link in fleet:
            link.store.failure_rate = 0
            await link.reconnect()
            await engine.write_back()
        stored, _ = await replica()[0].run_one("k", None)
        assert stored[: len(confirmed)] == confirmed
        return stored

    stored = asyncio.run(scenario())
    assert replicas > 1 or stored == tuple(range(200))


@pytest.mark.parametrize("seed", range(4))
def test_faults_under_overlapping_rounds_lose_nothing(replica, seed):
    engine, link = replica(seed, max_streams=2000, cache_streams=2000)
    groups = [[f"{group}-{n}" for n in range(150)] for group in range(3)]

    async def feed(keys):
        durables = set()
        for number in range(20):
            answers, durable = zip(*await engine.run(keys, [number] * len(keys)), strict=True)
            assert set(answers) == {tuple(range(number + 1))}
            durables.update(durable)
            if number % 3 == 0:
                await link.reconnect()
                await engine.write_back()
        return durables

    async def scenario():
        link.store.failure_rate = 0.1
        assert set(chain(*await asyncio.gather(*map(feed, groups)))) == {True, False}
        link.store.failure_rate = 0
        await link.reconnect()
        await engine.write_back()
        stored, _ = await replica()[0].page("", 1000)
        return [journal for _, journal in stored]

    assert asyncio.run(scenario()) == [tuple(range(20))] * 450


def test_without_the_store_only_what_memory_knows_is_answered(replica):
    engine, link = replica(cache_streams=2)

    async def scenario():
        await engine.run_one("a", 1)
        link.up = False
        with pytest.raises(ApiError, match="deleting needs the store"):
            await engine.delete("a")
        results = await engine.run("abc", [2, 2, 2])
        assert results[:2] == [((1, 2), False), ((2,), False)]
        assert results[2][0].code == "store_away"
        await link.reconnect()
        await engine.write_back()
        assert await engine.page("", 10) == ([("a", (1, 2)), ("b", (2,))], None)

    asyncio.run(scenario())


def test_a_delete_holds_against_a_state_that_only_another_replica_has(replica):
    (holder, link), (deleter, _) = replica(), replica()

    async def scenario():
        link.up = False
        await holder.run_one("a", 1)
        await deleter.delete("a")
        await link.reconnect()
        await holder.write_back()
        assert await holder.run_one("a", None) == (None, True)

    asyncio.run(scenario())


def test_streams_are_limited_and_a_delete_makes_room(replica):
    engine, _ = replica(max_streams=2)

    async def scenario():
        results = await engine.run("abca", [1, 1, 1, 2])
        assert results[2][0].status == 429
        assert results[3] == ((1, 2), True)
        await engine.delete("b")
        assert await engine.run_one("c", 5) == ((5,), True)

    asyncio.run(scenario())


def test_a_stream_is_counted_by_the_replica_that_wrote_it_last(replica):
    (first, _), (second, _) = replica(), replica()

    async def scenario():
        await first.run_one("a", 1)
        await second.run_one("a", 2)
        await first.tidy()
        return [part for engine in (first, second) async for part in engine.written_here()]

    assert asyncio.run(scenario()) == [{}, {"a": (1, 2)}]


def test_a_long_job_shares_rounds_and_a_full_queue_sheds():
    seen = []

    async def run(keys, operations):
        seen.append(keys)
        return operations

    async def scenario():
        rounds = Rounds(run)
        long = rounds.submit("abc", [1, 2, 3], [ROUND_COST] * 3)
        assert await asyncio.gather(long, rounds.submit("z", [9], [1])) == [[1, 2, 3], [9]]
        assert seen == [["a"], ["z"], ["b"], ["c"]]
        for rounds_each, admitted in ((1, QUEUED_ROUNDS // 2), (200, 2)):
            costs = [rounds_each * ROUND_COST]
            flood = [rounds.submit([str(n)], [n], costs) for n in range(admitted)]
            with pytest.raises(ApiError, match="at capacity"):
                rounds.submit(["one more"], [0], costs)
            assert await rounds.submit("z", [9], [1]) == [9]
            assert await asyncio.gather(*flood) == [[n] for n in range(admitted)]

    asyncio.run(scenario())


@pytest.mark.parametrize("seed", range(6))
def test_overlapping_rounds_share_no_key_and_keep_a_jobs_order(seed):
    rng = random.Random(seed)
    running, most_at_once, done = [], 0, defaultdict(list)

    async def run(keys, operations):
        nonlocal most_at_once
        running.append(keys)
        assert len(set(chain(*running))) == sum(map(len, running))
        most_at_once = max(most_at_once, len(running))
        for _ in range(rng.randrange(6)):
            await asyncio.sleep(0)
        running.remove(keys)
        if "bug" in keys:
            raise RuntimeError
        for key, (job, index) in zip(keys, operations, strict=True):
            done[job, key].append(index)
        return operations

    async def client(rounds, name):
        for job in range(20):
            keys = [str(rng.randrange(400)) for _ in range(rng.choice([1, 30, 400]))]
            operations = [((name, job), index) for index in range(len(keys))]
            results = rounds.submit(keys, operations, rng.choices([1, 1, 9], k=len(keys)))
            if rng.random() < 0.1:
                results.cancel()
            else:
                assert await results == operations

    async def scenario():
        rounds = Rounds(run, may_overlap=lambda: True)
        await asyncio.gather(*(client(rounds, name) for name in "abcd"))
        for _ in range(QUEUED_ROUNDS):  # a failed job gives up its place
            with pytest.raises(RuntimeError):
                await rounds.submit(["bug", "next"], [None] * 2, [ROUND_COST] * 2)

    asyncio.run(asyncio.wait_for(scenario(), 60))
    assert most_at_once == 2
    assert all(indexes == sorted(set(indexes)) for indexes in done.values())


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_rounds_together_keep_to_the_limit_on_streams(replica, seed):
    engine, _ = replica(seed, max_streams=900)

    async def scenario():
        jobs = [engine.run([f"{job}-{n}" for n in range(200)], [1] * 200) for job in range(6)]
        return [answer for answer, _ in chain(*await asyncio.gather(*jobs))]

    assert asyncio.run(scenario()).count((1,)) == 900


@pytest.mark.parametrize("job_size", [70, 170])
def test_stored_streams_that_are_not_in_memory_take_no_more_room(replica, job_size):
    (first, _), (restarted, _) = replica(), replica(max_streams=170)
    keys = [str(n) for n in range(170)]

    async def scenario():
        await first.run(keys[:100], [1] * 100)
        await restarted.tidy()
        parts = [keys[at : at + job_size] for at in range(0, 170, job_size)]
        jobs = [restarted.run(part, [2] * len(part)) for part in parts]
        return [answer for answer, _ in chain(*await asyncio.gather(*jobs))]

    assert asyncio.run(scenario()) == [(1, 2)] * 100 + [(2,)] * 70
