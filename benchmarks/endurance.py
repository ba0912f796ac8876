"""Bulk load on a fixed schedule, whether or not the service keeps up: overload, or a soak.

    python -m benchmarks.endurance overload --seconds 30
    python -m benchmarks.endurance soak --seconds 1200

Overload offers three times the capacity that it first measures. The soak runs 2,000 cells in
real time, with 250 of them replaced every ten seconds and idle ones expiring after a minute.
"""

import argparse
import asyncio
import os
import re
import time
from collections import Counter

import numpy as np
import uvloop

from benchmarks.throughput import BULK, fill, measure
from benchmarks.wrk import DRIVER_CORE, SERVER_CORE, Traffic, resident_bytes
from harness.processes import Redis, Service
from models.reports.results import ResultTable
from slotcast.tables import show

SIZE = BULK["bulk"]
PERIODS = 10
OVERLOAD_CELLS = 40_000


class Sender:
    """Raw HTTP, so that one core can offer far more than the service takes."""

    def __init__(self, port):
        self.port, self.idle = port, []
        self.statuses, self.latencies_s = Counter(), []

    async def send(self, request, due):
        while self.idle and self.idle[-1][0].at_eof():  # its keep-alive ran out
            self.idle.pop()[1].close()
        link = (
            self.idle.pop()
            if self.idle
            else await asyncio.open_connection("127.0.0.1", self.port, limit=2**21)
        )
        reader, writer = link
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        status = int(head[9:12])
        self.statuses[status] += 1
        if status == 200:
            self.latencies_s.append(time.perf_counter() - due)
        self.idle.append(link)

    def drain(self, seconds):
        row = {
            "offered_per_s": self.statuses.total() * SIZE / seconds,
            "accepted_per_s": self.statuses[200] * SIZE / seconds,
            "shed_requests": self.statuses[429] + self.statuses[503],
            "other_failures": sum(
                n for status, n in self.statuses.items() if status not in (200, 429, 503)
            ),
            "p99_ms": np.percentile(self.latencies_s, 99) * 1000,
            "max_ms": max(self.latencies_s) * 1000,
        }
        self.statuses, self.latencies_s = Counter(), []
        return row


async def offer(service, cells, updates_per_s, seconds, churn_every_s):
    traffic = Traffic("/slots", cells, SIZE, prefix="0000")
    batches = [traffic.request(first) for first in range(0, cells, SIZE)]
    sender, rows = Sender(service.http.base_url.port), []
    started, interval_s = time.perf_counter(), SIZE / updates_per_s
    async with asyncio.TaskGroup() as tasks:
        for number in range(round(seconds / interval_s) + 1):
            due_s = number * interval_s
            await asyncio.sleep(started + due_s - time.perf_counter())
            tick, batch = divmod(number, len(batches))
            generation = (due_s / churn_every_s + batch) // len(batches)
            request = batches[batch].replace(b"<start slot>", b"%10d" % (100 + tick * 100))
            request = request.replace(b'"0000-', b'"%04d-' % generation)
            tasks.create_task(sender.send(request, started + due_s))
            if due_s + interval_s / 2 >= (len(rows) + 1) * seconds / PERIODS:
                memory = {"resident_mb": resident_bytes(service) / 1e6}
                rows.append({"until_s": round(due_s), **sender.drain(seconds / PERIODS), **memory})
    for _, writer in sender.idle:
        writer.close()
    return rows


def main(mode, seconds):
    os.sched_setaffinity(0, {int(DRIVER_CORE[-1])})
    settings = {"store_timeout_s": None, "max_wait_s": None, "cell_expiry_hours": 1 / 60}
    with (
        Redis("--appendonly", "no") as redis,
        Service(SERVER_CORE, redis_url=redis.url, **settings) as service,
    ):
        if mode == "soak":
            title, load = "Soak", (2000, 4000, seconds, 10)
        else:
            fill(service, OVERLOAD_CELLS, "0000")
            capacity = measure(service, Traffic("/slots", **BULK), 4)["updates_per_s"]
            title, load = (
                f"Three times a capacity of {capacity:,.0f}",
                (OVERLOAD_CELLS, 3 * capacity, seconds, np.inf),
            )
        show([ResultTable(mode, title, uvloop.run(offer(service, *load)))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mode", choices=["overload", "soak"])
    parser.add_argument("--seconds", type=float, default=30)
    main(**vars(parser.parse_args()))
