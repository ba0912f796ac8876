"""A small value that all replicas share through the store."""

import os

import msgspec

from service.state import clock, envelope
from service.state.link import StoreLink
from service.state.store import Space, Writes

_SPACE = Space("shared", ttl_s=10 * 365 * 86400)


class SharedValue[Value]:
    """Both methods may raise StoreAwayError."""

    def __init__(self, link: StoreLink, name: str, value_type: type[Value]) -> None:
        self._link, self._name, self._type = link, name, value_type
        self._token = envelope.NO_TOKEN

    async def get(self) -> Value | None:
        """None if there is none, or it is damaged."""
        record = await self._commit(envelope.NO_TOKEN, b"") or b""
        self._token = envelope.token_of(record)
        try:
            return msgspec.msgpack.decode(envelope.unseal(record)[2], type=self._type)
        except ValueError:
            return None

    async def replace(self, value: Value) -> bool:
        """False, with nothing written, if the value has changed since this object last saw it."""
        token = os.urandom(envelope.TOKEN_BYTES)
        record = envelope.seal(token, 1, clock.now() + _SPACE.ttl_s, value)
        if await self._commit(self._token, record) not in (None, record):
            return False
        self._token = token
        return True

    async def _commit(self, token: bytes, record: bytes) -> bytes | None:
        writes = Writes([self._name], [token], [record])
        return (await self._link.query(self._link.store.commit, _SPACE, writes)).get(0)
