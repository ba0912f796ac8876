"""A controller for one cell: it sends a total of detected preambles each half second, and obeys.

    python examples/controller.py http://127.0.0.1:8000

The cell is simulated, and its meters report every minute. For a real one, replace the three
lines marked "base station".
"""

import os
import sys

import httpx

from models.rach.simulation.clocked import burst, steady
from models.rach.simulation.simulator import Cell, Simulator

BIN_SLOTS, SLOT_MS, DELAY_S = 50, 10, 5
plain = Cell((), slot_ms=SLOT_MS)
meters = [burst(plain, 1.6, 12, start_s) for start_s in range(15, 360, 60)]
cell = Simulator([Cell((steady(plain, 0.2), *meters), slot_ms=SLOT_MS)], seed=0)
headers = {"authorization": f"Bearer {os.environ.get('SLOTCAST_API_KEY', 'none')}"}

with httpx.Client(base_url=sys.argv[1], headers=headers) as service:
    next_slot, last_line, before = 0, "", cell.outcome()
    for half_seconds in range(1, 721):
        counts = cell.step(BIN_SLOTS)  # base station: the period's counters, and what was in force
        update = {
            "start_slot": next_slot,
            "reset": next_slot == 0,
            "preambles": 54,
            "slot_ms": SLOT_MS,
            "bin_slots": BIN_SLOTS,
            "occupied": [int(counts.succeeded.sum() + counts.collided.sum())],
            "barring": {"pass_probability": counts.pass_percent.mean() / 100, "delay_s": DELAY_S},
            "backoff": {"in_force_ms": int(counts.backoff_ms.max()), "max_ms": 960},
        }
        answer = service.post("/cells/example/slots", json=update).raise_for_status().json()
        next_slot, advice = answer["next_slot"], answer["advice"]
        delay_slots = DELAY_S * 1000 // SLOT_MS
        cell.announce(advice["pass_probability"], advice["time_s"], delay_slots)  # base station
        cell.back_off(advice["backoff_ms"])  # base station

        line = f"pass {advice['pass_probability']:4.0%}  backoff {advice['backoff_ms']:3g} ms"
        if line != last_line:
            burst_in = answer["recurring"] and f"burst in {answer['recurring']['starts_in_s']} s"
            print(f"{next_slot * SLOT_MS / 1000:5.1f} s  {line}  {burst_in or ''}")
        last_line = line
        if half_seconds % 120 == 0:
            now = cell.outcome()
            share = (now.dropped - before.dropped) / (now.arrived - before.arrived)
            print(f"In that minute, {share:.1%} of devices were dropped.\n")
            before = now
