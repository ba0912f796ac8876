"""A barring controller for one cell, fed one total of detected preambles per half second.

    python examples/controller.py http://127.0.0.1:8000

The cell is simulated. For a real one, replace the two lines marked "base station".
"""

import os
import sys

import httpx

from models.rach.simulation.scenarios import NAMED
from models.rach.simulation.simulator import Simulator

BIN_SLOTS, SLOT_MS, DELAY_S = 100, 5, 1.5
cell = Simulator([NAMED["storm"]], seed=0)
headers = {"authorization": f"Bearer {os.environ.get('SLOTCAST_API_KEY', 'none')}"}

with httpx.Client(base_url=sys.argv[1], headers=headers) as service:
    next_slot, announced = 0, 1
    for _ in range(120):
        counts = cell.step(BIN_SLOTS)  # base station: the period's counters
        in_force = counts.pass_percent.mean() / 100
        update = {
            "start_slot": next_slot,
            "reset": next_slot == 0,
            "preambles": 54,
            "slot_ms": SLOT_MS,
            "bin_slots": BIN_SLOTS,
            "occupied": [int(counts.succeeded.sum() + counts.collided.sum())],
            "barring": {"pass_probability": in_force, "time_s": 4, "delay_s": DELAY_S},
        }
        answer = service.post("/cells/example/slots", json=update).raise_for_status().json()
        next_slot, advice = answer["next_slot"], answer["advice"]
        if advice["pass_probability"] != announced:
            announced = advice["pass_probability"]
            cell.announce(
                announced, advice["time_s"], int(DELAY_S * 1000 / SLOT_MS)
            )  # base station
            print(f"{next_slot * SLOT_MS / 1000:5.1f} s  pass {announced:.0%}")

print(f"dropped {cell.outcome().dropped_share:.1%} of devices")
