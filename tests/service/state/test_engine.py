"""Engines that share a store, under seeded interleavings and faults."""

import asyncio
import random
from itertools import chain

import pytest

from service.errors import ApiError
from service.state.envelope import unseal

pytestmark = pytest.mark.parametrize("store_kind", ["sqlite"])


@pytest.mark.parametrize("seed", range(4))
def test_replicas_answer_as_one_would(run, replica, seed):
    rng = random.Random(seed)
    fleet = [replica(seed + n, cache_streams=3) for n in range(3)]

    async def stream(key):
        expected = ()
        for number in range(30):
            if rng.random() < 0.1:
                await rng.choice(fleet).engine.delete(key)
                expected = ()
                assert await rng.choice(fleet).held(key) is None
            expected += (number,)
            copies = [rng.choice(fleet).add(key, number) for _ in range(rng.randint(1, 3))]
            assert set(await asyncio.gather(*copies)) == {(expected, True)}
            if rng.random() < 0.1:
                await rng.choice(fleet).engine.tidy()
        assert await fleet[0].logged(subject=key) == [(key, number) for number in range(30)]

    async def streams():
        await asyncio.gather(*map(stream, "abcdef"))

    run(streams())


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_under_faults_and_restarts_nothing_is_lost_or_logged_twice(run, replica, seed, replicas):
    rng = random.Random(seed)
    fleet = [replica(seed + n) for n in range(replicas)]

    async def scenario():
        confirmed, logged_for_sure = set(), set()
        for number in range(150):
            one = rng.choice(fleet)
            one.store.failure_rate = 0.1
            if rng.random() < 0.4:
                await one.recover()
            held, durable = await one.add("k", number)
            if durable:
                assert confirmed <= set(held)
                confirmed = set(held)
                logged_for_sure.add(number)
                if rng.random() < 0.1:  # it restarts with the store away
                    fleet[fleet.index(one)] = restarted = replica(number)
                    restarted.link.up = False
        for one in fleet:
            one.store.failure_rate = 0
            await one.recover()
        assert await replica().held("k") == tuple(range(150))
        logged = [number for _, number in await fleet[0].logged()]
        assert len(logged) == len(set(logged))
        assert logged_for_sure <= set(logged)
        assert replicas > 1 or logged == list(range(150))

    run(scenario())


@pytest.mark.parametrize("seed", range(2))
def test_faults_under_overlapping_rounds_lose_nothing(run, replica, seed):
    one = replica(seed, max_streams=2000, cache_streams=2000)
    groups = [[f"{group}-{n}" for n in range(150)] for group in range(3)]

    async def feed(keys):
        durables = set()
        for number in range(12):
            done = await one.engine.update(keys, [number] * len(keys))
            assert set(done.answers) == {tuple(range(number + 1))}
            durables.update(done.durable)
            if number % 3 == 0:
                await one.recover()
        return durables

    async def scenario():
        one.store.failure_rate = 0.15
        assert set(chain(*await asyncio.gather(*map(feed, groups)))) == {True, False}
        one.store.failure_rate = 0
        await one.recover()
        _, states, _ = await replica().engine.page("", 1000)
        assert [held for held, *_ in states] == [tuple(range(12))] * 450
        assert len(await one.logged()) == 12 * 450
        assert one.registry.get_sample_value("slotcast_events_total", {"type": "added"}) == 12 * 450

    run(scenario())


def test_a_commit_that_lands_and_is_sent_again_counts_once(run, replica):
    one = replica()

    async def twice(space, writes):
        await one.store.store.commit(space, writes)
        return await one.store.store.commit(space, writes)

    one.store.commit = twice
    assert run(one.add("a", 1)) == ((1,), True)
    assert run(one.logged()) == [("a", 1)]


def test_without_the_store_only_what_memory_knows_is_answered(run, replica):
    one = replica(cache_streams=2)

    async def scenario():
        await one.add("a", 1)
        one.link.up = False
        with pytest.raises(ApiError, match="deleting needs the store"):
            await one.engine.delete("a")
        with pytest.raises(ApiError, match="looking it up needs the store"):
            await one.engine.read_one("z", ApiError("not_found", "no such journal"))
        done = await one.engine.update([*"abc"], [2, 2, 2])
        assert (done.answers[:2], done.durable) == ([(1, 2), (2,)], [False] * 3)
        assert {row: error.code for row, error in done.errors.items()} == {2: "store_away"}
        await one.recover()
        assert [await replica().held(key) for key in "abc"] == [(1, 2), (2,), None]

    run(scenario())


