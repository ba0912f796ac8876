"""Drops clients that send, or read, too slowly. uvicorn times only idle keep-alives."""

import asyncio
from collections.abc import Iterable
from typing import Any


async def drop_stalled(connections: Iterable[Any], timeout_s: float) -> None:
    """Abort each uvicorn connection that has been stuck on one request for two looks running.

    Looking now and then costs a request nothing, where a timer of its own would.
    """
    stalled: dict[Any, Any] = {}
    while True:
        await asyncio.sleep(timeout_s)
        before, stalled = stalled, {c: c.cycle for c in connections if _waits_for_client(c)}
        for connection, cycle in stalled.items():
            if connection in before and before[connection] is cycle:
                connection.transport.abort()


def _waits_for_client(connection: Any) -> bool:
    cycle = connection.cycle
    if cycle is None or connection.flow.write_paused:
        return True
    if cycle.response_complete:  # its keep-alive timer stops at the next request's first byte
        return connection.timeout_keep_alive_task is None
    return bool(cycle.more_body)
