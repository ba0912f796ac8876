"""What an uplink costs the service beside a RACH update, and what a large fleet costs it.

    python -m benchmarks.devices_cost [--devices 100000] [--redis]

Costs are the service's own CPU time, so a busy machine changes them little. Linux only.
"""

import time
from argparse import ArgumentParser
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.cost import cost_s
from harness.processes import Redis, Service
from loadgen.devices import bodies
from loadgen.devices.workload import WEBHOOKS
from models.devices.history import CAPACITY, Uplink
from models.reports.results import ResultTable
from slotcast.tables import show

PERIOD_S = 600
START_S = 1_700_000_000
STREAMS = 1000
REPEATS = 5
RNG = np.random.default_rng(0)


def uplink(device: int, frame: int) -> tuple[str, Uplink]:
    time_s = START_S + frame * PERIOD_S + device % PERIOD_S + RNG.random()
    return f"{device:016x}", Uplink(time_s, frame, 7 + device % 6, -100, 5, 20)


def update(turn: int) -> dict:
    succeeded, collided = RNG.poisson(8, 100), RNG.poisson(2, 100)
    return {"start_slot": 100 * turn, "preambles": 54, "succeeded": succeeded, "collided": collided}


def fill(service: Service, devices: range) -> None:
    """Give the devices full histories."""
    for start in devices[::40]:
        group = range(start, min(start + 40, devices.stop))
        uplinks = [bodies.plain(*uplink(d, frame)) for d in group for frame in range(CAPACITY)]
        service.post("/devices/uplinks", json={"uplinks": uplinks}).raise_for_status()


def costs(service: Service) -> ResultTable:
    frames, turns = iter(range(CAPACITY, 10**6)), iter(range(10**6))

    def webhooks(route: str) -> list:
        (path, build), frame = WEBHOOKS[route], next(frames)
        return [(path, build(*uplink(device, frame))) for device in range(STREAMS)]

    def updates() -> list:
        turn = next(turns)
        return [(f"/cells/{cell}/slots", update(turn)) for cell in range(STREAMS)]

    def bulks(path: str, key: str, items: list) -> list:
        return [(path, {key: items[at : at + 250]}) for at in range(0, len(items), 250)]

    def bulk_uplinks() -> list:
        each = [
            bodies.plain(*uplink(d, f))
            for _, f in zip(range(8), frames, strict=False)
            for d in range(STREAMS)
        ]
        return bulks("/devices/uplinks", "uplinks", each)

    def bulk_updates() -> list:
        each = [
            {"cell_id": str(c), **update(t)}
            for _, t in zip(range(8), turns, strict=False)
            for c in range(STREAMS)
        ]
        return bulks("/slots", "updates", each)

    cases: list[tuple[str, Callable[[], list], Callable[[], list], int, int]] = [
        ("ChirpStack, one at a time", partial(webhooks, "chirpstack"), updates, STREAMS, 1),
        ("ChirpStack, 32 connections", partial(webhooks, "chirpstack"), updates, STREAMS, 32),
        ("The Things Stack, 32 connections", partial(webhooks, "tts"), updates, STREAMS, 32),
        ("bulk of 250, JSON", bulk_uplinks, bulk_updates, 8 * STREAMS, 1),
    ]
    rows = []
    for name, ours, theirs, items, connections in cases:
        runs = [
            [cost_s(service, make(), connections) / items * 1e6 for make in (ours, theirs)]
            for _ in range(REPEATS)
        ]
        uplink_us, update_us = map(median, zip(*runs, strict=True))
        rows.append(
            {
                "path": name,
                "uplink_us": uplink_us,
                "rach_update_us": update_us,
                "ratio": uplink_us / update_us,
            }
        )
    return ResultTable("cost", "Service CPU time", rows)


def scans(service: Service) -> ResultTable:
    """Each route's time, and the slowest of the RACH updates sent meanwhile."""
    now = START_S + CAPACITY * PERIOD_S
    paths = (
        f"/devices?overdue=true&time={now}",
        f"/lorawan/load?time={now}",
        f"/lorawan/load?hours=168&time={now}",
        "/devices?within_s=60&limit=1000",
        "/metrics",
    )
    rows, turns = [], iter(range(10**6))
    with ThreadPoolExecutor(1) as pool:
        for path in paths:
            scan, waits_s = pool.submit(service.get, path), []
            while not (waits_s and scan.done()):
                body = {k: np.asarray(v).tolist() for k, v in update(next(turns)).items()}
                waits_s.append(
                    service.post("/cells/beside/slots", json=body)
                    .raise_for_status()
                    .elapsed.total_seconds()
                )
                time.sleep(0.02)
            seconds = scan.result().raise_for_status().elapsed.total_seconds()
            rows.append(
                {
                    "route": path.replace(f"time={now}", "").rstrip("&?"),
                    "seconds": seconds,
                    "slowest_update_s": max(waits_s),
                }
            )
    return ResultTable("scans", "Routes over the whole fleet; an update's deadline is 0.5 s", rows)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=100_000)
    parser.add_argument("--redis", action="store_true", help="in place of SQLite")
    options = parser.parse_args()
    with ExitStack() as stack:
        redis = stack.enter_context(Redis()) if options.redis else None
        service = stack.enter_context(Service(redis_url=redis and redis.url))
        fill(service, range(STREAMS))
        show([costs(service)])
        fill(service, range(STREAMS, options.devices))
        scanned = scans(service)
        status = Path(f"/proc/{service.process.pid}/status").read_text()
        memory = {
            "devices": int(service.metric("slotcast_cached_streams", kind="device")),
            "peak_resident_mb": int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6,
            "redis_mb": redis and redis.client.info("memory")["used_memory"] / 1e6,
        }
        show([scanned, ResultTable("memory", "With full histories", [memory])])


if __name__ == "__main__":
    main()
