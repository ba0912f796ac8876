import json
import re
import signal
import socket
import time
from contextlib import ExitStack
from functools import partial
from http.client import HTTPResponse

import pytest

from harness.cells import update
from harness.heads import post_head
from harness.processes import Service, wait_until

BODY = b'{"updates": []}'
HEAD = post_head("/slots", len(BODY))


@pytest.fixture
def connection(service):
    with socket.create_connection(("127.0.0.1", service.http.base_url.port), timeout=30) as opened:
        yield opened


def until_closed(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def statuses(answers):
    return [int(status) for status in re.findall(rb"HTTP/1.1 (\d{3}) ", answers)]


def test_a_client_that_expects_100_continue_gets_it(connection):
    connection.sendall(HEAD + b"expect: 100-continue\r\nconnection: close\r\n\r\n")
    assert connection.recv(4096).startswith(b"HTTP/1.1 100 ")
    connection.sendall(BODY)
    assert until_closed(connection).endswith(b'{"results":[]}')


def test_pipelined_requests_are_each_answered(connection):
    last = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n"
    connection.sendall(
        HEAD + b"\r\n" + BODY + b"DELETE /cells/none HTTP/1.1\r\nhost: localhost\r\n\r\n" + last
    )
    assert statuses(until_closed(connection)) == [200, 204, 200]


def single(cell_id, start_slot, headers=b"", values=100, **fields):
    """An update's head and body. Such a request takes the shortcut."""
    body = json.dumps(update(start_slot, start_slot + values, **fields)).encode()
    return post_head(f"/cells/{cell_id}/slots", len(body)) + headers + b"\r\n", body


@pytest.mark.parametrize("piece_bytes", [90, 700, 10_000])
def test_pipelined_updates_are_applied_once_and_answered_in_order(
    service, connection, new_id, piece_bytes
):
    def timed(status):
        labels = {"route": "/cells/{cell_id}/slots", "status": status}
        return service.metric("slotcast_request_duration_seconds_count", **labels)

    cell_id, before = new_id(), (timed("200"), timed("409"))
    requests = [single(cell_id, slot) for slot in (0, 100, 0, 200)]
    requests.append(single(cell_id, 300, b"connection: close\r\n"))
    sent = b"".join(map(b"".join, requests))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for start in range(0, len(sent), piece_bytes):
        connection.sendall(sent[start : start + piece_bytes])
        time.sleep(0.001)
    answers = until_closed(connection).split(b"HTTP/1.1 ")[1:]
    assert [answer[:3] for answer in answers] == [b"200", b"200", b"409", b"200", b"200"]
    bodies = [json.loads(answer.partition(b"\r\n\r\n")[2]) for answer in answers]
    assert [body.get("next_slot") for body in bodies] == [100, 200, None, 300, 400]
    assert not any(body.get("replayed") for body in bodies)
    assert (timed("200") - before[0], timed("409") - before[1]) == (4, 1)


def test_an_update_that_expects_100_continue_gets_it(connection, new_id):
    head, body = single(new_id(), 0, b"expect: 100-continue\r\nconnection: close\r\n")
    connection.sendall(head)
    assert connection.recv(4096).startswith(b"HTTP/1.1 100 ")
    connection.sendall(body)
    assert until_closed(connection).startswith(b"HTTP/1.1 200 ")


def test_a_client_that_leaves_has_only_its_whole_updates_applied(start, redis):
    replica = start(Service(redis_url=redis.url))
    left = partial(replica.metric, "slotcast_request_duration_seconds_count", status="499")
    behind = b"".join(single("pipelined", 0, b"expect: 100-continue\r\n") + single("behind", 0))
    sent = b"".join(single("cut", 0))[:-1], b"".join(single("whole", 0)), behind
    redis.client.client_pause(500)  # so that they have left before their answers are ready
    for requests in (*sent, b"GET /cells/whole HTTP/1.1\r\nhost: localhost\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", replica.http.base_url.port)) as leaving:
            leaving.sendall(requests)
    wait_until(lambda: left() == 4, what="each to be counted as left")
    listed = {cell["cell_id"] for cell in replica.get("/cells").json()["cells"]}
    assert listed == {"whole", "pipelined"}
    assert "Traceback" not in replica.log


def test_connections_with_only_updates_are_kept_until_they_stall(start):
    replica = start(Service(client_timeout_s=0.3))
    address, (head, body) = ("127.0.0.1", replica.http.base_url.port), single("a", 0)
    kept, stalled = (start(socket.create_connection(address, 30)) for _ in range(2))
    kept.sendall(head + body)
    assert kept.recv(65536).startswith(b"HTTP/1.1 200 ")
    stalled.sendall(head + body[:-1])
    assert stalled.recv(1) == b""
    kept.sendall(head + body)
    assert kept.recv(65536).startswith(b"HTTP/1.1 200 ")


