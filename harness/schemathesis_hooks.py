"""Teaches schemathesis MessagePack."""

import msgpack
import schemathesis


@schemathesis.serializer("application/msgpack")
def pack(context, value):
    try:
        return msgpack.packb(value)
    except OverflowError, UnicodeError:  # an integer past 64 bits, say
        return repr(value).encode()


@schemathesis.deserializer("application/msgpack")
def unpack(context, response):
    return msgpack.unpackb(response.content)
