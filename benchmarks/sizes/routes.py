"""Each route's time as a client sees it, and what it makes other cells' updates wait."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import msgspec
import orjson

from benchmarks import devices_cost
from benchmarks.cost import post_all
from benchmarks.devices_intake import fleet, taken
from benchmarks.throughput import fill
from benchmarks.wrk import DRIVER_CORE, SERVER_CORE
from harness.cells import as_columns, update
from harness.mosquitto import Mosquitto
from harness.processes import Redis, Service, wait_until
from loadgen.devices import bodies
from models.devices.history import CAPACITY
from models.reports.results import ResultTable

JSON = {"content-type": "application/json"}
MSGPACK = {"content-type": "application/msgpack"}
NOW = devices_cost.START_S + CAPACITY * devices_cost.PERIOD_S
_names = map(str, itertools.count())


def milliseconds(call, *arguments, **options):
    started = time.perf_counter()
    call(*arguments, **options).raise_for_status()
    return (time.perf_counter() - started) * 1000


def post_ms(replicas, path, make_body):
    """The median of nine requests, sent to the replicas in turn."""
    return median(
        milliseconds(replica.post, path, content=orjson.dumps(make_body(tick)), headers=JSON)
        for tick, replica in zip(range(9), itertools.cycle(replicas))
    )


def get_ms(service, path, repeats=5):
    return median(milliseconds(service.get, path) for _ in range(repeats))


def rach_updates(one, other):
    rng = random.Random(0)

    def bulk(sizes, options=dict, replicas=(one,)):
        name = next(_names)

        def body(tick):
            return {
                "updates": [
                    update(
                        tick * n, (tick + 1) * n, cell % 4, cell_id=f"{name}-{cell}", **options()
                    )
                    for cell, n in enumerate(sizes)
                ]
            }

        return post_ms(replicas, "/slots", body)

    def columns_ms(cells, ticks, **fields):
        name = next(_names)
        body = as_columns([update(0, 100, n % 4, cell_id=f"{name}-{n}") for n in range(cells)])
        sent = (body | fields | {"start_slot": 100 * tick} for tick in range(ticks))
        return median(
            milliseconds(one.post, "/slots/columns", content=content, headers=MSGPACK)
            for content in map(msgspec.msgpack.encode, sent)
        )

    def mixed():
        return {"horizon_slots": rng.randint(1, 400)}

    def in_full():
        return {"coverage": 0.9, "barring": {"pass_probability": rng.choice([1, 0.5])}}

    def binned():
        return {"bin_slots": 100, "succeeded": [rng.uniform(0, 900)], "collided": [70.5]}

    return {
        "/slots: one update of 6,000 slots": lambda k: bulk([6000 * k]),
        "/slots: 200 updates": lambda k: bulk([100] * 200 * k),
        "/slots/columns: 200 updates": lambda k: columns_ms(200 * k, 9),
        "/slots/columns: 200 new cells, each raising an event": lambda k: columns_ms(
            200 * k, 1, succeeded=bytes(20_000 * k), collided=bytes([54]) * 20_000 * k
        ),
        "/slots/columns: 20 warm-ups of 2,000 slots": lambda k: columns_ms(
            20 * k, 1, succeeded=bytes([9]) * 40_000 * k, collided=bytes(40_000 * k)
        ),
        "/events: a page of 100": lambda k: get_ms(one, f"/events?limit={100 * k}"),
        "/slots: 200, mixed lengths and horizons": lambda k: bulk(
            rng.choices(range(1, 200), k=200 * k), mixed
        ),
        "/slots: 200, intervals and advice": lambda k: bulk([100] * 200 * k, in_full),
        "/slots: 200, in bins": lambda k: bulk([100] * 200 * k, binned),
        "/slots: 200, each time to the other replica": lambda k: bulk(
            [100] * 200 * k, replicas=(one, other)
        ),
    }


def rach_reads(service):
    filled = cache(lambda k: fill(service, 10_000 * k))

    def read(path, repeats=5):
        return lambda k: filled(k) or get_ms(service, path, repeats)

    return {
        "/metrics: 10,000 cells": read("/metrics"),
        "/cells: a page of 1,000 of them": read("/cells?limit=1000&cursor=cell-5"),
        "/cells: a search of all of them": read("/cells?q=nowhere", repeats=1),
        "/cells: the flagged ones": read("/cells?flagged=true"),
        "/cells/{id}: one of them": read("/cells/cell-7"),
        "/live/cell: one of them": read("/live/cell?cell_id=cell-7"),
        "/live/ranking: all of them": read("/live/ranking", repeats=1),
    }


def timing_advance(service):
    rng = random.Random(0)

    def sighting():
        return {"ta_index": rng.randint(5, 30), "rsrp_dbm": rng.uniform(-110, -80)}

    @cache
    def cell_of(ues):
        seen = [{"cell_id": f"ta-{ues}", "ue_id": str(n), **sighting()} for n in range(ues)]
        post_all(service, [("/ta/observe", body) for body in seen], 64)
        return f"ta-{ues}"

    def of_a_ue(path, k, **fields):
        ids = {"cell_id": cell_of(1000 * k), "ue_id": "7"}
        return post_ms([service], path, lambda _: {**ids, "rsrp_dbm": -90, **fields})

    def in_bulk(path, k, **fields):
        ids = [{"cell_id": cell_of(1000 * k), "ue_id": str(n)} for n in range(100 * k)]
        body = {"requests": [{**each, "rsrp_dbm": -90, **fields} for each in ids]}
        return post_ms([service], path, lambda _: body)

    return {
        "/ta/predict: a history of 100": lambda k: post_ms(
            [service],
            "/ta/predict",
            lambda _: {"rsrp_dbm": -90, "history": [sighting() for _ in range(100 * k)]},
        ),
        "/ta/predict: in a cell of 1,000 UEs": lambda k: of_a_ue("/ta/predict", k),
        "/ta/observe: in that cell": lambda k: of_a_ue("/ta/observe", k, ta_index=12),
        "/ta/predict/bulk: 100": lambda k: in_bulk("/ta/predict/bulk", k),
        "/ta/observe/bulk: 100": lambda k: in_bulk("/ta/observe/bulk", k, ta_index=12),
        "DELETE /cells/{id}: that cell, with its TAs": lambda k: milliseconds(
            service.delete, f"/cells/{cell_of(1000 * k)}"
        ),
    }


def devices(service):
    filled = cache(lambda k: devices_cost.fill(service, range(2000 * k)))

    def uplinks(k):
        def body(tick):
            sent = (devices_cost.uplink(n, CAPACITY + 10 * k + tick) for n in range(200 * k))
            return {"uplinks": [bodies.plain(*each) for each in sent]}

        return filled(k) or post_ms([service], "/devices/uplinks", body)

    def webhook(path, build, receptions):
        def measure(k):
            def body(tick):
                event = build(*devices_cost.uplink(1999, CAPACITY + 100 * k + tick))
                receptions(event).extend(receptions(event) * (10 * k - 1))
                return event

            return filled(k) or post_ms([service], path, body)

        return measure

    def read(path):
        return lambda k: filled(k) or get_ms(service, path)

    return {
        "/devices/uplinks: 200": uplinks,
        "/lorawan/chirpstack: heard by 10 gateways": webhook(
            "/lorawan/chirpstack", bodies.chirpstack, lambda event: event["rxInfo"]
        ),
        "/lorawan/tts: heard by 10 gateways": webhook(
            "/lorawan/tts", bodies.tts, lambda event: event["uplink_message"]["rx_metadata"]
        ),
        "/devices/{id}: one of 2,000 devices": read(f"/devices/{7:016x}?within_s=60&time={NOW}"),
        "/devices: a page of 1,000 of them": read(f"/devices?limit=1000&within_s=60&time={NOW}"),
        "/devices: the overdue ones": read(f"/devices?overdue=true&time={NOW}"),
        "/lorawan/load: all of them": read(f"/lorawan/load?time={NOW}"),
        "/lorawan/profiles: all of them": read("/lorawan/profiles"),
    }


def mqtt(redis_url):
    def heard_ms(k):
        topic = "application/1/device/1/event/up"
        messages = [(topic, orjson.dumps(bodies.chirpstack(*each))) for each in fleet(500 * k, 10)]
        with (
            TemporaryDirectory() as folder,
            Mosquitto(Path(folder)) as broker,
            Service(SERVER_CORE, redis_url=f"{redis_url}/{k}", **broker.settings) as service,
        ):
            wait_until(lambda: service.metric("slotcast_mqtt_connected"))
            started = time.perf_counter()
            broker.publish(messages)
            wait_until(lambda: taken(service) == len(messages), 120)
            return (time.perf_counter() - started) * 1000

    return {"MQTT: 500 uplinks, published and stored": heard_ms}


def repetition(service):
    def select(k):
        body = {"sinr_db": [random.uniform(-15, -5) for _ in range(24 * k)], "ce_mode": "B"}
        return post_ms([service], "/repetition/select", lambda _: body)

    return {"/repetition/select: 24 subcarriers": select}


def slowest_update_ms(service, disturb):
    """What one cell's updates suffer while another client keeps the service busy."""
    with ThreadPoolExecutor(1) as pool:
        busy, times = pool.submit(disturb), []
        while not (times and busy.done()):
            body = update(0, 100, reset=True, start_slot=len(times))
            times.append(milliseconds(service.post, "/cells/bystander/slots", json=body))
        busy.result().raise_for_status()
    return max(times)


