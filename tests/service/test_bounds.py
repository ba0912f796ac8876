import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor, as_completed

import psutil
import pytest

from harness.cells import post, post_bulk, update
from harness.heads import post_head
from harness.processes import Service, wait_until


def connect(replica):
    return socket.create_connection(("127.0.0.1", replica.http.base_url.port), timeout=60)


def resident_mb(replica):
    return psutil.Process(replica.process.pid).memory_info().rss / 1e6


def test_streams_past_the_limit_get_429(start):
    replica = start(Service(max_streams=2))
    post_bulk(replica, [update(0, 100, cell_id=name) for name in "ab"])
    response = replica.post("/cells/c/slots", json=update(0, 100))
    assert (response.status_code, response.headers["retry-after"]) == (429, "1")
    assert post(replica, "a", update(100, 200))["durable"]


def test_a_cell_evicted_from_memory_carries_on_from_the_store(start):
    replica = start(Service(cache_streams=2))
    post_bulk(replica, [update(0, 6000, cell_id=name) for name in "abcde"])
    assert replica.metric("slotcast_cached_streams", kind="cell") == 2
    answers = post_bulk(replica, [update(6000, 6100, cell_id=name) for name in "abcde"])
    assert {(answer["status"], answer["gap_slots"]) for answer in answers} == {("ready", 0)}


def test_bulk_requests_that_wait_too_long_are_shed_untouched(start, redis):
    replica = start(Service(redis_url=redis.url, max_wait_s=0.1))
    body = update(0, 100)  # now: simulating it later would outlast the store's patience

    def send(batch):
        updates = [body | {"cell_id": f"{batch}-{n}"} for n in range(50)]
        return batch, replica.post("/slots", json={"updates": updates})

    redis.send(signal.SIGSTOP)  # holds up the requests that got a turn
    with ThreadPoolExecutor(8) as pool:
        results = as_completed([pool.submit(send, batch) for batch in range(8)])
        shed = [next(results).result() for _ in range(5)]
        redis.send(signal.SIGCONT)
        assert [future.result()[1].status_code for future in results] == [200] * 3
    for batch, response in shed:
        assert (response.status_code, response.json()["error"]["code"]) == (503, "overloaded")
        assert replica.get(f"/cells/{batch}-0").status_code == 404


def test_clients_that_do_not_read_large_answers_are_refused_early_and_then_dropped(start):
    replica = start(Service(client_timeout_s=3))
    before_mb = resident_mb(replica)

    def ask(batch):
        wide = update(0, 1, horizon_slots=400, coverage=0.9)
        body = json.dumps({"updates": [wide | {"cell_id": f"{batch}-{n}"} for n in range(2000)]})
        connection = start(connect(replica))
        connection.sendall(post_head("/slots", len(body)) + b"\r\n" + body.encode())
        return connection

    statuses = [int(connection.recv(12)[9:]) for connection in [ask(n) for n in range(18)]]
    assert set(statuses) == {200, 503}
    assert resident_mb(replica) - before_mb < 600
    assert replica.get(f"/cells/{statuses.index(503)}-0").status_code == 404
    assert len(post_bulk(replica, [update(0, 100, cell_id=str(n)) for n in range(250)])) == 250
    wait_until(lambda: ask("later").recv(12).endswith(b"200"), what="the stalled to be dropped")


@pytest.mark.parametrize(
    ("media", "body", "status"),
    [
        ("msgpack", b"\xdd\x00\x7a\x12\x00" + b"\x80" * 8_000_000, 413),
        ("msgpack", b"\xdc\x00\x85" + (b"\xdc\xea\x60" + b"\x90" * 60_000) * 133, 413),
        ("msgpack", b"\xdc\xff\xff" * 900, 400),
        ("json", b"[" + b"[]," * 2_000_000 + b"[]]", 413),
    ],
    ids=["empty maps", "arrays of empty arrays", "arrays that claim too much", "JSON"],
)
def test_a_body_that_would_expand_hugely_is_refused(service, media, body, status):
    headers = {"content-type": f"application/{media}"}
    assert service.post("/slots", content=body, headers=headers).status_code == status


def test_past_the_limit_the_longest_idle_connection_makes_room(start):
    replica = start(Service(max_connections=3))
    idle = [start(connect(replica)) for _ in range(3)]
    assert replica.get("/healthz").status_code == 200
    assert idle[0].recv(1) == b""
    idle[1].sendall(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n")
    assert idle[1].recv(12) == b"HTTP/1.1 200"


def test_a_connection_in_the_middle_of_an_update_does_not_make_room(start):
    replica, body = start(Service(max_connections=3)), json.dumps(update(0, 100)).encode()
    busy, idle = (start(connect(replica)) for _ in range(2))
    busy.sendall(post_head("/cells/a/slots", len(body)) + b"\r\n")
    replica.get("/healthz")
    start(connect(replica))
    assert idle.recv(1) == b""
    busy.sendall(body)
    assert busy.recv(12) == b"HTTP/1.1 200"
