import asyncio
import random
from collections import defaultdict
from itertools import chain

import pytest

from service.errors import ApiError
from service.state.batches import Outcome
from service.state.rounds import QUEUE_COST, TURN_COST, Batcher, Rounds


def echo(requests):
    errors = {row: ApiError("not_found", str(it)) for row, it in enumerate(requests) if it == "bad"}
    return Outcome(requests, errors, [True] * len(requests))


def test_a_long_job_shares_rounds_and_a_full_queue_sheds(run):
    seen = []

    async def work(keys, requests):
        seen.append(keys)
        return echo(requests)

    async def scenario():
        rounds = Rounds(TURN_COST)
        long = rounds.submit(work, [*"abc"], [1, "bad", 3], [TURN_COST] * 3)
        long, short = await asyncio.gather(long, rounds.submit(work, ["z"], [9]))
        assert (long.answers, list(long.errors), short.answers) == ([1, "bad", 3], [1], [9])
        assert seen == [["a"], ["z"], ["b"], ["c"]]
        for rounds_each, admitted in ((1, QUEUE_COST // TURN_COST // 2), (200, 2)):
            costs = [rounds_each * TURN_COST]
            flood = [rounds.submit(work, [str(n)], [n], costs) for n in range(admitted)]
            with pytest.raises(ApiError, match="at capacity"):
                rounds.submit(work, ["one more"], [0], costs)
            assert (await rounds.submit(work, ["z"], [9])).answers == [9]
            assert [it.answers for it in await asyncio.gather(*flood)] == [
                [n] for n in range(admitted)
            ]

    run(scenario())


def test_small_jobs_share_a_round_and_repeats_take_no_more_rounds_than_they_must(run):
    seen = []

    async def work(keys, requests):
        seen.append("".join(keys))
        return echo(requests)

    async def scenario():
        rounds = Rounds(TURN_COST)
        singles = [
            rounds.submit(work, [key], [it]) for key, it in zip("xyz", (1, "bad", 3), strict=True)
        ]
        assert [list(it.errors) for it in await asyncio.gather(*singles)] == [[], [0], []]
        repeats = await rounds.submit(work, [*"aaabbbccc"], [0, 1, "bad", *range(3, 9)])
        assert (repeats.answers[3:], list(repeats.errors)) == ([*range(3, 9)], [2])

    run(scenario())
    assert seen == ["xyz", "abc", "abc", "abc"]


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_rounds_share_no_key_and_keep_a_jobs_order(run, seed):
    rng = random.Random(seed)
    running, most_at_once, done = [], 0, defaultdict(list)

    async def work(keys, requests):
        nonlocal most_at_once
        running.append(keys)
        assert len(set(chain(*running))) == sum(map(len, running))
        most_at_once = max(most_at_once, len(running))
        for _ in range(rng.randrange(6)):
            await asyncio.sleep(0)
        running.remove(keys)
        if "bug" in keys:
            raise RuntimeError
        for key, (job, index) in zip(keys, requests, strict=True):
            done[job, key].append(index)
        return echo(requests)

    async def other_work(keys, requests):
        assert all(name == "d" for (name, _), _ in requests)
        return await work(keys, requests)

    async def client(rounds, name):
        for job in range(15):
            keys = [str(rng.randrange(400)) for _ in range(rng.choice([1, 30, 400]))]
            requests = [((name, job), index) for index in range(len(keys))]
            costs = rng.choices([1, 1, 9], k=len(keys))
            if name == "a":
                assert (await rounds.run_or_submit(work, keys, requests, costs)).answers == requests
                continue
            outcome = rounds.submit(other_work if name == "d" else work, keys, requests, costs)
            if rng.random() < 0.1:
                outcome.cancel()
            else:
                assert (await outcome).answers == requests

    async def scenario():
        rounds = Rounds(TURN_COST, may_overlap=lambda: True)
        await asyncio.gather(*(client(rounds, name) for name in "abcd"))
        for _ in range(QUEUE_COST // TURN_COST):  # a failed job gives up its place
            with pytest.raises(RuntimeError):
                await rounds.submit(work, ["bug", "next"], [None] * 2, [TURN_COST] * 2)

    run(scenario())
    assert most_at_once == 2
    assert all(indexes == sorted(set(indexes)) for indexes in done.values())


def test_a_job_that_waits_for_a_lone_row_runs_after_it(run):
    seen = []

    async def work(keys, requests):
        await asyncio.sleep(0.001)
        seen.extend(requests)
        return echo(requests)

    async def scenario():
        rounds = Rounds(TURN_COST)
        await asyncio.gather(*(rounds.run_or_submit(work, ["a"], [n], None) for n in range(3)))

    run(scenario())
    assert seen == [0, 1, 2]


def test_a_batcher_gathers_fails_alone_and_sheds(run):
    sizes = []

    async def work(numbers):
        sizes.append(len(numbers))
        return [1 / n if n != 3 else ApiError("not_found", "three") for n in numbers]

    async def scenario():
        batcher = Batcher(work)
        with pytest.raises(ZeroDivisionError):
            await batcher.join(0, 10 * TURN_COST)
        crowd = [batcher.join(n + 1, 1) for n in range(QUEUE_COST)]
        with pytest.raises(ApiError, match="at capacity"):
            batcher.join(1, 1)
        crowd[0].cancel()
        _, half, refusal, *_ = await asyncio.gather(*crowd, return_exceptions=True)
        assert (half, refusal.code, await batcher.join(4, 1)) == (0.5, "not_found", 0.25)

    run(scenario())
    assert sizes == [1, *[TURN_COST] * (QUEUE_COST // TURN_COST), 1]
