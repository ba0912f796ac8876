"""Records on Redis.

Each hash tag of a space has sorted sets beside its records: the ids that hold a state, those
that bear each mark, the deadlines and the times of deletes.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from zlib import crc32

from service.state import clock
from service.state.batches import take
from service.state.envelope import HEADER_BYTES, NO_TOKEN, TOKEN_BYTES
from service.state.redis_client import (
    COMMAND,
    TAGS,
    Argument,
    ForEach,
    RedisClient,
    Script,
    bounded,
    together,
)
from service.state.redis_events import RedisEvents, outbox_key, pack_event
from service.state.store import CLAIM_S, SWEEP_KEYS, Counts, Space, Writes

# KEYS: the n records, then a key for each follow-up.
# ARGV: n, their tokens in one string, the n new records, then each follow-up's row and command.
# Only the tokens are read: Lua hashes every byte of a string, which is half of Redis's time.
_COMMIT = Script(f"""
local n, tokens, sub, try = tonumber(ARGV[1]), ARGV[2], string.sub, redis.pcall
local KEYS, ARGV, conflicts, failed, writes, count = KEYS, ARGV, {{}}, {{}}, {{}}, 0
for i = 1, n do
  local token = try('GETRANGE', KEYS[i], '0', '{TOKEN_BYTES - 1}')
  local wanted = sub(tokens, (i - 1) * {TOKEN_BYTES} + 1, i * {TOKEN_BYTES})
  if token ~= wanted and type(token) ~= 'string' then token = 'wrong type' end
  if token ~= wanted and token .. string.rep('\\0', {TOKEN_BYTES} - #token) ~= wanted then
    local record = redis.call('MGET', KEYS[i])[1] or token
    conflicts[#conflicts + 1], failed[i - 1] = {{i - 1, record}}, true
  elseif ARGV[2 + i] ~= '' then
    writes[count + 1], writes[count + 2], count = KEYS[i], ARGV[2 + i], count + 2
  end
end
if count > 0 then redis.call('MSET', unpack(writes)) end
for j = 1, #KEYS - n do
  local row, command, first, second = unpack(ARGV, n + 4 * j - 1, n + 4 * j + 2)
  if failed[tonumber(row)] then
  elseif second == '' then redis.call(command, KEYS[n + j], first)
  else redis.call(command, KEYS[n + j], first, second) end
end
return conflicts
""")
# MSET leaves a key with no time to live, so it gets one here from its record's expiry.
_EXPIRE = ForEach(
    "key, now",
    f"""
    if redis.call('PTTL', key) == -1 then
      local expiry = redis.pcall('GETRANGE', key, {HEADER_BYTES - 8}, {HEADER_BYTES - 1})
      local left_s = type(expiry) == 'string' and #expiry == 8 and struct.unpack('<d', expiry) - now
      if not (left_s and math.abs(left_s) < 1e12) then left_s = 0 end
      redis.call('PEXPIRE', key, string.format('%.0f', left_s * 1000))
    end
    return redis.call('EXISTS', key)""",
)
_CLAIM = ForEach(
    "due, now, again, limit",
    """
    local ids = redis.call('ZRANGEBYSCORE', due, '-inf', now, 'LIMIT', 0, limit)
    for _, id in ipairs(ids) do redis.call('ZADD', due, again, id) end
    return ids""",
)
_DROP_TOMBSTONE = ForEach(
    "key, deleted, id",
    f"""
    if redis.pcall('STRLEN', key) == {HEADER_BYTES} then redis.call('DEL', key) end
    return redis.call('ZREM', deleted, id)""",
    keys=2,
)


@cache
def _set_keys(space: str, name: str = "") -> list[bytes]:
    """For each tag. The set with no name has the ids that hold a state."""
    suffix = f".{name}" if name else ""
    return [f"slotcast:{space}:{{{tag}}}{suffix}".encode() for tag in range(TAGS)]


@cache
def _prefixes(space: str) -> list[bytes]:
    return [index + b":" for index in _set_keys(space)]


def _tag(key: str) -> int:
    return crc32(key.encode()) % TAGS


def record_keys(space: str, keys: Iterable[str]) -> list[bytes]:
    prefixes = _prefixes(space)
    return [prefixes[crc32(key) % TAGS] + key for key in map(str.encode, keys)]


_FollowUp = tuple[int, bytes, str, Argument, Argument]  # row, key, command and its arguments


def _follow_ups(space: Space, writes: Writes, keys: list[bytes]) -> Iterator[_FollowUp]:
    """What the rows do besides replacing their records."""

    def place(row: int, name: str, score: float) -> _FollowUp:
        """In the named set, or with a score of inf out of it."""
        member = writes.keys[row]
        key = _set_keys(space.name, name)[_tag(member)]
        if score == math.inf:
            return row, key, "ZREM", member, ""
        return row, key, "ZADD", score, member

    for row, live in writes.live.items():
        yield place(row, "", 0 if live else math.inf)
        if writes.records[row]:
            if not live:
                yield place(row, "deleted", clock.now())
            yield row, keys[row], "PEXPIRE", math.ceil(space.ttl_s * 1000), ""
    for row, due_at in writes.due_at.items():
        yield place(row, "due", due_at)
    for row, borne in writes.marks.items():
        for mark in space.marks:
            yield place(row, mark, 0 if mark == borne else math.inf)
    for row, event in writes.events:
        yield row, outbox_key(_tag(writes.keys[row])), "RPUSH", pack_event(event), ""


class RedisStore:
    repairs = 0

    def __init__(self, url: str, timeout_s: float, max_events: int) -> None:
        self._client, self._timeout_s = RedisClient(url, timeout_s), timeout_s
        self.location = self._client.location
        self.events = RedisEvents(self._client, max_events)
        self._swept_to: dict[str, list[bytes]] = {}

    async def commit(self, space: Space, writes: Writes) -> dict[int, bytes]:
        keys = record_keys(space.name, writes.keys)
        follow_ups = list(_follow_ups(space, writes, keys))
        if not self._client.sharded:
            sent = self._send(keys, writes.tokens, writes.records, follow_ups)
            return dict(await bounded(sent, self._timeout_s))

        async def send_group(rows: Sequence[int]) -> list[tuple[int, bytes]]:
            places = {row: place for place, row in enumerate(rows)}
            own = [(places[it[0]], *it[1:]) for it in follow_ups if it[0] in places]
            sent, tokens, records = (
                take(column, list(rows)) for column in (keys, writes.tokens, writes.records)
            )
            return [(rows[at], it) for at, it in await self._send(sent, tokens, records, own)]

        groups = map(send_group, self._client.groups(keys))
        return dict(chain(*await bounded(together(groups), self._timeout_s)))

    async def _send(
        self, keys: list[bytes], tokens: list[bytes], records: list[bytes], then: list[_FollowUp]
    ) -> list[tuple[int, bytes]]:
        args: list[Argument] = [len(keys), b"".join(tokens), *records]
        args += [part for row, _, *command in then for part in (row, *command)]
        declared = keys + [follow_up[1] for follow_up in then]
        conflicts: list[tuple[int, bytes]] = await self._client.run(_COMMIT, declared, args)
        return conflicts

    async def _ids(self, sets: list[bytes], after: list[bytes], limit: int) -> list[list[bytes]]:
        items = [
            (key, "ZRANGEBYLEX", b"(" + last, "+", "LIMIT", 0, limit)
            for key, last in zip(sets, after, strict=True)
        ]
        return await self._client.each(COMMAND, items)

    async def page(
        self, space: Space, after: str, limit: int, mark: str = ""
    ) -> list[tuple[str, bytes]]:
        # Each tag holds about its share of a page. If one may hold more, ask them all for more.
        for quota in (2 * limit // TAGS + 8, limit):
            by_tag = await self._ids(_set_keys(space.name, mark), [after.encode()] * TAGS, quota)
            ids = sorted(chain(*by_tag))[:limit]
            if all(
                len(got) < quota or (len(ids) == limit and got[-1] >= ids[-1]) for got in by_tag
            ):
                break
        keys = [key.decode() for key in ids]
        records = await self._client.values(record_keys(space.name, keys))
        return [(key, record or b"") for key, record in zip(keys, records, strict=True)]

    async def _sizes(self, space: Space, *names: str) -> list[list[int]]:
        """Of each named set, tag by tag."""
        items = [(key, "ZCARD") for name in names for key in _set_keys(space.name, name)]
        sizes = await self._client.each(COMMAND, items)
        return [sizes[start : start + TAGS] for start in range(0, len(sizes), TAGS)]

    async def count(self, space: Space) -> Counts:
        streams, *marked = map(sum, await self._sizes(space, "", *space.marks))
        return Counts(streams, dict(zip(space.marks, marked, strict=True)))

    async def claim_due(self, space: Space, now: float, limit: int) -> list[str]:
        share = math.ceil(limit / TAGS)
        items = [(key, now, now + CLAIM_S, share) for key in _set_keys(space.name, "due")]
        return [key.decode() for key in chain(*await self._client.each(_CLAIM, items))]

    async def expire(self, space: Space, now: float) -> None:
        share, after = SWEEP_KEYS // TAGS, self._swept_to.get(space.name, [b""] * TAGS)
        by_tag = await self._ids(_set_keys(space.name), after, share)
        self._swept_to[space.name] = [ids[-1] if len(ids) == share else b"" for ids in by_tag]
        ids = [key.decode() for key in chain(*by_tag)]
        kept = await self._client.each(_EXPIRE, [(it, now) for it in record_keys(space.name, ids)])
        if gone := [key for key, exists in zip(ids, kept, strict=True) if not exists]:
            rows = range(len(gone))
            writes = Writes(gone, [NO_TOKEN] * len(gone), [b""] * len(gone))
            writes.live, writes.marks = dict.fromkeys(rows, False), dict.fromkeys(rows, "")
            writes.due_at = dict.fromkeys(rows, math.inf)
            await self.commit(space, writes)
        expired = "ZREMRANGEBYSCORE", "-inf", now - space.ttl_s
        await self._client.each(
            COMMAND, [(key, *expired) for key in _set_keys(space.name, "deleted")]
        )

    async def deleted_at(self, space: Space, keys: list[str]) -> list[float]:
        sets = _set_keys(space.name, "deleted")
        items = [(sets[_tag(key)], "ZSCORE", key) for key in keys]
        return [float(score or 0) for score in await self._client.each(COMMAND, items)]

    async def limit_tombstones(self, space: Space, most: int) -> None:
        [sizes] = await self._sizes(space, "deleted")
        if sum(sizes) <= most:
            return
        sets, share = _set_keys(space.name, "deleted"), math.ceil(most / TAGS)
        over = [tag for tag in range(TAGS) if sizes[tag] > share]
        items = [(sets[t], "ZRANGE", 0, min(sizes[t] - share, SWEEP_KEYS) - 1) for t in over]
        oldest = zip(over, await self._client.each(COMMAND, items), strict=True)
        prefixes = _prefixes(space.name)
        await self._client.each(
            _DROP_TOMBSTONE, [(prefixes[t] + key, sets[t], key) for t, ids in oldest for key in ids]
        )

    async def probe(self) -> None:
        await self._client.probe()

    async def close(self) -> None:
        await self._client.close()
