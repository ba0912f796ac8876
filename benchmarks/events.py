"""The delay from an update to its event, on the stream and at the webhook, in a fleet under load.

python -m benchmarks.events [--cells 10000] [--seconds 20] [--sqlite]

Every cell posts each half second, as columns. At each tick a few of them turn congested. The delay
runs from just before their request is sent to when the listener has `congestion.started`.
"""

import argparse
import signal
import threading
import time
from contextlib import ExitStack

import numpy as np

from harness.cells import post_msgpack
from harness.listeners import Endpoint, listening
from harness.processes import Redis, Service

TICK_S, SLOTS, PREAMBLES = 0.5, 100, 54
CELLS_A_REQUEST = 1000
WARM_TICKS = 4
CONGESTED_A_TICK = 20
CPU = "slotcast_process_cpu_seconds_total"
CALM, CONGESTED = (5, 0), (2, 51)  # succeeded and collided, in each slot


def post_tick(service, cell_ids, tick, congested):
    counts = np.where(congested[:, None], CONGESTED, CALM).astype(np.uint8)
    body = {"cell_id": cell_ids, "start_slot": tick * SLOTS, "preambles": PREAMBLES}
    body["succeeded"], body["collided"] = (each.repeat(SLOTS).tobytes() for each in counts.T)
    return post_msgpack(service, "/slots/columns", body)["congestion"]["flag"]


def drive(service, cells, ticks):
    """When each flagged cell's first flagged update was sent, and how far the feed fell behind."""
    cell_ids = [f"cell-{n}" for n in range(cells)]
    turns_at = WARM_TICKS + np.random.default_rng(0).permutation(cells) // CONGESTED_A_TICK
    sent_at, began = {}, time.monotonic()
    for tick in range(WARM_TICKS + ticks):
        for first in range(0, cells, CELLS_A_REQUEST):
            due, rows = (
                began + (tick + first / cells) * TICK_S,
                slice(first, first + CELLS_A_REQUEST),
            )
            time.sleep(max(due - time.monotonic(), 0))
            now = time.monotonic()
            flags = post_tick(service, cell_ids[rows], tick, turns_at[rows] <= tick)
            for row in np.flatnonzero(flags):
                sent_at.setdefault(cell_ids[first + row], now)
    return sent_at, now - due


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cells", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--sqlite", action="store_true", help="in place of Redis")
    options = parser.parse_args()
    streamed = {}

    def listen():
        with listening(
            service, options.seconds + 60, params={"type": "congestion.started"}
        ) as events:
            for event in events:
                streamed.setdefault(event["subject"], time.monotonic())

    with ExitStack() as stack:
        store = {} if options.sqlite else {"redis_url": stack.enter_context(Redis()).url}
        endpoint = stack.enter_context(Endpoint())
        service = stack.enter_context(Service(**store, **endpoint.settings))
        listener = threading.Thread(target=listen)
        listener.start()
        ticks = round(options.seconds / TICK_S)
        cpu_s = -service.metric(CPU)
        sent_at, behind_s = drive(service, options.cells, ticks)
        cpu_s += service.metric(CPU)
        time.sleep(2)
        service.stop(signal.SIGTERM)
        listener.join()

    posted = {each.event["subject"]: each.at for each in reversed(endpoint.attempts)}
    print(
        f"{options.cells:,} cells; {len(sent_at)} flagged; the feed ended {behind_s:.2f} s behind"
    )
    print(f"The service needs {cpu_s / (WARM_TICKS + ticks) / TICK_S:.0%} of a core at this pace")
    print("listener  events  median, s  99%, s  longest, s")
    for name, heard_at in (("stream", streamed), ("webhook", posted)):
        delays_s = [heard_at[each] - at for each, at in sent_at.items() if each in heard_at]
        median, nearly_all, longest = np.percentile(delays_s, [50, 99, 100])
        print(f"{name:8}  {len(delays_s):6}  {median:9.3f}  {nearly_all:6.3f}  {longest:10.3f}")


if __name__ == "__main__":
    main()
