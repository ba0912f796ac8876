"""Drops clients that send, or read, too slowly."""

import asyncio
from collections.abc import Iterable
from typing import Any


async def drop_stalled(connections: Iterable[Any], timeout_s: float) -> None:
    """Look at each uvicorn connection every `timeout_s`, which costs a request nothing.

    One that has been stuck on the same request for two looks running is aborted.
    """
    stuck: set[tuple[Any, Any]] = set()
    while True:
        await asyncio.sleep(timeout_s)
        before, stuck = stuck, {(one, one.cycle) for one in connections if _waits_for_client(one)}
        for connection, _ in before & stuck:
            connection.transport.abort()


def _waits_for_client(connection: Any) -> bool:
    cycle = connection.cycle
    if cycle is None or connection.flow.write_paused or connection.transport.is_closing():
        return True
    if cycle.response_complete:  # it stops being idle at the next request's first byte
        return connection.timeout_keep_alive_task is None
    return bool(cycle.more_body)
