import signal
import socket

import pytest

from harness import chaos
from harness.cells import assert_same_forecast, post, redis_key, update
from harness.faults import FAULTS
from harness.processes import Service, wait_until


def test_after_kill_9_the_next_forecast_is_an_uninterrupted_services(start, store, service, new_id):
    cell_id, victim = new_id(), start(Service(**store))
    for each in (service, victim):
        assert post(each, cell_id, update(0, 6513))["durable"]
    victim.stop(signal.SIGKILL)
    victim.start()
    assert post(victim, cell_id, update(0, 6513))["replayed"]
    assert post(victim, cell_id, update(6513, 6613)) == post(service, cell_id, update(6513, 6613))


@pytest.mark.parametrize(
    ("kind", "faults"), [("redis", len(FAULTS["redis"])), ("sqlite", 2), ("cluster", 1)]
)
def test_chaos(need, kind, faults):
    need("redis-server")
    counts = chaos.run(kind, faults, seed=1)
    assert counts["held_to_tier_1"] > 0
    assert counts["not_durable"] > 0


def test_a_lone_replica_loses_nothing_to_a_frozen_redis(start, redis, service, new_id):
    cell_id, replica = new_id(), start(Service(redis_url=redis.url, store_timeout_s=0.5))
    post(replica, cell_id, update(0, 6000))
    redis.send(signal.SIGSTOP)
    for first in (6000, 6100):
        assert not post(replica, cell_id, update(first, first + 100))["durable"]
    assert replica.get("/readyz").json() == {"status": "ok", "store": "away"}
    assert not replica.get(f"/cells/{cell_id}").json()["durable"]
    for response in (
        replica.get("/cells"),
        replica.get("/cells/x"),
        replica.delete(f"/cells/{cell_id}"),
    ):
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")

    redis.send(signal.SIGCONT)
    assert replica.stop(signal.SIGTERM) == 0  # it writes back before it exits
    replica.start()
    assert_same_forecast(
        post(replica, cell_id, update(6200, 6300)), post(service, cell_id, update(0, 6300))
    )


def test_write_back_never_overwrites_a_newer_state(start, redis):
    ahead, behind = (start(Service(redis_url=redis.url)) for _ in range(2))
    post(behind, "a", update(0, 100))
    redis.client.config_set("maxmemory", 1)
    assert not post(behind, "a", update(100, 200))["durable"]
    behind.send(signal.SIGSTOP)
    redis.client.config_set("maxmemory", 0)
    ahead.wait_for_store()
    answer = post(ahead, "a", update(200, 300))
    assert (answer["durable"], answer["gap_slots"]) == (True, 100)
    behind.send(signal.SIGCONT)
    wait_until(lambda: behind.metric("slotcast_superseded_states_total") == 1)
    assert_same_forecast(behind.get("/cells/a").json(), answer)


def test_it_starts_without_redis_and_catches_up(start, redis):
    redis.stop()
    replica = start(Service(redis_url=redis.url))
    assert not post(replica, "a", update(0, 100))["durable"]
    redis.start()
    wait_until(lambda: redis.client.exists(redis_key("a")))


def test_a_damaged_snapshot_affects_only_its_cell(start, redis):
    replica = start(Service(redis_url=redis.url))
    for name in ("flipped", "cut", "retyped", "whole"):
        post(replica, name, update(0, 6000))
    replica.stop()
    redis.client.setrange(redis_key("flipped"), 900, b"\xff\x00\xff")
    redis.client.set(redis_key("cut"), b"short")
    redis.client.delete(redis_key("retyped"))
    redis.client.lpush(redis_key("retyped"), "x")
    replica.start()
    answers = [
        post(replica, name, update(6000, 6100)) for name in ("flipped", "cut", "retyped", "whole")
    ]
    assert [a["status"] for a in answers] == ["warming", "warming", "warming", "ready"]
    assert all(answer["durable"] for answer in answers)
    assert replica.metric("slotcast_damaged_snapshots_total") == 3
    assert replica.log.count("damaged snapshot") == 3


def test_stalled_clients_are_dropped_and_idle_ones_kept(start):
    replica = start(Service(client_timeout_s=0.3))
    address = "127.0.0.1", replica.http.base_url.port
    head = b"POST /slots HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: 99\r\n\r\n"
    idle, *stalled = (start(socket.create_connection(address, timeout=30)) for _ in range(4))
    idle.sendall(b"DELETE /cells/a HTTP/1.1\r\n\r\n")
    assert b"204" in idle.recv(4096)
    for connection, sent in zip(stalled, (b"", head[:20], head + b"{"), strict=True):
        connection.sendall(sent)
    assert [connection.recv(1) for connection in stalled] == [b""] * 3
    idle.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
    assert b"200" in idle.recv(4096)
    assert '"error"' not in replica.log
