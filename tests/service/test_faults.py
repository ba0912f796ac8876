import os
import signal
import socket
import sys

import pytest

from harness import chaos, faults
from harness.cells import post, post_bulk, redis_key, update
from harness.heads import post_head
from harness.processes import Service, slotcast
from service.state.sqlite_pages import PAGE_BYTES

PLANS = {
    "redis": (
        faults.client_is_slow,
        faults.restart_while_redis_is_away,
        faults.freeze_redis,
        faults.flush_redis,
        faults.fill_redis,
    ),
    "sqlite": (faults.client_vanishes, faults.fill_disk, faults.kill_replica),
    "cluster": (faults.fail_over,),
}


@pytest.mark.parametrize("kind", PLANS)
def test_chaos(need, service, kind):
    need("redis-server")
    counts = chaos.run(kind, PLANS[kind], service, cells=210, seed=1)
    assert counts["held_to_nothing_lost"] > 0
    assert counts["not_durable"] > 0


def test_a_lone_replica_loses_nothing_to_a_frozen_redis(start, redis, service, new_id):
    cell_id, replica = new_id(), start(Service(redis_url=redis.url, store_timeout_s=2))
    for each in (service, replica):
        post(each, cell_id, update(0, 6000))
    redis.send(signal.SIGSTOP)
    for first in (6000, 6100):
        post(service, cell_id, update(first, first + 100))
        assert not post(replica, cell_id, update(first, first + 100))["durable"]
    assert replica.get("/readyz").json() == {"status": "ok", "store": "away"}
    assert not replica.get(f"/cells/{cell_id}").json()["durable"]
    for response in (
        replica.get("/cells"),
        replica.get("/cells/x"),
        replica.get("/events"),
        replica.delete(f"/cells/{cell_id}"),
    ):
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    assert replica.metric("slotcast_not_durable_answers_total", kind="cell") == 2
    assert replica.metric("slotcast_store_outages_total") == 1
    assert replica.metric("slotcast_store_away_seconds_total") > 0

    redis.send(signal.SIGCONT)
    assert replica.stop(signal.SIGTERM) == 0  # it writes back before it exits
    replica.start()
    assert post(replica, cell_id, update(6200, 6300)) == post(service, cell_id, update(6200, 6300))


def test_what_a_replica_takes_after_a_restart_without_redis_is_merged(start, redis):
    replica = start(Service(redis_url=redis.url))

    def observe(at):
        seen = {"cell_id": "site", "ta_index": 12, "rsrp_dbm": -90, "time": 1.7e9 + at}
        requests = [seen | {"ue_id": str(ue)} for ue in range(200)]
        results = replica.post("/ta/observe/bulk", json={"requests": requests}).json()["results"]
        return {(each["durable"], each["history_kept"]) for each in results}

    assert observe(0) == {(True, 1)}
    for cell_id in ("reset", "ready", "flipped", "cut", "retyped"):
        post(replica, cell_id, update(0, 6000))
    replica.stop()  # first, or its audit could mend the records from memory
    redis.client.setrange(redis_key("flipped"), 200, b"\xff\x00\xff")
    redis.client.set(redis_key("cut"), b"short")
    redis.client.delete(redis_key("retyped"))
    redis.client.lpush(redis_key("retyped"), "x")
    redis.stop()
    replica.start()
    assert observe(1) == {(False, 1)}
    post(replica, "reset", update(0, 100, reset=True))
    assert post(replica, "ready", update(6000, 6100))["status"] == "warming"
    redis.start()
    replica.wait_for_store()

    assert observe(2) == {(True, 3)}
    assert post(replica, "reset", update(100, 200))["durable"]
    names = ("ready", "flipped", "cut", "retyped")
    answers = [post(replica, name, update(6100, 6200)) for name in names]
    assert [each["status"] for each in answers] == ["ready", "warming", "warming", "warming"]
    assert all(each["durable"] for each in answers)
    assert replica.metric("slotcast_damaged_snapshots_total") >= 3


def test_after_kill_9_and_a_zeroed_page_all_other_cells_go_on(start, service, new_id, tmp_path):
    cell_id, victim = new_id(), start(Service(state_dir=tmp_path))

    def post_all(first, last):
        body = update(first, last, horizon_slots=1)
        return post_bulk(victim, [body | {"cell_id": f"cell-{n}"} for n in range(200)])

    post_all(0, 100)
    victim.stop(signal.SIGTERM)
    with (tmp_path / "state.sqlite3").open("r+b") as file:
        pages = iter(lambda: file.read(PAGE_BYTES), b"")
        # A table's leaf, and not an index's, with the space, the key and the expiry's first byte.
        page = [it[0] == 0x0D and b"cellcell-100A" in it for it in pages].index(True)
        os.pwrite(file.fileno(), bytes(PAGE_BYTES), page * PAGE_BYTES)
    victim.start()
    answers = post_all(0, 100)
    assert all(answer["durable"] for answer in answers)
    assert 1 <= sum(not answer["replayed"] for answer in answers) <= 8
    assert len(list(tmp_path.glob("damaged-*.sqlite3"))) == 1
    assert victim.metric("slotcast_store_repairs_total") == 1

    for each in (service, victim):
        assert post(each, cell_id, update(0, 6513))["durable"]
    victim.stop(signal.SIGKILL)
    victim.start()
    assert post(victim, cell_id, update(0, 6513))["replayed"]
    assert post(victim, cell_id, update(6513, 6613)) == post(service, cell_id, update(6513, 6613))


def test_a_store_that_cannot_be_written_stops_the_start(redis):
    redis.client.execute_command("ACL", "SETUSER", "default", "-@write")
    ended = slotcast("serve", "--port", 0, "--redis-url", redis.url)
    assert ended.returncode == 2
    assert "cannot be the store" in ended.stderr


def test_stalled_clients_are_dropped_and_idle_ones_kept(start):
    replica = start(Service(client_timeout_s=0.3))
    address = "127.0.0.1", replica.http.base_url.port
    head = post_head("/slots", 99) + b"\r\n"
    idle, *stalled = (start(socket.create_connection(address, timeout=30)) for _ in range(4))
    idle.sendall(b"DELETE /cells/a HTTP/1.1\r\nhost: localhost\r\n\r\n")
    assert b"204" in idle.recv(4096)
    for connection, sent in zip(stalled, (b"", head[:20], head + b"{"), strict=True):
        connection.sendall(sent)
    assert [connection.recv(1) for connection in stalled] == [b""] * 3
    idle.sendall(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n")
    assert b"200" in idle.recv(4096)
    assert '"error"' not in replica.log


def test_an_idle_connection_is_closed_in_the_end_and_a_stream_is_not(start):
    replica = Service(client_timeout_s=0.1)
    hasty = "import service.http.watchdog as w, slotcast.main as m; w.KEEP_ALIVE_S = 0.5; m.main()"
    replica.command = [sys.executable, "-c", hasty, "serve"]
    address = "127.0.0.1", start(replica).http.base_url.port
    streaming, idle = (start(socket.create_connection(address, timeout=30)) for _ in range(2))
    for connection in (streaming, idle):
        connection.sendall(b"DELETE /cells/a HTTP/1.1\r\nhost: localhost\r\n\r\n")
        assert b"204" in connection.recv(4096)
    streaming.sendall(b"GET /events/stream HTTP/1.1\r\nhost: localhost\r\n\r\n")
    assert idle.recv(1) == b""
    post(replica, "a", update(0, 6800))
    assert any(b"congestion.started" in line for line in start(streaming.makefile("rb")))