def test_a_delete_holds_against_what_began_before_it_and_not_after(run, replica):
    holder, deleter = replica(), replica()

    async def scenario():
        holder.link.up = False
        await holder.engine.update(["before", "made again"], [1, 1])
        await asyncio.sleep(0.001)
        await deleter.engine.delete("before", "after", "made again")
        await deleter.add("made again", 2)
        await asyncio.sleep(0.001)
        await holder.add("after", 1)
        await holder.recover()
        assert [await deleter.held(key) for key in ("before", "after")] == [None, (1,)]
        assert await holder.held("made again") == (2,)
        assert await deleter.logged() == [("made again", 2), ("after", 1)]

    run(scenario())


def test_a_state_that_was_evicted_is_merged_and_not_overwritten(run, replica):
    one = replica(cache_streams=1)

    async def scenario():
        await one.add("a", 1)
        await one.add("b", 1)
        one.link.up = False
        assert await one.add("a", 2) == ((2,), False)
        await one.recover()
        assert await replica().held("a") == (1, 2)

    run(scenario())


def test_a_tombstone_is_in_the_format_that_every_release_reads(run, replica):
    one = replica(format_version=7)
    run(one.engine.delete("a"))
    version, _, payload = unseal(one.store.committed[-1].records[0])
    assert (version, payload) == (1, b"")


def test_streams_and_tombstones_are_limited_and_a_delete_makes_room(run, replica):
    one = replica(max_streams=2)

    async def scenario():
        done = await one.engine.update([*"abca"], [1, 1, 1, 2])
        assert {row: error.status for row, error in done.errors.items()} == {2: 429}
        assert done.answers[3] == (1, 2)
        await one.engine.delete("b")
        assert await one.add("c", 5) == ((5,), True)
        assert await one.logged() == [("a", 1), ("b", 1), ("a", 2), ("c", 5)]
        unknown = [f"unknown {n}" for n in range(50)]
        await one.engine.delete(*unknown)
        restarted = replica()
        await restarted.engine.read(unknown)
        labels = {"kind": "journal"}
        assert restarted.registry.get_sample_value("slotcast_state_conflicts_total", labels) == 2

    run(scenario())


def test_a_stream_is_counted_by_the_replica_that_wrote_it_last(run, replica):
    first, second = replica(), replica()

    async def scenario():
        await first.add("a", 1)
        await second.add("a", 2)
        await first.engine.tidy()
        return [[keys async for keys, _ in it.engine.written_here()] for it in (first, second)]

    assert run(scenario()) == [[], [["a"]]]


@pytest.mark.parametrize("seed", range(2))
def test_overlapping_rounds_together_keep_to_the_limit_on_streams(run, replica, seed):
    engine = replica(seed, max_streams=900).engine

    async def scenario():
        jobs = [engine.update([f"{job}-{n}" for n in range(200)], [1] * 200) for job in range(6)]
        assert sum(len(done.errors) for done in await asyncio.gather(*jobs)) == 300
        assert (await engine.count()).streams == 900

    run(scenario())


@pytest.mark.parametrize("job_size", [70, 170])
def test_stored_streams_that_are_not_in_memory_take_no_more_room(run, replica, job_size):
    first, restarted = replica().engine, replica(max_streams=170).engine
    keys = [str(n) for n in range(170)]

    async def scenario():
        await first.update(keys[:100], [1] * 100)
        await restarted.tidy()
        parts = [keys[at : at + job_size] for at in range(0, 170, job_size)]
        jobs = await asyncio.gather(*(restarted.update(part, [2] * len(part)) for part in parts))
        return [answer for done in jobs for answer in done.check().answers]

    assert run(scenario()) == [(1, 2)] * 100 + [(2,)] * 70


def test_scans_and_pages(run, replica):
    engine = replica().engine
    keys = [f"{group}/{n}" for group in "abc" for n in range(7)]

    def odd(_, states):
        return [held[0] % 2 for held, *_ in states]

    async def scenario():
        await engine.update(keys, list(range(21)))
        assert [part async for part, _ in engine.scan(prefix="b/", size=4)] == [
            keys[7:11],
            keys[11:14],
        ]
        found, _, cursor = await engine.page("", 6, keep=odd)
        assert (found, cursor) == (keys[1:12:2], keys[11])
        assert (await engine.page(cursor, 4, keep=odd))[::2] == (keys[13::2], None)

    run(scenario())


def test_a_clock_that_steps_for_a_moment_erases_nothing(run, replica, clocks):
    one = replica()

    async def scenario():
        await one.add("a", 1)
        await one.add("b", 1)
        clocks.both = 20
        for number, step_s in ((2, 86400), (3, -86400)):
            clocks.wall = step_s
            await one.engine.tidy()
            await one.add("a", number)
            clocks.wall = 0
            await one.engine.tidy()
        assert [await replica().held(key) for key in "ab"] == [(1, 2, 3), (1,)]

        clocks.wall, clocks.both = 86400, 400  # a step that lasts is the right time
        await one.engine.tidy()
        assert (one.engine.counts.streams, await one.held("a")) == (0, None)

    run(scenario())
