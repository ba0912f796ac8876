"""Every RACH route and command, timed on a small input and on one ten times the size.

python -m benchmarks.sizes
"""

import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import orjson
import polars as pl

from benchmarks.throughput import fill
from benchmarks.wrk import DRIVER_CORE, SERVER_CORE
from models.report import Table, show
from tests.support.cells import storm_counts, update
from tests.support.processes import SLOTCAST, Redis, Service, clean_environment

JSON = {"content-type": "application/json"}


def milliseconds(call):
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1000


def post_ms(replicas, name, sizes, options=lambda cell: {}, repeats=9):
    """Median time of a bulk request with one update of each size, sent to the replicas in turn."""
    times = []
    for tick in range(repeats):
        updates = [
            update(
                tick * n,
                (tick + 1) * n,
                cell % 4,
                cell_id=f"{name}-{len(sizes)}-{n}-{cell}",
                **options(cell),
            )
            for cell, n in enumerate(sizes)
        ]
        body, replica = orjson.dumps({"updates": updates}), replicas[tick % len(replicas)]
        times.append(
            milliseconds(
                lambda b=body, r=replica: r.post(
                    "/slots", content=b, headers=JSON
                ).raise_for_status()
            )
        )
    return median(times)


def updates(one, other):
    rng = random.Random(0)

    def mixed(cell):
        return {"horizon_slots": rng.randint(1, 400)}

    def in_full(cell):
        return {"coverage": 0.9, "barring": {"pass_probability": rng.choice([1, 0.5])}}

    return {
        "one update: 6,000 slots, 60,000": lambda k: post_ms([one], "long", [6000 * k]),
        "bulk: 200 updates, 2,000": lambda k: post_ms([one], "even", [100] * 200 * k),
        "the same, mixed lengths and horizons": lambda k: post_ms(
            [one], "mixed", rng.choices(range(1, 200), k=200 * k), mixed
        ),
        "the same, with intervals and advice": lambda k: post_ms(
            [one], "full", [100] * 200 * k, in_full
        ),
        "the same, each to the other replica": lambda k: post_ms(
            [one, other], "moved", [100] * 200 * k
        ),
    }


def reads(service):
    filled = set()

    def timed(path, repeats=5):
        def measure(k):
            if k not in filled:
                filled.add(k)
                fill(service, 10_000 * k)
            return median(
                milliseconds(lambda: service.get(path).raise_for_status()) for _ in range(repeats)
            )

        return measure

    return {
        "/metrics: 10,000 cells, 100,000": timed("/metrics"),
        "a page of 1,000 of them": timed("/cells?limit=1000&cursor=cell-5"),
        "ranking them for the live page": timed("/live/ranking", repeats=1),
    }


def slowest_update_ms(service, disturb):
    """What one cell's updates suffer while another client keeps the service busy."""
    with ThreadPoolExecutor(1) as pool:
        busy, times = pool.submit(disturb), []
        while not busy.done():
            body = update(0, 100, reset=True, start_slot=len(times))
            times.append(
                milliseconds(lambda b=body: service.post("/cells/bystander/slots", json=b))
            )
        busy.result()
    return max(times)


def command(*arguments):
    """Seconds and peak megabytes."""
    started = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": clean_environment()}
    with subprocess.Popen([*SLOTCAST, "rach", *map(str, arguments)], **quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - started, usage.ru_maxrss / 1000


def commands(folder):
    def csv(k):
        slots = np.arange(100_000 * k)
        succeeded, collided = storm_counts()[0].take(slots, axis=1, mode="wrap")
        pl.DataFrame({"slot": slots, "succeeded": succeeded, "collided": collided}).write_csv(
            f"{folder}/a.csv"
        )
        return "backtest", f"{folder}/a.csv", "--preambles", 54

    cases = {
        "simulate: 20 cells, 200": lambda k: (
            "simulate",
            "--cells",
            20 * k,
            "--out",
            f"{folder}/{k}.npz",
        ),
        "backtest of those": lambda k: ("backtest", f"{folder}/{k}.npz"),
        "backtest of one cell's CSV: 100,000 rows, a million": csv,
    }
    rows = []
    for name, arguments in cases.items():
        (small_s, small_mb), (large_s, large_mb) = (command(*arguments(k)) for k in (1, 10))
        rows.append(
            {
                "case": name,
                "small_s": small_s,
                "large_s": large_s,
                "small_mb": small_mb,
                "large_mb": large_mb,
            }
        )
    return rows


def main():
    with Redis("--appendonly", "no", prefix=DRIVER_CORE) as redis, TemporaryDirectory() as folder:
        replicas = [Service(SERVER_CORE, redis_url=redis.url) for _ in range(2)]
        with replicas[0] as one, replicas[1] as other:
            cases = updates(one, other) | reads(one)
            small, large = ([measure(k) for measure in cases.values()] for k in (1, 10))
            routes = [
                {"case": c, "small_ms": s, "large_ms": b}
                for c, s, b in zip(cases, small, large, strict=True)
            ]
            warm_ups = orjson.dumps(
                {"updates": [update(0, 60000, cell_id=f"w{n}") for n in range(25)]}
            )
            disturbances = {
                "25 warm-ups of 60,000 slots in one request": (
                    one,
                    lambda: one.post("/slots", content=warm_ups, headers=JSON),
                ),
                "/metrics of 100,000 cells": (one, lambda: one.get("/metrics")),
                "ranking 100,000 cells": (other, lambda: other.get("/live/ranking")),
            }
            stalls = [
                {"during": name, "slowest_update_ms": slowest_update_ms(*case)}
                for name, case in disturbances.items()
            ]
            starts = []
            for _ in range(5):
                one.stop()
                starts.append(milliseconds(lambda: one.start().get("/readyz")))
        show(
            [
                Table("routes", "Routes", routes),
                Table("stalls", "Another cell's updates", stalls),
                Table("start", "Start-up", [{"ready_after_ms": median(starts)}]),
                Table("commands", "Commands", commands(folder)),
            ]
        )


if __name__ == "__main__":
    main()
