"""A stored record: token, checksum, format version and expiry, then the state as MessagePack.

Every release keeps the first 26 bytes as they are, so that an old replica can tell a newer
record, which it must leave alone, from a damaged one. A record with no payload is a tombstone.
"""

import struct
from collections.abc import Iterable

import msgspec
from xxhash import xxh3_64_digest

TOKEN_BYTES = 16
NO_TOKEN = bytes(TOKEN_BYTES)  # that of a key with no record
_CHECKED_FROM = TOKEN_BYTES + 8
_FIELDS = struct.Struct("<Hd")  # format version, expiry in Unix seconds
HEADER_BYTES = _CHECKED_FROM + _FIELDS.size
_encode_into = msgspec.msgpack.Encoder().encode_into


def seal_all(
    token: bytes, format_version: int, expires_at: float, states: Iterable[object]
) -> list[bytes]:
    checked, records = bytearray(_FIELDS.pack(format_version, expires_at)), []
    for state in states:
        _encode_into(state, checked, _FIELDS.size)
        records.append(token + xxh3_64_digest(checked) + checked)
    return records


def seal(token: bytes, format_version: int, expires_at: float, state: object) -> bytes:
    return seal_all(token, format_version, expires_at, [state])[0]


def tombstone(token: bytes, expires_at: float) -> bytes:
    """In format 1 for good, so that every release can read one and write over it."""
    fields = _FIELDS.pack(1, expires_at)
    return token + xxh3_64_digest(fields) + fields


def token_of(record: bytes) -> bytes:
    return record[:TOKEN_BYTES].ljust(TOKEN_BYTES, b"\0")


def unseal(record: bytes) -> tuple[int, float, bytes]:
    """The format version, the expiry and the payload. Raises ValueError if it is damaged."""
    checked = record[_CHECKED_FROM:]
    if len(record) < HEADER_BYTES or record[TOKEN_BYTES:_CHECKED_FROM] != xxh3_64_digest(checked):
        raise ValueError("the checksum does not match")
    format_version, expires_at = _FIELDS.unpack_from(checked)
    return format_version, expires_at, record[HEADER_BYTES:]