def stalls(one, other):
    warm_ups = orjson.dumps({"updates": [update(0, 60000, cell_id=f"w{n}") for n in range(25)]})
    bins = {"start_slot": 0, "preambles": 54, "bin_slots": 60_000, "occupied": [500_000]}
    backfill = {"updates": [bins | {"cell_id": f"b{n}"} for n in range(2000)]}
    disturbances = {
        "2,000 backfills of 60,000 slots in one bin": (
            one,
            lambda: one.post("/slots", json=backfill),
        ),
        "25 warm-ups of 60,000 slots in one request": (
            one,
            lambda: one.post("/slots", content=warm_ups, headers=JSON),
        ),
        "/metrics of 100,000 cells": (one, lambda: one.get("/metrics")),
        "ranking 100,000 cells": (other, lambda: other.get("/live/ranking")),
        "the first /openapi.json": (other, lambda: other.get("/openapi.json")),
    }
    rows = [
        {"during": name, "slowest_update_ms": slowest_update_ms(*case)}
        for name, case in disturbances.items()
    ]
    return ResultTable("stalls", "Another cell's updates", rows)


def fixed(service):
    """Start-up, and the routes that take no input."""
    starts = []
    for _ in range(5):
        service.stop()
        starts.append(milliseconds(lambda: service.start().get("/readyz")))
    paths = ("/", "/healthz", "/readyz", "/models", "/docs", "/openapi.json")
    row = {"start-up": median(starts)} | {path: get_ms(service, path) for path in paths}
    return ResultTable("fixed", "Milliseconds", [row])


def tables(only):
    with Redis("--appendonly", "no", prefix=DRIVER_CORE) as redis:
        replicas = [Service(SERVER_CORE, redis_url=redis.url, stale_after_s=3600) for _ in range(2)]
        with replicas[0] as one, replicas[1] as other:
            cases = rach_updates(one, other) | rach_reads(one) | timing_advance(one)
            cases |= devices(one) | mqtt(redis.url) | repetition(one)
            cases = {name: measure for name, measure in cases.items() if only in name}
            small, large = ([measure(k) for measure in cases.values()] for k in (1, 10))
            rows = [
                {"case": name, "small_ms": small_ms, "large_ms": large_ms}
                for name, small_ms, large_ms in zip(cases, small, large, strict=True)
            ]
            return [
                ResultTable("routes", "Routes", rows),
                *([] if only else [stalls(one, other), fixed(one)]),
            ]
