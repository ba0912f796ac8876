"""Runs Lua scripts on Redis: alone, as a cluster, or behind a sharding proxy.

Keys carry one of a fixed set of hash tags, and a script declares every key that it touches. It
is sent once where all the tags are on one server, and otherwise once for each tag.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from hashlib import sha1
from itertools import chain
from typing import Any
from urllib.parse import urlsplit

import hiredis
from redis import exceptions
from redis.asyncio import ConnectionPool, RedisCluster
from redis.asyncio.connection import AbstractConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from service.state.store import StoreAwayError, StoreSetupError

Argument = bytes | str | int | float

TAGS = 16
QUERY_TIMEOUT_S = 3
_TIMEOUT_TICKS = 4
_CLUSTER_CONNECTIONS = 1024  # to a node; the engines and the link keep well below it


class Script:
    def __init__(self, text: str) -> None:
        self.text, self.sha = text, sha1(text.encode()).hexdigest()


class ForEach(Script):
    """A Lua function to call for each of many items: with its keys, and then its arguments."""

    def __init__(self, parameters: str, body: str, keys: int = 1) -> None:
        self.keys = keys
        super().__init__(f"""
            local function one({parameters}) {body} end
            local items, results = #KEYS / {keys}, {{}}
            local each = #ARGV / items
            for i = 0, items - 1 do
              local given = {{unpack(KEYS, i * {keys} + 1, (i + 1) * {keys})}}
              for j = 1, each do given[{keys} + j] = ARGV[i * each + j] end
              results[i + 1] = one(unpack(given)) or false
            end
            return results""")


COMMAND = ForEach("key, command, ...", "return redis.call(command, key, ...)")
# Every command that the store's scripts use, so that a missing permission shows at the start.
_PROBE = ForEach(
    "key, other, value",
    """
    redis.call('SET', key, value, 'PX', 10000)  -- first, as a full Redis checks only that write
    for command in string.gmatch([[
        DEL,ZADD 0 a,ZCARD,ZSCORE a,ZRANGE 0 0,ZRANGEBYLEX - +,ZREVRANGEBYLEX + -,
        ZRANGEBYSCORE 0 0,ZREVRANGEBYSCORE 0 0,ZREMRANGEBYSCORE 1 1,ZREM a,RPUSH a,LRANGE 0 0,
        LREM 1 a,MSET a,MGET,EXISTS,STRLEN,GETRANGE 0 0,PTTL,PEXPIRE 1,DEL]], '[^,]+') do
      local words = {}
      for word in string.gmatch(command, '%S+') do words[#words + 1] = word end
      redis.call(words[1], other, unpack(words, 2))
    end""",
    keys=2,
)


def _options(socket_timeout: float | None) -> dict[str, Any]:
    return {"protocol": 2, "socket_timeout": socket_timeout, "socket_connect_timeout": 1}


class RedisClient:
    def __init__(self, url: str, timeout_s: float) -> None:
        self._url, self._timeout_s = url, timeout_s
        try:
            if url.count("@") != urlsplit(url).netloc.count("@"):
                raise ValueError("the password was cut short at a / or #")
            pool = ConnectionPool.from_url(url, **_options(None))
            self._new_connection = partial(pool.connection_class, **pool.connection_kwargs)
            self._idle: list[AbstractConnection] = [self._new_connection()]  # checks the options
        except ValueError, TypeError:  # its message may quote part of the password
            raise StoreSetupError(
                "--redis-url should look like redis://:password@host:6379/0 (or rediss://, "
                "unix://), with special characters in the password percent-encoded"
            ) from None
        address = pool.connection_kwargs
        self.location: str = (
            address.get("path") or f"redis {address.get('host')}:{address.get('port', 6379)}"
        )
        self.sharded = False
        self._cluster: RedisCluster | None = None
        self._identified = False
        self._probe_name = os.urandom(8).hex()

    async def run(self, script: Script, keys: Sequence[bytes], args: Iterable[Argument]) -> Any:
        command = (len(keys), *keys, *args)
        try:
            return await self._send(("EVALSHA", script.sha, *command))
        except exceptions.NoScriptError:  # scripts vanish on a restart; EVAL loads this one
            return await self._send(("EVAL", script.text, *command))

    async def each(self, script: ForEach, items: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Each item's result. Raises StoreAwayError."""
        return await bounded(self._each(script, items), QUERY_TIMEOUT_S) if items else []

    def _each(self, script: ForEach, items: Sequence[tuple[Any, ...]]) -> Awaitable[list[Any]]:
        def run(rows: Sequence[int]) -> Awaitable[Any]:
            keys = [key for row in rows for key in items[row][: script.keys]]
            return self.run(script, keys, [it for row in rows for it in items[row][script.keys :]])

        return self._by_group([item[0] for item in items], run)

    async def values(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """As `each`, but with no script: Lua would hash and copy every value."""

        def get(rows: Sequence[int]) -> Awaitable[Any]:
            return self._send(("MGET", *[keys[row] for row in rows]))

        return await bounded(self._by_group(keys, get), QUERY_TIMEOUT_S) if keys else []

    async def _by_group(
        self, keys: Sequence[bytes], ask: Callable[[Sequence[int]], Awaitable[Any]]
    ) -> list[Any]:
        """A reply for each key, in order."""
        groups = self.groups(keys)
        replies = await together(map(ask, groups))
        results = dict(zip(chain(*groups), chain(*replies), strict=True))
        return [results[row] for row in range(len(keys))]

    def groups(self, keys: Sequence[bytes]) -> list[Sequence[int]]:
        """The positions of the keys that can share a script."""
        if not self.sharded:
            return [range(len(keys))]
        by_tag = defaultdict(list)
        for position, key in enumerate(keys):
            by_tag[key.partition(b"}")[0]].append(position)
        return list(by_tag.values())

    async def _send(self, command: tuple[Any, ...], tries: int = 2) -> Any:
        """On a connection of our own, since redis-py's pool costs more than the round trip."""
        if self._cluster:
            return await self._cluster.execute_command(*command)
        connection = self._idle.pop() if self._idle else self._new_connection()
        try:  # any failure but an error reply closes the connection, and its next use opens it
            await connection.send_packed_command(hiredis.pack_command(command), check_health=False)
            return await connection.read_response()
        except exceptions.ConnectionError:
            if tries == 1:
                raise
        finally:
            self._idle.append(connection)
        # The server may have closed an idle connection. Every script is safe to send twice.
        return await self._send(command, tries - 1)

    async def probe(self) -> None:
        await bounded(self._probe(), QUERY_TIMEOUT_S)

    async def _probe(self) -> None:
        await self._disconnect()  # after a failover the name may have moved
        try:
            if not (self._identified or self._cluster):
                await self._identify()
            if not await self._keeps_writes():
                raise StoreSetupError(f"{self.location} does not give back what is written to it")
        except exceptions.AuthenticationError as error:
            raise StoreSetupError(f"{self.location} refused the user or password") from error
        except exceptions.ResponseError as error:
            if _passes(error):
                raise
            raise StoreSetupError(
                f"{self.location} cannot be the store, which needs scripts and writes to keys "
                f"that start with slotcast: ({error})"
            ) from error
        self._identified = True

    async def _identify(self) -> None:
        """Found by trial, because INFO may be forbidden and a proxy does not tell."""
        self.sharded = False
        try:
            self.sharded = not await self._keeps_writes()
        except exceptions.ResponseError:
            self.sharded = True
        if self.sharded:
            try:
                await self._send(("CLUSTER", "SLOTS"))
            except exceptions.ResponseError, exceptions.ConnectionError:
                return
            # Its own timeouts make the client look for a failed master's successor.
            self._cluster = RedisCluster.from_url(
                self._url,
                retry=Retry(NoBackoff(), 1),
                max_connections=_CLUSTER_CONNECTIONS,
                **_options(max(self._timeout_s, 0.5)),
            )

    async def _keeps_writes(self) -> bool:
        """Whether each tag, asked alone, has what was written to it."""
        value = os.urandom(8)
        keys = [f"slotcast:probe:{{{tag}}}:{self._probe_name}".encode() for tag in range(TAGS)]
        await self._each(_PROBE, [(key, key + b".other", value) for key in keys])
        if self.sharded:
            found = await self._each(COMMAND, [(key, "GET") for key in keys])
        else:
            found = [await self._send(("GET", key)) for key in keys]
        return found == [value] * TAGS

    async def _disconnect(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            await connection.disconnect(nowait=True)

    async def close(self) -> None:
        if self._cluster:
            await self._cluster.aclose()
        await self._disconnect()


def _passes(error: Exception) -> bool:
    """Whether an error reply tells of a state that passes, and not of how Redis is set up."""
    lasting = ("permission", "can't run", "acl ", "unknown", "unsupported", "read only", "declared")
    return not any(words in str(error).lower() for words in lasting)


async def bounded[T](call: Awaitable[T], timeout_s: float) -> T:
    """Time out in several ticks, so that one stall of our own loop is not blamed on Redis."""
    loop = asyncio.get_running_loop()

    timer: asyncio.TimerHandle

    def tick(left: int) -> None:
        nonlocal timer
        if left:
            timer = loop.call_later(timeout_s / _TIMEOUT_TICKS, tick, left - 1)
        else:
            deadline.reschedule(loop.time())

    tick(_TIMEOUT_TICKS)
    try:
        async with asyncio.timeout(None) as deadline:
            return await call
    except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
        raise StoreAwayError(str(error) or f"no answer within {timeout_s} s") from error
    finally:
        timer.cancel()


async def together[T](calls: Iterable[Awaitable[T]]) -> list[T]:
    """Run calls at once, and let every one end before a failure is raised."""
    first, *others = calls
    if not others:
        return [await first]
    results = []
    for result in await asyncio.gather(first, *others, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
