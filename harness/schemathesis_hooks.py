"""Teaches schemathesis MessagePack."""

import ormsgpack
import schemathesis


@schemathesis.serializer("application/msgpack")
def pack(context, value):
    try:
        return ormsgpack.packb(value)
    except TypeError:  # an integer past 64 bits, say
        return repr(value).encode()


@schemathesis.deserializer("application/msgpack")
def unpack(context, response):
    return ormsgpack.unpackb(response.content)
