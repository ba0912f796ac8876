"""The service's CPU time for a selection, beside that for a RACH update, over HTTP in one run.

    python -m benchmarks.repetition_cost

It starts its own service on a free port, with the default store.
"""

import itertools
import statistics
from argparse import ArgumentParser

import numpy as np

from benchmarks.cost import cost_s
from harness.processes import Service
from models.repetition.grants import maxima
from models.repetition.simulation.scenarios import Scenario
from models.repetition.simulation.simulator import simulate
from models.reports.results import ResultTable
from slotcast.tables import show

RACH = "RACH update, 100 slots"


def updates(rng):
    """Of 500 new cells in turn, so that no cell has two in flight."""
    body = {"preambles": 54, "succeeded": rng.poisson(8, 100), "collided": rng.poisson(2, 100)}
    paths = [f"/cells/{name}/slots" for name in rng.integers(2**62, size=500)]
    return ((path, body | {"start_slot": s}) for s in itertools.count(0, 100) for path in paths)


def selections(lengths, method="auto", varied=False):
    def source(rng):
        while True:
            scenario = Scenario(subcarriers=int(rng.choice(lengths)))
            sinr_db = simulate(scenario, 1, 1, rng).reported_db[0].round(2).tolist()
            body = {"sinr_db": sinr_db, "method": method}
            if varied:
                body["tbs_bits"] = int(rng.integers(16, 1000))
                body["configured_max_repetitions"] = int(rng.choice(maxima("auto")))
            yield "/repetition/select", body

    return source


WORKLOADS = {
    RACH: updates,
    "auto, 12 values": selections([12]),
    "auto, 72 values": selections([72]),
    "auto, 288 values": selections([288]),
    "auto, mixed lengths and settings": selections([12, 24, 36, 48, 60, 72], varied=True),
    **{f"{m}, 72 values": selections([72], m) for m in ("lut", "svm-linear", "svm-rbf", "knn")},
}


def cpu_us(service, source, connections, requests, rng):
    return (
        cost_s(service, list(itertools.islice(source(rng), requests)), connections) / requests * 1e6
    )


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
    show([ResultTable("cost", "CPU time a request, at 1 and 64 connections", list(rows.values()))])


if __name__ == "__main__":
    main()
