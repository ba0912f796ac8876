"""Deadlines, marks and the event log, over engines on every store."""

import asyncio

import pytest

from service.errors import ApiError


def test_silence_is_logged_once_by_whichever_replica_is_left(run, replica, clocks):
    keys = [str(n) for n in range(40)]

    async def scenario():
        await replica().engine.update(keys, [1] * 40)
        fleet = replica(1), replica(2)
        clocks.both = 6
        await fleet[0].engine.update(keys[10:], [2] * 30)
        await fleet[0].engine.delete(keys[0])
        for clocks.both, quiet in ((9, []), (11, keys[1:10]), (15, keys[1:10]), (17, keys[1:])):
            await asyncio.gather(*(one.engine.deadlines.wake_due() for one in fleet))
            assert sorted(key for key, _ in await fleet[0].logged(types=["quiet"])) == sorted(quiet)
            assert (await fleet[1].engine.page("", 100, mark="quiet"))[0] == sorted(quiet)
        await fleet[1].add("5", 3)
        await fleet[1].engine.delete("6")
        assert await fleet[0].engine.count() == (38, {"quiet": 37})
        clocks.both = 28
        await fleet[0].engine.deadlines.wake_due()
        assert await fleet[0].logged(subject="5") == [("5", it) for it in (1, "quiet", 3, "quiet")]
        clocks.both = 3605  # waking has put off no expiry
        assert [await fleet[0].held(key) for key in ("1", "10")] == [None, (1, 2)]

    run(scenario())


@pytest.mark.parametrize("store_kind", ["sqlite"])
def test_a_steady_feed_seldom_moves_its_deadline_and_is_never_woken(run, replica, clocks):
    one = replica()

    async def scenario():
        for number in range(100):
            clocks.both = number / 2
            await one.add("a", number)
            await one.engine.deadlines.wake_due()

    run(scenario())
    assert len(one.store.committed) == 100
    assert sum(bool(writes.due_at or writes.marks) for writes in one.store.committed) <= 7


@pytest.mark.parametrize("store_kind", ["sqlite"])
def test_streams_stored_without_deadlines_or_in_an_outage_get_them(run, replica, clocks):
    async def scenario():
        await replica(deadline_rule="").add("old", 1)
        one = replica()
        await one.engine.deadlines.follow_rule()
        one.link.up = False
        await one.add("unsaved", 1)
        await one.recover()
        clocks.both = 11
        await one.engine.deadlines.wake_due()
        assert sorted(await one.logged(types=["quiet"])) == [("old", "quiet"), ("unsaved", "quiet")]
        restarted = replica()
        await restarted.engine.deadlines.follow_rule()
        assert [writes.keys for writes in restarted.store.committed] == [["journal deadlines"]]

    run(scenario())


def test_the_log_is_read_in_pages_by_type_and_subject_until_it_expires(run, replica, clocks):
    one = replica(expiry_s=1e6)
    log = one.log

    async def scenario():
        for number in range(9):
            await one.add("ab"[number % 2], number)
        await log.tidy()
        clocks.both = 11
        await one.engine.deadlines.wake_due()
        numbers, cursor = [], ""
        for _ in range(4):
            events, cursor = await log.read(cursor, 2, types=["added"], subject="a")
            numbers += [event.data["number"] for event in events]
        assert (numbers, cursor) == ([0, 2, 4, 6, 8], await log.end())
        latest = await log.latest(3, types=["quiet", "added"])
        assert [event.type for event in latest] == ["quiet", "quiet", "added"]
        [before] = await log.latest(1, latest[-1].id, types=["added"], subject="a")
        assert before.data == {"number": 6}
        with pytest.raises(ApiError, match="cursor"):
            await log.read("1e9")

        clocks.both = 86405
        assert len(await one.logged()) == 2
        await log.tidy()
        clocks.both = 0
        assert len(await one.logged()) == 2

    run(scenario())


def test_a_follower_gets_other_replicas_events_and_rides_out_an_outage(run, replica):
    writer, reader = replica(), replica()

    async def scenario():
        await writer.add("a", 0)
        batches = reader.log.follow(await reader.log.end(), subject="a", idle_s=0.15)
        reader.link.up = False
        await writer.engine.update([*"aba"], [1, 2, 3])
        assert await anext(batches) == []
        await reader.recover()
        async for events in batches:
            if events:
                return [event.data["number"] for event in events]

    assert run(scenario()) == [1, 3]


@pytest.mark.parametrize("store_kind", ["redis"])
def test_a_shared_cursor_has_one_holder_and_outlives_it(run, replica, clocks):
    one = replica()
    first, second = (it.log.shared_cursor("hook", 5) for it in (one, replica()))

    async def scenario():
        await one.add("a", 1)
        [event], _ = await one.log.read(await first.hold())
        assert await second.hold() is None
        assert await first.advance(event.id)
        clocks.both = 6
        assert await second.hold() == event.id
        assert not await first.advance("1")
        await second.release()
        assert await first.hold() == event.id

    run(scenario())
