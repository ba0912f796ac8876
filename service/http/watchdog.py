"""Drops clients that send, or read, too slowly, and closes connections that stand idle."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

KEEP_ALIVE_S = 75  # longer than a proxy's 60, so that the proxy closes first


async def watch(connections: Iterable[Any], timeout_s: float) -> None:
    """Look at each `BoundedProtocol` every `timeout_s`, which costs a request nothing.

    One that has been stuck on the same request for two looks running is aborted.
    """
    stuck: set[tuple[Any, int]] = set()
    while True:
        await asyncio.sleep(timeout_s)
        before, stuck = stuck, {(it, it.requests) for it in connections if _waits_for_client(it)}
        for connection, _ in before & stuck:
            connection.transport.abort()
        long_ago_s = time.monotonic() - KEEP_ALIVE_S
        for connection in list(connections):
            idle = connection.free and not connection.receiving
            if idle and connection.free_since_s < long_ago_s:
                connection.transport.close()


def _waits_for_client(connection: Any) -> bool:
    if connection.flow.write_paused or connection.transport.is_closing():
        return True
    if connection.free:
        return bool(connection.receiving)
    return not shortcut.whole if (shortcut := connection.shortcut) else connection.cycle.more_body
