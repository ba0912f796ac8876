"""A Redis Cluster of three masters, each with a replica."""

from contextlib import ExitStack

from harness.processes import Redis, free_port, wait_until

_SLOT_RANGES = ((0, 5460), (5461, 10922), (10923, 16383))


class Cluster:
    def __enter__(self):
        with ExitStack() as stack:
            buses = [free_port() for _ in range(6)]
            options = ["--cluster-enabled", "yes", "--cluster-node-timeout", 1500]
            options += ["--repl-diskless-sync-delay", 0, "--cluster-replica-validity-factor", 0]
            self.nodes = [
                stack.enter_context(Redis(*options, "--cluster-port", bus)) for bus in buses
            ]
            masters, replicas = self.nodes[:3], self.nodes[3:]
            for epoch, node in enumerate(self.nodes, 1):
                _cluster(node, "SET-CONFIG-EPOCH", epoch)
            for master, slots in zip(masters, _SLOT_RANGES, strict=True):
                _cluster(master, "ADDSLOTSRANGE", *slots)
            for index, node in enumerate(self.nodes):
                for other, bus in zip(self.nodes[:index], buses, strict=False):
                    _cluster(node, "MEET", "127.0.0.1", other.port, bus)
            for master, replica in zip(masters, replicas, strict=True):
                name = _cluster(master, "MYID")
                wait_until(lambda r=replica, n=name: n in _cluster(r, "NODES"))
                _cluster(replica, "REPLICATE", name)
            self.wait_until_whole()
            self.url = masters[0].url
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def masters(self, among=None):
        return [
            node
            for node in among or self.nodes
            if node.client.info("replication")["role"] == "master"
        ]

    def wait_until_whole(self):
        def whole(node):
            link = node.client.info("replication").get("master_link_status", "up")
            known = _cluster(node, "NODES")
            healthy = known.count(b"slave") == 3 and b"fail" not in known
            return link == "up" and healthy and b"cluster_state:ok" in _cluster(node, "INFO")

        wait_until(lambda: all(map(whole, self.nodes)), 60, "the cluster")


def _cluster(node, *arguments):
    return node.client.execute_command("CLUSTER", *arguments)
