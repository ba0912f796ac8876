"""The service's CPU time for a selection, beside that for a RACH update, over HTTP in one run.

    python -m benchmarks.repetition_cost

It starts its own service on a free port, with the default store.
"""

import asyncio
import itertools
import statistics
from argparse import ArgumentParser

import numpy as np
import orjson

from models.repetition.grants import maxima
from models.repetition.scenarios import Scenario
from models.repetition.simulator import simulate
from models.report import Table, show
from tests.support.processes import Service

RACH = "RACH update, 100 slots"


def request(path, body):
    """As bytes, sent on a bare socket: httpx is too slow to fill the service's rounds."""
    content = orjson.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    return f"{head}content-length: {len(content)}\r\n\r\n".encode() + content


def updates(rng):
    succeeded, collided = rng.poisson(8, 100).tolist(), rng.poisson(2, 100).tolist()
    path, body = f"/cells/{rng.integers(2**62)}/slots", {"preambles": 54}
    body |= {"succeeded": succeeded, "collided": collided}
    return (request(path, body | {"start_slot": slot}) for slot in itertools.count(0, 100))


def selections(lengths, method="auto", varied=False):
    def source(rng):
        while True:
            scenario = Scenario(subcarriers=int(rng.choice(lengths)))
            sinr_db = simulate(scenario, 1, 1, rng).reported_db[0].round(2).tolist()
            body = {"sinr_db": sinr_db, "method": method}
            if varied:
                body["tbs_bits"] = int(rng.integers(16, 1000))
                body["configured_max_repetitions"] = int(rng.choice(maxima("auto")))
            yield request("/repetition/select", body)

    return source


WORKLOADS = {
    RACH: updates,
    "auto, 12 values": selections([12]),
    "auto, 72 values": selections([72]),
    "auto, 288 values": selections([288]),
    "auto, mixed lengths and settings": selections([12, 24, 36, 48, 60, 72], varied=True),
    **{f"{m}, 72 values": selections([72], m) for m in ("lut", "svm-linear", "svm-rbf", "knn")},
}


async def send(url, queues):
    async def one_at_a_time(requests):
        reader, writer = await asyncio.open_connection(url.host, url.port)
        for each in requests:
            writer.write(each)
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
        writer.close()

    async with asyncio.timeout(120):
        await asyncio.gather(*map(one_at_a_time, queues))


def cpu_us(service, source, connections, requests, rng):
    each = requests // connections
    queues = [list(itertools.islice(source(rng), each)) for _ in range(connections)]
    before_s = service.metric("slotcast_process_cpu_seconds_total")
    asyncio.run(send(service.http.base_url, queues))
    spent_s = service.metric("slotcast_process_cpu_seconds_total") - before_s
    return spent_s / (each * connections) * 1e6


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2048, help="in each timing")
    parser.add_argument("--turns", type=int, default=3, help="timings to take the median of")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    rows = {name: {"request": name} for name in WORKLOADS}
    with Service() as service:
        for connections in (1, 64):
            turns = [
                {
                    name: cpu_us(service, source, connections, options.requests, rng)
                    for name, source in WORKLOADS.items()
                }
                for _ in range(options.turns)
            ]
            costs = {name: statistics.median(turn[name] for turn in turns) for name in WORKLOADS}
            for name, cost in costs.items():
                rows[name][f"us_at_{connections}"] = round(cost)
                rows[name][f"ratio_at_{connections}"] = cost / costs[RACH]
    show([Table("cost", "CPU time a request, at 1 and 64 connections", list(rows.values()))])


if __name__ == "__main__":
    main()