def test_a_connection_is_idle_only_once_a_request_is_whole(start):
    replica = start(Service(client_timeout_s=0.3))
    address, (head, body) = ("127.0.0.1", replica.http.base_url.port), single("a", 0)
    kept, stalled = (start(socket.create_connection(address, 30)) for _ in range(2))
    kept.sendall(head.replace(b"application/json", b"text/plain"))
    refusal = HTTPResponse(kept)
    refusal.begin()
    assert (refusal.status, bool(refusal.read())) == (415, True)
    kept.sendall(body)
    stalled.sendall(head + body + head[:20])
    assert statuses(until_closed(stalled)) == [200]
    kept.sendall(head + body)
    assert kept.recv(65536).startswith(b"HTTP/1.1 200 ")


def test_an_update_under_way_at_a_stop_is_answered_and_its_connection_closed(start):
    replica = start(Service())
    address, (head, body) = ("127.0.0.1", replica.http.base_url.port), single("a", 0)
    begun, idle = (start(socket.create_connection(address, 30)) for _ in range(2))
    begun.sendall(head + body[:9])
    replica.get("/healthz")  # by when it has taken both
    replica.send(signal.SIGTERM)
    assert idle.recv(1) == b""
    begun.sendall(body[9:])
    answer = until_closed(begun)
    assert answer.startswith(b"HTTP/1.1 200 ")
    assert b"connection: close" in answer


def test_many_cells_may_post_long_totals_on_the_same_tick(service, new_id):
    address, totals = ("127.0.0.1", service.http.base_url.port), {"bin_slots": 2000}
    with ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(700)]
        service.send(signal.SIGSTOP)  # so that it finds them all at once
        try:
            for client in clients:
                client.sendall(b"".join(single(new_id(), 0, values=1, **totals)))
        finally:
            service.send(signal.SIGCONT)
        assert {client.recv(12) for client in clients} == {b"HTTP/1.1 200"}


def test_what_is_not_http_gets_a_400(connection):
    connection.sendall(b"hello\r\n\r\n")
    assert until_closed(connection).startswith(b"HTTP/1.1 400 ")


@pytest.mark.parametrize("hosts", [b"", b"host: localhost\r\nhost: localhost\r\n"])
def test_an_update_without_exactly_one_host_is_refused(service, connection, new_id, hosts):
    head, body = single(cell_id := new_id(), 0)
    connection.sendall(head.replace(b"host: localhost\r\n", hosts) + body)
    answer = until_closed(connection)
    assert statuses(answer) == [400]
    assert b"Host header" in answer
    assert service.get(f"/cells/{cell_id}").status_code == 404


def test_http_1_0_needs_no_host(connection):
    connection.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
    assert statuses(until_closed(connection)) == [200]


def test_a_post_that_offers_h2c_keeps_its_body_and_its_connection(connection):
    offer = (
        b"connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAMAAABk\r\n\r\n"
    )
    connection.sendall(HEAD + offer)
    connection.sendall(BODY + HEAD + offer + BODY + HEAD + b"connection: close\r\n\r\n" + BODY)
    assert until_closed(connection).count(b'{"results":[]}') == 3


@pytest.mark.parametrize(
    "head",
    [
        b"GET /" + b"a" * 40_000,
        b"GET /healthz HTTP/1.1\r\nhost: localhost\r\nx: " + b"a" * 40_000,
        b"GET /healthz HTTP/1.1\r\nhost: localhost\r\nx: " + b"a" * 40_000 + b"\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n" + b"x: a\r\n" * 200,
        b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n" + b"x: a\r\n" * 200 + b"\r\n",
    ],
    ids=["endless URL", "endless header", "long header", "endless headers", "many headers"],
)
def test_a_head_past_its_limits_gets_431_without_waiting_for_its_end(connection, head):
    connection.sendall(head)
    assert connection.recv(4096).startswith(b"HTTP/1.1 431 ")


def test_pipelining_is_bounded(connection):
    connection.sendall(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n" * 200)
    answers = until_closed(connection)
    assert statuses(answers) == [200] * 65 + [503]
    assert b"64 pipelined requests" in answers


@pytest.mark.parametrize(
    ("wrong", "status"),
    [
        (b"}", 400),
        ("GET /cells/é HTTP/1.1\r\nhost: localhost\r\n\r\n".encode(), 400),
        (HEAD.partition(b"content-length")[0] + b"transfer-encoding: chunked\r\n\r\nzz\r\n", 400),
        (b"GET /healthz HTTP/1.1\r\nhost: localhost\r\nx: " + b"a" * 33_000 + b"\r\n\r\n", 431),
    ],
    ids=["stray byte", "raw letter", "bad chunk", "long header"],
)
@pytest.mark.parametrize("updates", [1, 2])
def test_a_refusal_waits_for_the_answers_to_earlier_requests(
    connection, new_id, wrong, status, updates
):
    connection.sendall(b"".join(single(new_id(), 0)) * updates + wrong)
    assert statuses(until_closed(connection)) == [200] * updates + [status]


def test_head_is_answered_without_a_body(service):
    response = service.http.head("/healthz")
    assert (response.status_code, response.content) == (200, b"")
