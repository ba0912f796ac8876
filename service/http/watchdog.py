"""Drops clients that send, or read, too slowly, and closes connections that stay idle."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any


async def drop_stalled(connections: Iterable[Any], timeout_s: float, keep_alive_s: float) -> None:
    """Look at each uvicorn connection every `timeout_s`, which costs a request nothing.

    One that has been stuck on a request for two looks running is aborted. An idle one is closed
    within two looks of `keep_alive_s`.
    """
    # When each wait was first seen: a connection, its request, and whether it is stuck or idle.
    waiting: dict[tuple[Any, Any, bool], float] = {}
    while True:
        await asyncio.sleep(timeout_s)
        before, waiting, now = waiting, {}, time.monotonic()
        for connection in list(connections):
            stuck = _waits_for_client(connection)
            if stuck or connection.cycle.response_complete:
                wait = connection, connection.cycle, stuck
                since = waiting[wait] = before.get(wait, now)
                if stuck and since < now:
                    connection.transport.abort()
                elif now - since >= keep_alive_s:
                    connection.transport.close()


def _waits_for_client(connection: Any) -> bool:
    cycle = connection.cycle
    if cycle is None or connection.flow.write_paused:
        return True
    if cycle.response_complete:  # it stops being idle at the next request's first byte
        return connection.timeout_keep_alive_task is None
    return bool(cycle.more_body)
