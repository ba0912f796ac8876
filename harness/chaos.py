"""Seeded faults against two replicas that serve cells, UEs and devices, with every answer checked.

    python -m harness.chaos --store redis --faults 100

While the store keeps its writes, a cell's answer must be that of a lone service that met no
fault. After a store fault it must be the lone service's for a history that the answer owns up
to: an earlier state plus its gap, or a fresh start. A slot that entered twice would match neither.
"""

import argparse
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx

from harness.chaos_traffic import GROUPS, Cells, Episodes, Senders
from harness.faults import FAULTS, Fleet
from harness.processes import Service
from models.reports.results import ResultTable
from slotcast.tables import show


class Chaos:
    def __init__(self, fleet, lone, cells, rng):
        self.fleet, self.rng = fleet, rng
        self.cells, self.senders, self.episodes = Cells(lone, cells), Senders(), Episodes()
        self.counts = Counter()
        self.all_durable = True  # every answer since the replicas last settled
        self.store_lost_writes = False

    def _post(self, path, body, replica):
        """The replica that answered, and its answer. If the first is down, the other is tried."""
        for each in sorted(self.fleet.replicas, key=lambda it: it is not replica):
            try:
                return each, each.post(path, json=body).raise_for_status().json()
            except httpx.TransportError:
                self.counts["requests_sent_again"] += 1
        raise AssertionError("no replica answered")

    def send(self, first_try=None, resets=True):
        """The next update of every cell, UE and device, in requests at once to random replicas."""
        if resets and self.rng.random() < 0.1:
            self.cells.reset_next(cells := self.cells.alike(self.rng))
            self.counts["resets"] += len(cells)
        others = {} if self.senders.finished else self.senders.bodies(self.senders.sent)
        requests = [("/slots", {"updates": self.cells.bodies(it)}) for it in self.cells.groups]
        requests += others.items()
        targets = [first_try or self.rng.choice(self.fleet.running()) for _ in requests]
        with ThreadPoolExecutor(len(requests)) as pool:
            answered = list(pool.map(self._post, *zip(*requests, strict=True), targets))
        results = [answer["results"] for _, answer in answered[:GROUPS]]
        self.all_durable &= all(each.get("durable") for group in results for each in group)
        self.cells.check(results, self.all_durable and not self.store_lost_writes)
        for path, (replica, answer) in zip(others, answered[GROUPS:], strict=True):
            self.senders.accepted(path, replica, answer)
        self.senders.sent += bool(others)

    def _delete(self, paths):
        for path in paths:
            while self.rng.choice(self.fleet.replicas).delete(path).status_code != 204:
                self.fleet.settle()
        self.counts["deletes"] += len(paths)

    def delete_some(self):
        cells = range(len(self.cells.ids)) if self.cells.finished else self.cells.alike(self.rng)
        if self.cells.finished or self.rng.random() < 0.3:
            cell_ids = [self.cells.ids[cell] for cell in cells]
            self._delete([f"/cells/{cell_id}" for cell_id in cell_ids])
            for replica in self.fleet.replicas:
                assert {replica.get(f"/cells/{it}").status_code for it in cell_ids} == {404}
            self.episodes.check(replica)
            self.episodes.forget(cell_ids)
            self.cells.begin() if self.cells.finished else self.cells.were_deleted(cells)
        if self.senders.finished:
            self._delete(self.senders.delete_paths())
            self.senders.were_deleted()
            for replica in self.fleet.replicas:
                self.senders.check(replica)

    def suffer(self, fault):
        self.send(resets=False)
        self.delete_some()
        self.send()
        fault(self)
        self.fleet.settle()
        self.send()
        self.fleet.settle()
        if self.store_lost_writes:
            self.senders.forgive()
        self.senders.check(self.rng.choice(self.fleet.replicas))
        self.episodes.check(self.rng.choice(self.fleet.replicas), not self.store_lost_writes)
        self.all_durable, self.store_lost_writes = True, False


def run(store, plan, lone, cells=300, seed=0):
    """Raises if a promise is broken."""
    with ExitStack() as stack:
        chaos = Chaos(Fleet(store, stack), lone, cells, random.Random(seed))
        for fault in plan:
            chaos.suffer(fault)
    checked = {
        "uplinks_and_tas_checked": chaos.senders.checked,
        "events_checked": chaos.episodes.checked,
    }
    return {"faults": len(plan), **chaos.cells.counts, **chaos.counts, **checked}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--store", choices=FAULTS, default="redis")
    for name, default in (("faults", 100), ("cells", 300), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    kinds = FAULTS[options.store]
    plan = [kinds[number % len(kinds)] for number in range(options.faults)]
    random.Random(options.seed).shuffle(plan)
    with Service() as lone:
        counts = run(options.store, plan, lone, options.cells, options.seed)
    rows = [{"figure": name.replace("_", " "), "count": n} for name, n in counts.items()]
    show([ResultTable("chaos", "Every answer was explained", rows)])


if __name__ == "__main__":
    main()
