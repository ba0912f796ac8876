"""What every subject's service object does, called with no transport."""

import asyncio
import sqlite3
import time
from contextlib import asynccontextmanager, closing

import msgspec
import pytest

from harness.cells import update
from models.devices.history import Uplink
from models.devices.messages.heard import Heard
from service.devices.service import DeviceService
from service.errors import ApiError
from service.rach.intake import from_rows
from service.rach.service import CellService
from service.repetition.schemas import RepetitionRequest
from service.repetition.service import RepetitionService
from service.runtime import Runtime
from service.settings import Settings
from service.timing_advance.schemas import Observation, Question
from service.timing_advance.service import TimingAdvanceService

BEGAN_AT = round(time.time()) - 86400


def as_sent(answer):
    return msgspec.json.decode(msgspec.json.encode(answer))


class Subject:
    """`ask` gives an answer's figures. Where the subject keeps streams, `feed` gives a stream
    its nth piece and says if that is durable, and `held` counts the pieces."""

    def __init__(self, runtime):
        self.runtime, self.service = runtime, runtime.service(self.service_class)

    async def held(self, name):
        try:
            return await self._held(name)
        except ApiError as error:
            if error.status != 404:
                raise
            return 0


class Cells(Subject):
    service_class, model = CellService, "rach"

    async def feed(self, name, n):
        received = from_rows([update(100 * n, 100 * n + 100)], [name])
        reply = await self.service.update(received)
        if received.errors:
            raise received.errors[0]
        return reply.durable[0]

    async def _held(self, name):
        return as_sent(await self.service.read(name))["next_slot"] // 100

    async def ask(self, name, n):
        await self.feed(name, 60 + n)
        return as_sent(await self.service.read(name))["forecast"]["collided"]

    async def page(self, cursor, limit):
        cells, cursor = await self.service.page(cursor, limit, q="", flagged=None, status=None)
        return [cell["cell_id"] for cell in as_sent(cells)], cursor


class Devices(Subject):
    service_class, model = DeviceService, "devices"

    async def feed(self, name, n, gap_s=600):
        heard = Heard(name, Uplink(BEGAN_AT + gap_s * n, n))
        return (await self.service.update("uplinks", [heard]))["durable"]

    async def _held(self, name):
        return len(await self.service.uplink_times(name))

    async def ask(self, name, n):
        for number in range(5):
            await self.feed(name, number, gap_s=60 * (n + 1))
        return [(await self.service.read(name))["mean_gap_s"]]

    async def page(self, cursor, limit):
        page = await self.service.page(cursor=cursor, limit=limit)
        return [device["device_id"] for device in page["devices"]], page["cursor"]


class TimingAdvance(Subject):
    service_class, model = TimingAdvanceService, "timing_advance"

    async def feed(self, name, n):
        seen = Observation(cell_id=name, ue_id="u", ta_index=9 + n, rsrp_dbm=-90, time=BEGAN_AT + n)
        return (await self.service.observe(seen))["durable"]

    async def _predict(self, name):
        return await self.service.predict(
            Question(cell_id=name, ue_id="u", rsrp_dbm=-90, time=BEGAN_AT + 60)
        )

    async def _held(self, name):
        return (await self._predict(name))["history_used"]

    async def ask(self, name, n):
        await self.feed(name, n)
        answer = await self._predict(name)
        return [answer["ta_index"], answer["confidence"]]


class Repetitions(Subject):
    service_class, model = RepetitionService, "repetition"

    async def ask(self, _, n):
        answer = await self.service.select(RepetitionRequest(sinr_db=[-2 * n] * (12 + n % 2)))
        return [answer["repetitions"], answer["expected_bler"]]


@pytest.fixture
def replica(subject_class, tmp_path):
    @asynccontextmanager
    async def running(**settings):
        subject = subject_class(Runtime(Settings(state_dir=tmp_path, **settings)))
        async with subject.runtime.running():
            yield subject

    return running


def each_of(*classes):
    return pytest.mark.parametrize("subject_class", classes, ids=lambda it: it.model)


@each_of(Cells, Devices, TimingAdvance, Repetitions)
def test_answers_in_a_crowd_are_those_given_alone(replica):
    async def scenario():
        async with replica() as one:
            assert one.runtime.service(one.service_class) is one.service
            assert list(one.runtime.cards) == [one.model]
            crowd = await asyncio.gather(*(one.ask(f"crowd {n}", n) for n in range(8)))
            for n, answer in enumerate(crowd):
                assert answer == pytest.approx(await one.ask(f"alone {n}", n), abs=2e-3)
            assert crowd[0] != crowd[-1]

    asyncio.run(scenario())


@each_of(Cells, Devices, TimingAdvance)
def test_replicas_share_streams_and_a_retry_changes_nothing(replica):
    names = ["a/b", "a{b}", "ü 1"]

    async def scenario():
        async with replica() as first, replica(max_streams=3) as second:
            for n in range(3):
                for one in (first, second) if n % 2 else (second, first):
                    assert [await one.feed(name, n) for name in names] == [True] * 3
            assert [await first.held(name) for name in (*names, "a")] == [3, 3, 3, 0]
            with pytest.raises(ApiError, match="--max-streams"):
                await second.feed("one too many", 0)
            if hasattr(first, "page"):
                listed, cursor = await first.page("", 2)
                assert (listed, await second.page(cursor, 2)) == (names[:2], (names[2:], None))
            for _ in range(2):
                await second.service.delete(names[0])
            assert [await first.held(name) for name in names] == [0, 3, 3]
            await first.feed(names[0], 0)
            assert await second.held(names[0]) == 1

    asyncio.run(scenario())


@each_of(Cells, Devices, TimingAdvance)
def test_what_is_taken_in_an_outage_joins_what_the_store_returns_with(replica, tmp_path):
    async def scenario():
        async with replica() as before:
            await before.feed("a", 0)
        async with replica(store_timeout_s=0.01) as during:
            with closing(sqlite3.connect(tmp_path / "state.sqlite3")) as lock:
                lock.execute("BEGIN IMMEDIATE")
                assert [await during.feed("a", n) for n in (1, 2)] == [False, False]
                with pytest.raises(ApiError, match="needs the store"):
                    await during.service.delete("a")
        async with replica() as after:
            assert await after.held("a") == 3

    asyncio.run(scenario())


@each_of(Cells, Devices, TimingAdvance)
def test_a_delete_after_a_flush_holds_against_another_replicas_memory(replica, tmp_path):
    async def scenario():
        async with replica() as holder, replica() as deleter:
            await holder.feed("a", 0)
            with closing(sqlite3.connect(tmp_path / "state.sqlite3")) as db, db:
                db.execute("DELETE FROM records")
            await deleter.service.delete("a")
            assert [await one.held("a") for one in (holder, deleter)] == [0, 0]

    asyncio.run(scenario())
