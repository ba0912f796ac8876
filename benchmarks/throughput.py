"""Updates a second on one core: slotcast beside the same ONNX model behind other servers.

    make bench

Servers run on core 0; wrk and Redis on core 1. The cases alternate, and medians are reported.
"""

import argparse
import json
import subprocess
import time
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from statistics import median

import httpx
import psutil
from tqdm import tqdm

from benchmarks.wrk import DRIVER_CORE, SERVER_CORE, Traffic, cpu_seconds, paused, resident_bytes
from harness.cells import post_bulk, update
from harness.processes import SLOTCAST, Process, Redis, Service, clean_environment, free_port
from models.reports.results import ResultTable, show

ROOT = Path(__file__).parents[1]
SINGLE = "/cells/{}/slots"
BULK = {"bulk": 250, "connections": 4, "cells": 2000}

# What is compared: the measure, the two cases, and the target for their ratio.
RATIOS = (
    ("updates_per_s", "slotcast, single", "plain FastAPI", ">= 4"),
    ("updates_per_s", "slotcast, single", "LitServe", ">= 15"),
    ("updates_per_s", "slotcast, single", "mosec", ">= 0.6"),
    ("updates_per_s", "slotcast, bulk JSON", "plain FastAPI", ">= 8"),
    ("updates_per_s", "slotcast, bulk JSON", "mosec", ">= 2"),
    ("updates_per_s", "slotcast, bulk MessagePack", "mosec", ">= 4"),
    ("updates_per_s", "slotcast, bulk JSON", "mosec, bulk JSON", ""),
    ("updates_per_s", "slotcast, bulk MessagePack", "mosec, bulk MessagePack", ""),
    ("p50_ms", "slotcast on SQLite, idle", "empty route, idle", "<= 3"),
    ("per_cpu_s", "slotcast, single", "slotcast, single, 100,000 cells", "<= 1.2"),
    (
        "per_cpu_s",
        "slotcast, bulk MessagePack",
        "slotcast, bulk MessagePack, 100,000 cells",
        "<= 1.2",
    ),
)


