"""Two replicas on one store, and the faults that the chaos run inflicts on them."""

import json
import resource
import signal
import socket
import tempfile
import time
from threading import Timer

from harness.cluster import Cluster
from harness.heads import post_head
from harness.processes import Redis, Service, wait_until

_TIMEOUT_S = 1  # long enough that a busy machine does not look like a fault


class Fleet:
    def __init__(self, store, stack):
        if store == "sqlite":
            settings = {"state_dir": stack.enter_context(tempfile.TemporaryDirectory())}
        else:
            self.store = stack.enter_context(Cluster() if store == "cluster" else Redis())
            settings = {"redis_url": self.store.url}
        self.replicas = [
            stack.enter_context(Service(**settings, store_timeout_s=_TIMEOUT_S)) for _ in range(2)
        ]

    def running(self):
        return [replica for replica in self.replicas if replica.process.poll() is None]

    def settle(self):
        """Wait until the store is back and everything is written to it."""
        for replica in self.replicas:
            replica.wait_for_store()
            wait_until(
                lambda r=replica: r.metric("slotcast_unsaved_streams") == 0, what="write-back"
            )


def _stop_mid_request(chaos, number):
    victim = chaos.rng.choice(chaos.fleet.replicas)
    killer = Timer(chaos.rng.uniform(0, 0.05), victim.stop, [number])
    killer.start()
    chaos.send(first_try=victim)
    killer.join()
    chaos.senders.forgive(victim)
    chaos.send()
    victim.start()


def kill_replica(chaos):
    _stop_mid_request(chaos, signal.SIGKILL)


def terminate_replica(chaos):
    _stop_mid_request(chaos, signal.SIGTERM)


def _raw_request(chaos):
    body = json.dumps({"updates": chaos.cells.bodies(chaos.cells.groups[0])}).encode()
    head = post_head("/slots", len(body)) + b"\r\n"
    port = chaos.rng.choice(chaos.fleet.replicas).http.base_url.port
    return socket.create_connection(("127.0.0.1", port)), head + body


def client_vanishes(chaos):
    connection, request = _raw_request(chaos)
    with connection:
        connection.sendall(request[: chaos.rng.choice([len(request), len(request) // 2])])
    chaos.send(resets=False)


def client_is_slow(chaos):
    """Its update arrives whole only after later ones have been applied."""
    connection, request = _raw_request(chaos)
    with connection:
        connection.sendall(request[:-10])
        for _ in range(chaos.rng.randint(1, 3)):
            chaos.send(resets=False)
        connection.sendall(request[-10:])
        connection.recv(1)


def _outage(chaos):
    chaos.all_durable = False
    for _ in range(chaos.rng.randint(1, 6)):
        chaos.send()


def kill_redis(chaos):
    chaos.fleet.store.stop()
    _outage(chaos)
    chaos.fleet.store.start()


def restart_while_redis_is_away(chaos):
    """The replica comes back knowing nothing, and takes traffic until Redis does."""
    chaos.fleet.store.stop()
    _outage(chaos)
    victim = chaos.rng.choice(chaos.fleet.replicas)
    victim.stop()
    chaos.senders.forgive(victim)
    victim.start()
    chaos.send(first_try=victim)
    chaos.fleet.store.start()
    chaos.send(first_try=victim)


def freeze_redis(chaos):
    chaos.fleet.store.send(signal.SIGSTOP)
    _outage(chaos)
    chaos.fleet.store.send(signal.SIGCONT)


def flush_redis(chaos):
    chaos.fleet.store.client.flushall()
    chaos.store_lost_writes = True
    _outage(chaos)


def fill_redis(chaos):
    chaos.fleet.store.client.config_set("maxmemory", 1)
    _outage(chaos)
    chaos.fleet.store.client.config_set("maxmemory", 0)


def fail_over(chaos):
    cluster, chaos.store_lost_writes = chaos.fleet.store, True
    master = chaos.rng.choice(cluster.masters())
    frozen = chaos.rng.random() < 0.5
    master.send(signal.SIGSTOP) if frozen else master.stop()
    _outage(chaos)
    others = [node for node in cluster.nodes if node is not master]
    wait_until(lambda: len(cluster.masters(others)) == 3, what="a successor")
    time.sleep(0.2)
    chaos.fleet.settle()
    chaos.send()
    master.send(signal.SIGCONT) if frozen else master.start()
    cluster.wait_until_whole()


def fill_disk(chaos):
    """No file can be written, by way of the file size limit."""

    def limit(size_bytes):
        for replica in chaos.fleet.replicas:
            resource.prlimit(replica.process.pid, resource.RLIMIT_FSIZE, (size_bytes, -1))

    limit(0)
    _outage(chaos)
    limit(resource.RLIM_INFINITY)


_ANYWHERE = (kill_replica, terminate_replica, client_vanishes, client_is_slow)
_ON_REDIS = (kill_redis, restart_while_redis_is_away, freeze_redis, flush_redis, fill_redis)
FAULTS = {
    "redis": (*_ANYWHERE, *_ON_REDIS),
    "cluster": (fail_over, *_ANYWHERE),
    "sqlite": (fill_disk, *_ANYWHERE),
}
