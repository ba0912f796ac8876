from pathlib import Path

import httpx
import yaml

from harness.cells import post, update
from harness.processes import Process, Service, free_port, wait_until

ROOT = Path(__file__).parents[2]


def test_compose_publishes_on_loopback_only_and_mounts_files_that_exist():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"].values()
    ports = [port for service in services for port in service.get("ports", [])]
    mounts = [mount for service in services for mount in service.get("volumes", [])]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)
    assert all((ROOT / mount.split(":")[0]).exists() for mount in mounts if mount.startswith("."))


def test_the_proxy_keeps_a_cell_on_one_replica_until_that_one_dies(need, start, redis, tmp_path):
    replicas = [start(Service(redis_url=redis.url)) for _ in range(2)]
    address = f"127.0.0.1:{free_port()}"
    config = (ROOT / "deploy/nginx.conf").read_text().replace("listen 8000", f"listen {address}")
    for number, replica in enumerate(replicas, 1):
        config = config.replace(f"replica-{number}:8000", replica.url.removeprefix("http://"))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config = config.replace(
        "http {", "http {" + "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    )
    (tmp_path / "nginx.conf").write_text(config)
    alone = "daemon off; master_process off; pid nginx.pid;"
    start(Process([need("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr", "-g", alone]))
    proxy = start(httpx.Client(base_url=f"http://{address}", trust_env=False))
    wait_until(lambda: (tmp_path / "nginx.pid").exists())

    names = ["a%2F%2Fb", *map(str, range(30))]
    for name in names:
        post(proxy, name, update(0, 100))
        post(proxy, name, update(100, 200))
        assert proxy.get(f"/cells/{name}").json()["cell_id"] == name.replace("%2F", "/")
    cached = [replica.metric("slotcast_cached_streams", kind="cell") for replica in replicas]
    assert sum(cached) == len(names)
    assert min(cached) > 0

    replicas[0].stop()
    answers = [post(proxy, name, update(200, 300)) for name in names]
    assert {(answer["gap_slots"], answer["durable"]) for answer in answers} == {(0, True)}