class Peer(Process):
    def __init__(self, python, name):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        mosec = ["--address", "127.0.0.1", "--port", self.port, "--log-level", "warning"]
        arguments = mosec if name == "mosec" else [self.port]
        command = [*SERVER_CORE, python, "-m", f"benchmarks.peers.on_{name}", *arguments]
        super().__init__(command, {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"})

    def ready(self):
        with suppress(httpx.TransportError):
            body = update(0, 100, cell_id="ready")
            return httpx.post(f"{self.url}/predict", json=body, trust_env=False).is_success

    def stop(self, *_):
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        return super().stop()


def measure(server, traffic, seconds):
    """Only successful updates count; in slotcast's case, only those applied and stored."""

    def applied():
        done = server.metric("slotcast_rach_updates_total", result="applied")
        return done - server.metric("slotcast_rach_not_durable_answers_total")

    ours = isinstance(server, Service)
    before = applied() if ours else 0
    cpu_before_s = cpu_seconds(server)
    result = traffic.drive(server.url, seconds)
    cpu_s = cpu_seconds(server) - cpu_before_s
    updates = result["ok"] * (traffic.bulk or 1)
    if ours:
        updates = min(updates, applied() - before)
    return result | {"updates_per_s": updates / result["seconds"], "per_cpu_s": updates / cpu_s}


def busiest_share(server, process, seconds):
    """The server's share of its core over its busiest `seconds`, until the process ends."""
    samples = []
    while process.poll() is None:
        samples.append((time.monotonic(), cpu_seconds(server)))
        time.sleep(0.25)
    spans = zip(samples, samples[4 * seconds :], strict=False)
    return max(
        (cpu_s - cpu_before_s) / (now - then) for (then, cpu_before_s), (now, cpu_s) in spans
    )


def with_load_generator(every, seconds):
    """Can `slotcast load`, on the driver's core, push as hard as wrk did just before it?"""
    rows = []
    for name, option in (("bulk JSON", "--bulk"), ("bulk MessagePack", "--msgpack")):
        service, traffic = every[f"slotcast, {name}"]
        flat_out = ["--cells", "2000", "--speed", "40", "--seconds", str(seconds), option]
        command = [*DRIVER_CORE, *SLOTCAST, "load", "--url", service.url, "--json", *flat_out]
        runs = []
        for _ in range(3):
            by_wrk = measure(service, traffic, seconds)["updates_per_s"]
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=clean_environment()) as load:
                busy = busiest_share(service, load, seconds)
                report = json.load(load.stdout)
            achieved = report["rate"][0]["achieved_per_s"]
            runs.append((achieved, achieved / by_wrk, busy, report["latency"][0]["own_cpu_share"]))
        medians = map(median, zip(*runs, strict=True))
        names = "updates_per_s", "share_of_wrk", "server_cpu_share", "own_cpu_share"
        rows.append({"case": name, **dict(zip(names, medians, strict=True))})
    return rows


def fill(service, cells, prefix="cell"):
    body = update(0, 100, horizon_slots=1)
    for first in range(0, cells, 2000):
        post_bulk(service, [body | {"cell_id": f"{prefix}-{first + n}"} for n in range(2000)])


def cases(stack, python):
    def ours(**settings):
        return stack.enter_context(Service(prefix=SERVER_CORE, **settings))

    redis = stack.enter_context(Redis("--appendonly", "no", prefix=DRIVER_CORE))
    few, many, lone = ours(redis_url=f"{redis.url}/0"), ours(redis_url=f"{redis.url}/1"), ours()
    plain, litserve, mosec = (
        stack.enter_context(Peer(python, n)) for n in ("fastapi", "litserve", "mosec")
    )
    return {
        "empty route": (plain, Traffic("/empty")),
        "plain FastAPI": (plain, Traffic("/predict")),
        "LitServe": (litserve, Traffic("/predict", connections=128)),
        "mosec": (mosec, Traffic("/predict", connections=128)),
        "slotcast, single": (few, Traffic(SINGLE, connections=128, prefix="single")),
        "slotcast, bulk JSON": (few, Traffic("/slots", **BULK, prefix="json")),
        "slotcast, bulk MessagePack": (few, Traffic("/slots", **BULK, packed=True)),
        "mosec, bulk JSON": (mosec, Traffic("/bulk", **BULK)),
        "mosec, bulk MessagePack": (mosec, Traffic("/packed", **BULK, packed=True)),
        "slotcast, bulk MessagePack, 100,000 cells": (
            many,
            Traffic("/slots", **BULK | {"cells": 100_000}, packed=True),
        ),
        "slotcast, single, 100,000 cells": (many, Traffic(SINGLE, 100_000, connections=128)),
        "empty route, idle": (plain, Traffic("/empty", connections=1)),
        "slotcast on SQLite, idle": (lone, Traffic(SINGLE, connections=1)),
    }


def main(peers_python, rounds, seconds, only):
    with ExitStack() as stack:
        every = cases(stack, peers_python.absolute())
        chosen = {name: case for name, case in every.items() if only in name}
        many, filler = every["slotcast, bulk MessagePack, 100,000 cells"]
        # Even when idle it polls, which would take 6% of the others' core and empty its caches.
        litserve, _ = every["LitServe"]
        empty_bytes = resident_bytes(many)
        if any(server is many for server, _ in chosen.values()):
            fill(many, filler.cells)
            filler.next_slot = 100
        results = {name: [] for name in chosen}
        for name in tqdm([*chosen] * (rounds + 1), "runs", leave=False, disable=None):
            server, traffic = chosen[name]
            if server is many:  # its two cases share their cells
                traffic.next_slot = max(t.next_slot for s, t in every.values() if s is many)
            with nullcontext() if server is litserve else paused(litserve):
                results[name].append(measure(server, traffic, seconds))
        memory = {
            "cells": filler.cells,
            "bytes_per_cell": (resident_bytes(many) - empty_bytes) / filler.cells,
        }
        with paused(litserve):
            generator = [] if only else with_load_generator(every, seconds)

    rows = {}
    for name, (_warm_up, *runs) in results.items():
        rates = [run["updates_per_s"] for run in runs]
        middle = {
            key: median(run[key] for run in runs) for key in ("per_cpu_s", "p50_ms", "p99_ms")
        }
        spread = {"lowest": min(rates), "highest": max(rates)}
        rows[name] = {"case": name, "updates_per_s": median(rates), **spread, **middle}
    ratios = [
        {"measure": key, "of": a, "to": b, "ratio": rows[a][key] / rows[b][key], "target": target}
        for key, a, b, target in RATIOS
        if a in rows and b in rows
    ]
    show(
        [
            ResultTable("cases", f"Medians of {rounds} runs of {seconds} s", list(rows.values())),
            ResultTable("ratios", "Ratios", ratios),
            ResultTable("generator", "Driven by slotcast load", generator),
            ResultTable("memory", "Growth in resident memory", [memory]),
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers-python", type=Path, default=ROOT / ".venv-peers/bin/python")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    main(**vars(parser.parse_args()))
