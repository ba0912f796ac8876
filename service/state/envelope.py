"""A stored record: token, checksum, format version and expiry, then the state as MessagePack.

Every release keeps the first 26 bytes as they are, so that an old replica can tell a newer
record, which it must leave alone, from a damaged one. A record with no payload is a tombstone.
"""

import struct

import msgspec
from xxhash import xxh3_64_digest

TOKEN_BYTES = 16
_CHECKED_FROM = TOKEN_BYTES + 8
_FIELDS = struct.Struct("<Hd")  # format version, expiry in Unix seconds
HEADER_BYTES = _CHECKED_FROM + _FIELDS.size
_encode_into = msgspec.msgpack.Encoder().encode_into
_checked = bytearray(_FIELDS.size)  # reused, which spares a record two copies


def seal(token: bytes, format_version: int, expires_at: float, state: object) -> bytes:
    """`state` is anything that msgspec encodes, or None for a tombstone."""
    if state is None:
        del _checked[_FIELDS.size :]
    else:
        _encode_into(state, _checked, _FIELDS.size)
    _FIELDS.pack_into(_checked, 0, format_version, expires_at)
    return token + xxh3_64_digest(_checked) + _checked


def unseal(record: bytes) -> tuple[int, float, bytes]:
    """The format version, the expiry and the payload. Raises ValueError if it is damaged."""
    checked = record[_CHECKED_FROM:]
    if len(record) < HEADER_BYTES or record[TOKEN_BYTES:_CHECKED_FROM] != xxh3_64_digest(checked):
        raise ValueError("the checksum does not match")
    format_version, expires_at = _FIELDS.unpack_from(checked)
    return format_version, expires_at, record[HEADER_BYTES:]
