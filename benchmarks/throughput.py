"""Updates a second on one core: slotcast beside release 0.2.0, and its model behind other servers.

    make bench

Servers run on core 0; wrk and Redis on core 1. The cases take turns, and medians are reported.
A machine's speed drifts, so a ratio is worked out in each round, from two runs close in time.
"""

import argparse
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache, partial
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import psutil

from benchmarks.wrk import DRIVER_CORE, SERVER_CORE, Traffic, cpu_seconds, paused, resident_bytes
from harness.cells import as_columns, post_msgpack, redis_key, update
from harness.processes import Process, Redis, Service, clean_environment, free_port
from models.reports.results import ResultTable
from slotcast.tables import show

ROOT = Path(__file__).parents[1]
RELEASE_COMMIT = "d680333"  # 0.2.0
SINGLE, COLUMNS = "/cells/{}/slots", "/slots/columns"
BULK = {"bulk": 250, "connections": 4, "cells": 2000}
WIDE = {"bulk": 1000, "cells": 8000}
IN_FULL = {"coverage": 0.9, "barring": {"pass_probability": 1}}
MANY_CELLS = 100_000
# Without the hour, every cell would fall silent while other cases run.
_SERVICE = {"prefix": SERVER_CORE, "stale_after_s": 3600}

# What is compared: the measure, and the two cases.
RATIOS = (
    ("updates_per_s", "slotcast, columns", "0.2.0, bulk MessagePack"),
    ("updates_per_s", "slotcast, columns", "mosec, bulk MessagePack"),
    ("updates_per_s", "slotcast, columns", "mosec, columns"),
    ("updates_per_s", "slotcast, columns of 1,000", "0.2.0, bulk MessagePack"),
    ("updates_per_s", "slotcast, columns of 1,000", "mosec, bulk MessagePack"),
    ("updates_per_s", "slotcast, columns of 1,000", "mosec, columns of 1,000"),
    ("updates_per_s", "slotcast, bulk MessagePack", "mosec, bulk MessagePack"),
    ("updates_per_s", "slotcast, bulk JSON", "mosec, bulk JSON"),
    ("updates_per_s", "slotcast, single", "mosec, single"),
    ("updates_per_s", "slotcast, single", "plain FastAPI"),
    ("updates_per_s", "slotcast, single", "LitServe"),
    ("p50_ms", "slotcast on SQLite, idle", "empty route, idle"),
    ("p50_ms", "0.2.0 on SQLite, idle", "empty route, idle"),
    ("cpu_us", "slotcast, bulk JSON, intervals and advice", "slotcast, bulk JSON"),
    ("cpu_us", "slotcast, columns, intervals and advice", "slotcast, columns"),
    ("cpu_us", "slotcast, columns, mixed cells", "slotcast, columns"),
    ("cpu_us", "slotcast, columns, 100,000 cells", "slotcast, columns"),
    ("redis_us", "slotcast, columns", "0.2.0, bulk MessagePack"),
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


def measure(server, traffic, seconds, redis=None):
    """Only successful updates count; in slotcast's case, only those applied and stored."""

    def applied():
        done = server.metric("slotcast_rach_updates_total", result="applied")
        return done - server.metric("slotcast_rach_not_durable_answers_total")

    ours = isinstance(server, Service)
    before = applied() if ours else 0
    processes = {"cpu_us": server} | ({"redis_us": redis} if ours and redis else {})
    cpu_s = {name: cpu_seconds(process) for name, process in processes.items()}
    result = traffic.drive(server.url, seconds)
    cpu_s = {name: cpu_seconds(process) - cpu_s[name] for name, process in processes.items()}
    updates = result["ok"] * (traffic.bulk or 1)
    if ours:
        updates = min(updates, applied() - before)
    costs = {name: spent_s / max(updates, 1) * 1e6 for name, spent_s in cpu_s.items()}
    return result | {"updates_per_s": updates / result["seconds"], "redis_us": 0} | costs


def fill(service, cells, prefix="cell"):
    body = as_columns([update(0, 100, horizon_slots=1)] * 2000)
    for first in range(0, cells, 2000):
        cell_ids = [f"{prefix}-{first + n}" for n in range(2000)]
        post_msgpack(service, COLUMNS, body | {"cell_id": cell_ids})


def check_out_release(folder):
    """The start of a command line that runs release 0.2.0's code, with no telemetry."""
    archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return *SERVER_CORE, "env", f"PYTHONPATH={folder}", "ORT_DISABLE_TELEMETRY=1"


def model_alone(release, rounds):
    script = [sys.executable, "-P", ROOT / "benchmarks/model_alone.py"]
    commands = [*SERVER_CORE, *script], [*release, *script, "0.2.0"]
    environment = clean_environment(PYTHONPATH=str(ROOT), OPENBLAS_NUM_THREADS="1")
    runs = [
        [float(subprocess.check_output(command, env=environment)) for command in commands]
        for _ in range(rounds)
    ]
    ours_us, released_us = map(median, zip(*runs, strict=True))
    return {"cpu_us": ours_us, "release_cpu_us": released_us, "ratio": ours_us / released_us}


def servers(stack, redis, release, python):
    """Starts the server of a case. mosec has a worker for each route, and so each of slotcast's
    cases has a replica, which holds only that case's cells."""
    databases = count()
    # The peers' environment has the one library that 0.2.0 needs and today's code does not.
    released = {"prefix": release, "python": python}

    @cache
    def peer(name):
        return stack.enter_context(Peer(python, name))

    def server(kind):
        if kind in ("mosec", "fastapi", "litserve"):
            return peer(kind)
        store = {} if "lone" in kind else {"redis_url": f"{redis.url}/{next(databases)}"}
        code = released if "release" in kind else {}
        return stack.enter_context(Service(**_SERVICE | store | code))

    return server


def cases():
    """Each one's kind of server, and its traffic. Those that are compared stand together."""

    def bulk(path, form, **changes):
        return Traffic(path, **BULK | changes, form=form)

    columns, json = partial(bulk, COLUMNS, "columns"), partial(bulk, "/slots", "json")
    return {
        "slotcast, columns, 100,000 cells": ("ours", columns(cells=MANY_CELLS)),
        "slotcast, columns, mixed cells": ("ours", columns(mixed=True)),
        "slotcast, columns, intervals and advice": ("ours", columns(options=IN_FULL)),
        "0.2.0, bulk MessagePack": ("release", bulk("/slots", "packed")),
        "slotcast, columns": ("ours", columns()),
        "mosec, bulk MessagePack": ("mosec", bulk("/packed", "packed")),
        "slotcast, bulk MessagePack": ("ours", bulk("/slots", "packed")),
        "mosec, columns": ("mosec", bulk("/columns", "columns")),
        "slotcast, columns of 1,000": ("ours", columns(**WIDE)),
        "mosec, columns of 1,000": ("mosec", bulk("/columns", "columns", **WIDE)),
        "slotcast, bulk JSON, intervals and advice": ("ours", json(options=IN_FULL)),
        "slotcast, bulk JSON": ("ours", json()),
        "mosec, bulk JSON": ("mosec", bulk("/bulk", "json")),
        "mosec, single": ("mosec", Traffic("/predict", connections=128)),
        "slotcast, single": ("ours", Traffic(SINGLE, connections=128)),
        "plain FastAPI": ("fastapi", Traffic("/predict")),
        "LitServe": ("litserve", Traffic("/predict", connections=128)),
        "slotcast on SQLite, idle": ("lone", Traffic(SINGLE, connections=1)),
        "empty route, idle": ("fastapi", Traffic("/empty", connections=1)),
        "0.2.0 on SQLite, idle": ("lone release", Traffic(SINGLE, connections=1)),
    }


def sizes_of_a_cell(every, redis):
    """Fills the service that has many cells."""
    many, traffic = every["slotcast, columns, 100,000 cells"]  # the first, on Redis's database 0
    many.post("/cells/calm/slots", json=update(0, 6000, **IN_FULL)).raise_for_status()
    empty_bytes = resident_bytes(many)
    fill(many, MANY_CELLS)
    traffic.next_slot = 100
    return {
        "stored_bytes": redis.client.strlen(redis_key("calm")),
        "resident_bytes": (resident_bytes(many) - empty_bytes) / MANY_CELLS,
    }


def summary(name, runs):
    rates = [run["updates_per_s"] for run in runs]
    spread = {"updates_per_s": median(rates), "lowest": min(rates), "highest": max(rates)}
    keys = "cpu_us", "redis_us", "p50_ms", "p99_ms"
    return {"case": name, **spread, **{key: median(run[key] for run in runs) for key in keys}}


def ratio(results, key, of, to):
    each = [a[key] / b[key] for a, b in zip(results[of][1:], results[to][1:], strict=True)]
    low, middle, high = np.quantile(each, [0.25, 0.5, 0.75]).tolist()
    return {"measure": key, "of": of, "to": to, "ratio": middle, "q1": low, "q3": high}


def main(peers_python, rounds, seconds, only):
    with ExitStack() as stack:
        release = check_out_release(stack.enter_context(TemporaryDirectory()))
        redis = stack.enter_context(Redis("--appendonly", "no", prefix=DRIVER_CORE))
        server = servers(stack, redis, release, peers_python.absolute())
        chosen = {
            name: (server(kind), traffic)
            for name, (kind, traffic) in cases().items()
            if not only or any(part in name for part in only)
        }
        # An idle server still polls or tidies, on the core and the Redis of the one being measured.
        # mosec does neither, and ends if it is paused.
        running = {each for name, (each, _) in chosen.items() if "mosec" not in name}
        sizes = [] if only else [sizes_of_a_cell(chosen, redis)]
        results = {name: [] for name in chosen}
        for number, run_s in enumerate([1] + [seconds] * rounds):  # the first warms up
            print(f"round {number} of {rounds}", file=sys.stderr)
            for name, (measured, traffic) in chosen.items():
                with paused(*running - {measured}):
                    results[name].append(measure(measured, traffic, run_s, redis))
        with paused(*running):
            model = [] if only else [model_alone(release, rounds)]

    rows = {name: summary(name, runs[1:]) for name, runs in results.items()}
    ratios = [ratio(results, key, a, b) for key, a, b in RATIOS if a in rows and b in rows]
    show(
        [
            ResultTable("cases", f"Medians of {rounds} runs of {seconds} s", list(rows.values())),
            ResultTable("ratios", "Ratios: the median of the rounds, and its quartiles", ratios),
            ResultTable("model", "The predictor alone, an update", model),
            ResultTable("sizes", "A cell with no bursts", sizes),
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers-python", type=Path, default=ROOT / ".venv-peers/bin/python")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--only", nargs="+", help="run the cases whose names hold these")
    main(**vars(parser.parse_args()))
