"""Redis as others may have set it up: with few rights, behind a proxy, or as a read-only copy."""

import asyncio
import re

import hiredis
import pytest

from harness.processes import Redis
from service.state.redis_store import RedisStore
from service.state.store import StoreAwayError, StoreSetupError

_ONLY_DECLARED_KEYS = b"""
local real, declared = redis, {}
for _, key in ipairs(KEYS) do declared[key] = true end
local function checked(call)
  return function(command, key, ...)
    if not declared[key] then error('undeclared key ' .. key) end
    return call(command, key, ...)
  end
end
local redis = {call = checked(real.call), pcall = checked(real.pcall)}
"""


async def sharding_proxy(server, refuses_mixed_keys):
    """Sends a command to one of two databases by its first key's hash tag."""

    async def relay(reader, writer):
        shards = [await asyncio.open_connection("127.0.0.1", server.port) for _ in range(2)]

        async def ask(shard, *command):
            (source, sink), parser, reply = shards[shard], hiredis.Reader(), b""
            sink.write(hiredis.pack_command(command))
            while not reply or parser.gets() is False:
                parser.feed(data := await source.read(1 << 20))
                reply += data
            return reply

        async def answer(name, *args):
            if name == b"EVALSHA":
                return b"-NOSCRIPT No matching script\r\n"
            if name not in (b"EVAL", b"GET", b"MGET"):
                return b"-ERR unknown command\r\n"
            keys = args[2 : 2 + int(args[1])] if name == b"EVAL" else args
            places = [sum(re.search(rb"{(.*?)}", key)[1]) % 2 for key in keys]
            if refuses_mixed_keys and len(set(places)) > 1:
                return b"-CROSSSLOT Keys in request don't hash to the same slot\r\n"
            first = _ONLY_DECLARED_KEYS + args[0] if name == b"EVAL" else args[0]
            return await ask(places[0], name, first, *args[1:])

        await ask(1, "SELECT", 1)
        requests = hiredis.Reader()
        try:
            while data := await reader.read(1 << 20):
                requests.feed(data)
                while request := requests.gets():
                    writer.write(await answer(*request))
        finally:
            for each in (writer, *(sink for _, sink in shards)):
                each.close()

    return await asyncio.start_server(relay, "127.0.0.1", 0)


@pytest.fixture
def server(shared_redis):
    shared_redis.client.flushall()
    yield shared_redis
    shared_redis.client.acl_deluser("limited")


def with_rights(server, *rules):
    server.client.execute_command("ACL", "SETUSER", "limited", "on", ">pass", *rules)
    return RedisStore(f"redis://limited:pass@127.0.0.1:{server.port}", 20, 100)


async def use_everything(replica_on, store, clocks):
    await store.probe()
    one, other = replica_on(store, max_streams=40), replica_on(store)
    keys = [str(n) for n in range(40)]
    assert all((await one.engine.update(keys, [1] * 40)).durable)
    await one.engine.delete("0", *(f"unknown {n}" for n in range(60)))
    assert [await other.held(key) for key in keys] == [None] + [(1,)] * 39
    clocks.both = 11
    await other.engine.deadlines.follow_rule()
    await other.engine.deadlines.wake_due()
    assert await other.engine.count() == (39, {"quiet": 39})
    assert await other.logged(subject="7") == [("7", 1), ("7", "quiet")]
    clocks.both = 100_000
    for _ in range(2):
        await other.engine.tidy()
    await other.log.tidy()
    assert await other.engine.count() == (0, {"quiet": 0})
    assert (one.link.up, other.link.up) == (True, True)
    await store.close()


def test_it_works_without_dangerous_commands_or_other_keys(run, server, replica_on, clocks):
    store = with_rights(server, "~slotcast:*", "+@all", "-@dangerous")
    run(use_everything(replica_on, store, clocks))


@pytest.mark.parametrize("refuses_mixed_keys", [True, False])
def test_it_works_behind_a_sharding_proxy(run, server, replica_on, clocks, refuses_mixed_keys):
    async def scenario():
        async with await sharding_proxy(server, refuses_mixed_keys) as proxy:
            url = f"redis://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
            await use_everything(replica_on, RedisStore(url, 20, 100), clocks)

    run(scenario())
    assert server.client.info("keyspace").keys() == {"db0", "db1"}


@pytest.mark.parametrize("taken", ["-@scripting", "-@write", "-zadd", "-mset", "resetkeys"])
def test_missing_rights_stop_the_start(run, server, taken):
    store = with_rights(server, "~*", "+@all", taken)
    with pytest.raises(StoreSetupError, match="cannot be the store"):
        run(store.probe())
    run(store.close())


def test_a_full_redis_is_an_outage_and_a_read_only_one_stops_the_start(run, need, start):
    need("redis-server")
    redis = start(Redis("--maxmemory", 1))
    store = RedisStore(redis.url, 20, 100)
    with pytest.raises(StoreAwayError, match="maxmemory") as refusal:
        run(store.probe())
    assert not isinstance(refusal.value, StoreSetupError)
    redis.client.config_set("maxmemory", 0)
    redis.client.replicaof("127.0.0.1", redis.port)
    with pytest.raises(StoreSetupError, match="read only"):
        run(store.probe())
    run(store.close())


@pytest.mark.parametrize("store_kind", ["redis"])
def test_a_crowd_of_listings_is_no_outage(run, replica):
    one = replica()

    async def scenario():
        await one.add("a", 1)
        pages = [one.engine.page("", 10) for _ in range(150)]
        *_, added = await asyncio.gather(*pages, one.add("a", 2))
        assert added == await one.add("a", 2) == ((1, 2), True)

    run(scenario())
