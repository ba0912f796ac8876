"""Redis, alone or as a cluster.

Keys are spread over a fixed set of hash tags, so a round needs one script call per tag on a
cluster and one in all elsewhere. Each tag has a sorted set of its live keys, for paging.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any, TypeVar
from urllib.parse import urlsplit
from zlib import crc32

import hiredis
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.connection import AbstractConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import (
    AuthenticationError,
    NoScriptError,
    RedisClusterException,
    RedisError,
)

from service.state.envelope import HEADER_BYTES, TOKEN_BYTES
from service.state.store import SWEEP_KEYS, StoreAwayError, StoreSetupError, Write

T = TypeVar("T")

TAGS = 16
_PROBE_TIMEOUT_S = 3
_TIMEOUT_TICKS = 4

# The index shares its keys' hash tag, so a cluster keeps them on one node.
_COMMIT = f"""
local conflicts = {{}}
for i, key in ipairs(KEYS) do
  local expected, record = ARGV[1 + i], ARGV[1 + #KEYS + i]
  local head = redis.pcall('GETRANGE', key, 0, {HEADER_BYTES})
  local is_string = type(head) == 'string'
  if not is_string then head = 'wrong type' end
  if string.sub(head, 1, {TOKEN_BYTES}) ~= expected then
    conflicts[#conflicts + 1] = {{i - 1, is_string and (redis.call('GET', key) or '') or head}}
  elseif record ~= '' then
    redis.call('SET', key, record, 'PX', ARGV[1])
    local live = #record > {HEADER_BYTES}
    if live ~= (#head > {HEADER_BYTES}) then
      local index, id = string.match(key, '^(.-}}):(.*)$')
      if live then redis.call('ZADD', index, 0, id) else redis.call('ZREM', index, id) end
    end
  end
end
return conflicts
"""
# These two take indexes, and for each the id to go on from; then a limit.
_IDS = """
local ids = {}
for i, index in ipairs(KEYS) do
  ids[i] = redis.call('ZRANGEBYLEX', index, '(' .. ARGV[i], '+', 'LIMIT', 0, ARGV[#ARGV])
end
return ids
"""
_SWEEP = """
local results, limit = {}, tonumber(ARGV[#ARGV])
for i, index in ipairs(KEYS) do
  local ids = redis.call('ZRANGEBYLEX', index, '(' .. ARGV[i], '+', 'LIMIT', 0, limit)
  for _, id in ipairs(ids) do
    if redis.call('EXISTS', index .. ':' .. id) == 0 then redis.call('ZREM', index, id) end
  end
  results[i] = {#ids == limit and ids[#ids] or '', redis.call('ZCARD', index)}
end
return results
"""
_PROBE = "return redis.call('SET', KEYS[1], '', 'PX', 1000)"


def index_key(space: str, tag: int) -> str:
    return f"slotcast:{space}:{{{tag}}}"


def record_keys(space: str, keys: Iterable[str]) -> list[bytes]:
    prefixes = _prefixes(space)
    return [prefixes[crc32(key) % TAGS] + key for key in map(str.encode, keys)]


@cache
def _prefixes(space: str) -> list[bytes]:
    return [f"{index_key(space, tag)}:".encode() for tag in range(TAGS)]


class _PacksAtOnce(AbstractConnection):
    """redis-py looks at each argument three times in Python, and a commit has hundreds."""

    def pack_command(self, *args: Any) -> list[bytes]:
        return [hiredis.pack_command(args)] if args[0] == "EVALSHA" else super().pack_command(*args)


class RedisStore:
    def __init__(self, url: str, timeout_s: float) -> None:
        self._url, self._timeout_s = url, timeout_s
        try:
            if url.count("@") != urlsplit(url).netloc.count("@"):
                raise ValueError("the password was cut short at a / or #")
            self._node = Redis.from_url(url, **self._options(socket_timeout=None))
            pool = self._node.connection_pool
            pool.connection_class = type("Connection", (_PacksAtOnce, pool.connection_class), {})
            # Checks the URL's options, without connecting.
            pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError):  # its message may quote part of the password
            raise StoreSetupError(
                "--redis-url should look like redis://:password@host:6379/0 (or rediss://, "
                "unix://), with special characters in the password percent-encoded"
            ) from None
        address = pool.connection_kwargs
        self.location = (
            address.get("path") or f"redis {address.get('host')}:{address.get('port', 6379)}"
        )
        self._client: Redis | RedisCluster = self._node
        self._identified = False
        self._shas = {s: self._node.register_script(s).sha for s in (_COMMIT, _IDS, _SWEEP, _PROBE)}
        self._swept_to: dict[str, list[bytes]] = {}

    @staticmethod
    def _options(socket_timeout: float | None) -> dict[str, Any]:
        # A repeated commit is harmless: its token no longer matches.
        return {
            "protocol": 2,
            "retry": Retry(NoBackoff(), 1),
            "socket_timeout": socket_timeout,
            "socket_connect_timeout": 1,
        }

    async def commit(self, space: str, writes: Sequence[Write], ttl_s: float) -> dict[int, bytes]:
        return await self._bounded(self._commit(space, writes, ttl_s), self._timeout_s)

    async def _commit(self, space: str, writes: Sequence[Write], ttl_s: float) -> dict[int, bytes]:
        ids, tokens, records = zip(*writes, strict=True)
        ttl_ms = max(1, round(ttl_s * 1000))

        def send(keys: Sequence[bytes], *values: Sequence[bytes]) -> Awaitable[Any]:
            return self._script(_COMMIT, keys, ttl_ms, *chain(*values))

        replies = await self._by_node(send, record_keys(space, ids), tokens, records)
        return {group[i]: record for group, conflicts in replies for i, record in conflicts}

    async def _by_node(
        self, send: Callable[..., Awaitable[T]], keys: Sequence[bytes], *values: Sequence[bytes]
    ) -> list[tuple[Sequence[int], T]]:
        """Send keys and their values, on a cluster tag by tag. A reply comes with its positions."""
        if self._client is self._node:
            return [(range(len(keys)), await send(keys, *values))]
        by_tag = defaultdict(list)
        for position, key in enumerate(keys):
            by_tag[key.partition(b"}")[0]].append(position)
        replies = await _all(
            send(*([column[i] for i in group] for column in (keys, *values)))
            for group in by_tag.values()
        )
        return list(zip(by_tag.values(), replies, strict=True))

    async def page(self, space: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        # Each tag holds about its share of a page. If one may hold more, ask them all for more.
        for quota in (2 * limit // TAGS + 8, limit):
            by_tag = await self._by_index(_IDS, space, [after.encode()] * TAGS, quota)
            ids = sorted(chain(*by_tag))[:limit]
            if all(
                len(got) < quota or (len(ids) == limit and got[-1] >= ids[-1]) for got in by_tag
            ):
                break
        keys = [key.decode() for key in ids]
        if not keys:
            return []
        records = await self._each(self._client.mget, record_keys(space, keys))
        return [(key, record or b"") for key, record in zip(keys, records, strict=True)]

    async def sweep(self, space: str) -> int:
        after = self._swept_to.get(space, [b""] * TAGS)
        replies = await self._by_index(_SWEEP, space, after, SWEEP_KEYS // TAGS)
        self._swept_to[space] = [last for last, _ in replies]
        return sum(count for _, count in replies)

    async def _by_index(self, script: str, space: str, after: list[bytes], limit: int) -> list[Any]:
        indexes = [index_key(space, tag).encode() for tag in range(TAGS)]
        return await self._each(
            lambda keys, ids: self._script(script, keys, *ids, limit), indexes, after
        )

    async def _each(self, send: Callable[..., Awaitable[Any]], *columns: list[bytes]) -> list[Any]:
        """As `_by_node`, where a reply has an item for each key: the items, in the keys' order."""
        replies = await self._bounded(self._by_node(send, *columns), _PROBE_TIMEOUT_S)
        items = {i: item for reply in replies for i, item in zip(*reply, strict=True)}
        return [items[position] for position in range(len(items))]

    async def probe(self) -> None:
        await self._bounded(self._probe(), _PROBE_TIMEOUT_S)

    async def _probe(self) -> None:
        await self._node.connection_pool.disconnect()  # after a failover the name may have moved
        if not self._identified:
            try:
                clustered = (await self._node.info("cluster")).get("cluster_enabled")
            except AuthenticationError as error:
                raise StoreSetupError(f"{self.location} refused the user or password") from error
            if clustered:
                # Its own timeouts make the client look for a failed master's successor.
                options = self._options(socket_timeout=max(self._timeout_s, 0.5))
                self._client = RedisCluster.from_url(self._url, **options)
            self._identified = True
        await _all(self._script(_PROBE, [index_key("probe", tag)]) for tag in range(TAGS))

    async def close(self) -> None:
        await self._client.aclose()
        await self._node.aclose()

    async def _script(
        self, script: str, keys: Sequence[bytes | str], *args: bytes | str | int
    ) -> Any:
        try:
            return await self._client.evalsha(self._shas[script], len(keys), *keys, *args)
        except NoScriptError:  # scripts vanish on a restart; EVAL loads this one where it is needed
            return await self._client.eval(script, len(keys), *keys, *args)

    @staticmethod
    async def _bounded(call: Awaitable[T], timeout_s: float) -> T:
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
        except (RedisError, RedisClusterException, OSError) as error:
            raise StoreAwayError(str(error) or f"no answer within {timeout_s} s") from error
        finally:
            timer.cancel()


async def _all(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Run calls together, and let every one end before a failure is raised."""
    results = []
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
