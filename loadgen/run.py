"""One load run: set up, keep to the schedule, clean up, report."""

import asyncio
import logging
import secrets
import signal
import time
from contextlib import suppress
from typing import Protocol

import uvloop

from loadgen.client import Client, Target
from loadgen.tally import DEADLINE_S
from models.errors import InputError
from models.reports.results import ResultTable

log = logging.getLogger(__name__)


class Workload(Protocol):
    """A subject's traffic."""

    seconds: float  # of wall time
    offered: int  # operations due in that time

    async def prepare(self, client: Client) -> None:
        """Untimed."""

    async def drive(self, client: Client) -> None: ...

    async def clean_up(self, client: Client) -> None:
        """Delete every id that the run made."""

    def tables(self) -> list[ResultTable]:
        """How good the answers were."""


def run_prefix() -> str:
    """Starts every id, so that a run never touches real streams or another run's."""
    return f"load-{secrets.token_hex(4)}"


def run(target: Target, workload: Workload) -> tuple[list[ResultTable], int]:
    """The report, and the number of operations that failed. SIGTERM cleans up as Ctrl-C does."""
    try:
        return uvloop.run(_run(target, workload))
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


async def _run(target: Target, workload: Workload) -> tuple[list[ResultTable], int]:
    task = asyncio.current_task()
    assert task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    async with Client(target) as client:
        await client.each(["/models"], lambda connection, path: connection.call("GET", path))
        try:
            await workload.prepare(client)
            cpu_before_s = time.process_time()
            client.start_clock(give_up_s=workload.seconds + DEADLINE_S)
            await workload.drive(client)
            times_s = workload.seconds, client.now_s(), time.process_time() - cpu_before_s
        except BaseException:
            with suppress(InputError):
                await workload.clean_up(client)
            raise
        try:
            await workload.clean_up(client)
        except InputError as error:
            log.warning("This run's ids are left to expire: %s", error)
            client.tally.errors["clean-up"] += 1
    tables = client.tally.tables(workload.offered, *times_s) + workload.tables()
    return tables, client.tally.errors.total()
