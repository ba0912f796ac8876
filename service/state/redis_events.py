"""The event log on Redis.

On a cluster, a commit can reach only the keys of its own hash tag. So it puts its events in that
tag's outbox, and whichever replica looks next moves them to the log. The log is a sorted set of
events scored by id, so one that is moved twice is in it once.
"""

import asyncio
import heapq

from service.state import clock
from service.state.redis_client import COMMAND, TAGS, ForEach, RedisClient
from service.state.store import SWEEP_KEYS, EventQuery, StoredEvent

_LOG = b"slotcast:events:{log}"
_INDEX = _LOG + b".index"  # "t<type>\n<id>" and "s<subject>\n<id>", in order of their text
_MOVED_FROM_A_TAG = 128

_SHARED = """
    local function index_as(command, event, id)
      local type, subject = string.match(event, '^([^\\n]*)\\n([^\\n]*)')
      for _, label in ipairs({'t' .. type, 's' .. subject}) do
        local entry = label .. string.format('\\n%016.0f', id)
        if command == 'ZADD' then redis.call(command, index, 0, entry)
        else redis.call(command, index, entry) end
      end
    end
    local function drop(found)
      for i = 1, #found, 2 do
        redis.call('ZREM', log, found[i])
        index_as('ZREM', found[i], found[i + 1])
      end
    end
"""
_APPEND = ForEach(
    "log, index, now, most, ...",
    _SHARED
    + """
    local id = math.max(now - 1, tonumber(redis.call('ZRANGE', log, -1, -1, 'WITHSCORES')[2] or 0))
    for _, event in ipairs({...}) do
      if redis.call('ZADD', log, 'NX', string.format('%.0f', id + 1), event) == 1 then
        id = id + 1
        index_as('ZADD', event, id)
      end
    end
    local excess = redis.call('ZCARD', log) - most
    if excess > 0 then drop(redis.call('ZRANGE', log, 0, excess - 1, 'WITHSCORES')) end""",
    keys=2,
)
_FORGET = ForEach(
    "log, index, last, limit",
    _SHARED + "drop(redis.call('ZRANGEBYSCORE', log, 0, last, 'WITHSCORES', 'LIMIT', 0, limit))",
    keys=2,
)
_FIND = ForEach(
    "log, index, command, from, to, limit",
    """
    local found = {}
    for _, entry in ipairs(redis.call(command, index, from, to, 'LIMIT', 0, limit)) do
      local id = string.sub(entry, -16)
      local event = redis.call('ZRANGEBYSCORE', log, id, id)[1]
      if event then found[#found + 1] = event; found[#found + 1] = id end
    end
    return found""",
    keys=2,
)


def outbox_key(tag: int) -> bytes:
    return b"slotcast:events:{%d}" % tag


def pack_event(event: StoredEvent) -> bytes:
    return f"{event.type}\n{event.subject}\n{event.time!r}\n".encode() + event.data


def _unpack(packed: bytes) -> StoredEvent:
    type_name, subject, time, data = packed.split(b"\n", 3)
    return StoredEvent(type_name.decode(), subject.decode(), float(time), data)


class RedisEvents:
    def __init__(self, client: RedisClient, max_events: int) -> None:
        self._client, self._max_events = client, max_events
        self._moving = asyncio.Lock()

    async def last_id(self) -> int:
        async with self._moving:
            more = True
            while more:
                more = await self._move_some()
        [last] = await self._client.each(COMMAND, [(_LOG, "ZRANGE", -1, -1, "WITHSCORES")])
        return int(float(last[1])) if last else 0

    async def _move_some(self) -> bool:
        """True if there may be more."""
        keys = list(map(outbox_key, range(TAGS)))
        outboxes = await self._client.each(
            COMMAND, [(key, "LRANGE", 0, _MOVED_FROM_A_TAG - 1) for key in keys]
        )
        if events := list(heapq.merge(*outboxes, key=lambda packed: _unpack(packed).time)):
            now_us, most = round(clock.now() * 1e6), self._max_events
            await self._client.each(_APPEND, [(_LOG, _INDEX, now_us, most, *events[-most:])])
            moved = zip(keys, outboxes, strict=True)
            await self._client.each(
                COMMAND, [(key, "LREM", 1, event) for key, outbox in moved for event in outbox]
            )
        return _MOVED_FROM_A_TAG in map(len, outboxes)

    async def find(self, query: EventQuery) -> list[tuple[int, StoredEvent]]:
        order, way = ("ZREVRANGE", -1) if query.newest_first else ("ZRANGE", 1)
        if query.subject or query.type:
            label = f"s{query.subject}" if query.subject else f"t{query.type}"
            span = [f"({label}\n{query.after:016}", f"[{label}\n{query.until:016}"][::way]
            item = _LOG, _INDEX, f"{order}BYLEX", *span, query.limit
            [found] = await self._client.each(_FIND, [item])
        else:
            span = [f"({query.after}", f"{query.until}"][::way]
            item = _LOG, f"{order}BYSCORE", *span, "WITHSCORES", "LIMIT", 0, query.limit
            [found] = await self._client.each(COMMAND, [item])
        return [
            (int(float(score)), _unpack(packed))
            for packed, score in zip(found[::2], found[1::2], strict=True)
        ]

    async def forget(self, until: int) -> None:
        await self._client.each(_FORGET, [(_LOG, _INDEX, until, SWEEP_KEYS)])
