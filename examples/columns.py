"""Many cells in one request, as numpy arrays: the fastest way to use the service.

    python examples/columns.py http://127.0.0.1:8000

The counts are random. Real ones would come from your base stations.
"""

import os
import sys

import httpx
import numpy as np
from msgspec import msgpack

CELLS, SLOTS = 500, 100
cell_ids = [f"example-{number}" for number in range(CELLS)]
load = np.linspace(0.05, 0.4, CELLS)[:, None]
rng = np.random.default_rng(0)
headers = {
    "authorization": f"Bearer {os.environ.get('SLOTCAST_API_KEY', 'none')}",
    "content-type": "application/msgpack",
}

with httpx.Client(base_url=sys.argv[1], headers=headers) as service:
    for tick in range(20):
        occupied = rng.binomial(54, load, (CELLS, SLOTS)).astype(np.uint8)
        body = {
            "cell_id": cell_ids,
            "start_slot": tick * SLOTS,  # one value for all, or a list with one for each
            "reset": tick == 0,
            "preambles": 54,
            "occupied": occupied.tobytes(),  # a byte a count, cell after cell
        }
        response = service.post("/slots/columns", content=msgpack.encode(body))
        if response.is_error:  # of the whole request, which comes as JSON
            sys.exit(response.json()["error"]["message"])
        answer = msgpack.decode(response.content)
        for failed in answer["errors"]:
            print(failed["cell_id"], failed["error"]["message"], file=sys.stderr)

forecast = np.frombuffer(answer["forecast"]["occupied"], "<f4").reshape(CELLS, -1)
for cell in (0, CELLS - 1):
    risk = answer["congestion"]["probability"][cell]
    print(f"{cell_ids[cell]}: {forecast[cell].mean():.1f} preambles a slot, congestion {risk:.0%}")
