"""Seeded faults against two replicas, with every answer checked against an uninterrupted service.

    python -m harness.chaos --store redis --faults 200

While the store keeps its writes, an answer must be the lone service's for all the slots sent.
After a store fault it must be the lone service's for a history that the answer owns up to: an
earlier state plus its gap, or a fresh start. A slot that entered twice would match neither.
"""

import argparse
import random
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

import httpx

from harness.cells import assert_same_forecast, post, post_bulk, update
from harness.faults import FAULTS, Fleet
from harness.processes import Service
from models.reports.results import ResultTable, show

CELLS = 4
WARM_TICKS = 20
LAST_TICK = 90  # then the cells are reset, which keeps the histories short


class Chaos:
    def __init__(self, fleet, lone, rng):
        self.fleet, self.lone, self.rng = fleet, lone, rng
        self.counts = Counter()
        self.slowest_not_durable_s = 0.0
        self.store_kept_its_writes = True
        self.reset()

    def reset(self):
        bodies = [update(0, WARM_TICKS * 100, c, cell_id=str(c), reset=True) for c in range(CELLS)]
        while not all(answer["durable"] for answer in post_bulk(self.fleet.replicas[0], bodies)):
            self.fleet.settle()
        for replica in self.fleet.replicas:  # so that none holds a state from before the reset
            post_bulk(replica, bodies)
        self.tick = WARM_TICKS
        self.latest = [tuple(range(WARM_TICKS))] * CELLS
        # By cell and next tick: every history that an answer was found to have.
        self.known = defaultdict(set, {(c, self.tick): {self.latest[c]} for c in range(CELLS)})

    def bodies(self):
        start = self.tick * 100
        return [update(start, start + 100, c, cell_id=str(c)) for c in range(CELLS)]

    def send(self, first_try=None):
        """The next update of every cell, to a random replica, retried until one answers."""
        replica = first_try
        while True:
            replica = replica or self.rng.choice(self.fleet.running())
            started = time.perf_counter()
            try:
                answers = post_bulk(replica, self.bodies())
                break
            except httpx.TransportError:
                self.counts["retried_requests"] += 1
                replica = None
        if not all(answer["durable"] for answer in answers):
            self.store_kept_its_writes = False
            self.slowest_not_durable_s = max(
                self.slowest_not_durable_s, time.perf_counter() - started
            )
        for cell, answer in enumerate(answers):
            self.check(cell, answer)
        self.tick += 1

    def check(self, cell, answer):
        whole = (*self.latest[cell], self.tick)
        candidates = [whole] if answer["gap_slots"] == 0 else []
        if not self.store_kept_its_writes:
            gap_ticks = answer["gap_slots"] // 100
            earlier = self.known[cell, self.tick - gap_ticks] if gap_ticks <= 4 else ()
            candidates += [(*history, self.tick) for history in sorted(earlier)] + [(self.tick,)]
        history = next((h for h in candidates if self.matches(cell, h, answer)), None)
        assert history, f"cell {cell}, tick {self.tick}: no history explains the answer"
        self.latest[cell] = history
        self.known[cell, self.tick + 1].add(history)
        self.counts["answers"] += 1
        self.counts["held_to_tier_1"] += self.store_kept_its_writes
        self.counts["not_durable"] += not answer["durable"]
        self.counts["with_gap"] += answer["gap_slots"] > 0
        self.counts["warming_again"] += len(history) == 1

    def matches(self, cell, history, answer):
        parts = [update(tick * 100, tick * 100 + 100, cell) for tick in history]
        body = {
            name: [n for part in parts for n in part[name]] for name in ("succeeded", "collided")
        }
        body |= {"start_slot": (self.tick + 1 - len(history)) * 100, "preambles": 54, "reset": True}
        try:
            assert_same_forecast(answer, post(self.lone, str(cell), body))
        except AssertionError:
            return False
        return True

    def suffer(self, fault):
        fault(self)
        self.fleet.settle()
        self.send()
        self.fleet.settle()
        self.store_kept_its_writes = True
        for _ in range(2):
            self.send()
        if self.tick > LAST_TICK:
            self.reset()


def run(store, faults, seed):
    """Each kind of fault in turn, in shuffled order. Raises if a promise is broken."""
    rng = random.Random(seed)
    with ExitStack() as stack:
        chaos = Chaos(Fleet(store, stack), stack.enter_context(Service()), rng)
        kinds = FAULTS[store]
        plan = [kinds[number % len(kinds)] for number in range(faults)]
        rng.shuffle(plan)
        for fault in plan:
            chaos.suffer(fault)
    slowest = {"slowest_not_durable_s": chaos.slowest_not_durable_s}
    return {"store": store, "faults": faults, **chaos.counts, **slowest}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--store", choices=FAULTS, default="redis")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    show([ResultTable("chaos", "Every answer was explained", [run(**vars(parser.parse_args()))])])
