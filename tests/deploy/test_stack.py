import signal
from concurrent.futures import ThreadPoolExecutor, wait
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import httpx
import pytest
import yaml

from harness.cells import post, update
from harness.processes import Process, Service, free_port, wait_until

ROOT = Path(__file__).parents[2]
OBSERVATION = {"cell_id": "c", "ue_id": "u", "ta_index": 12, "rsrp_dbm": -90}


def test_compose_publishes_on_loopback_only_and_mounts_files_that_exist():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"].values()
    ports = [port for service in services for port in service.get("ports", [])]
    mounts = [mount for service in services for mount in service.get("volumes", [])]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)
    assert all((ROOT / mount.split(":")[0]).exists() for mount in mounts if mount.startswith("."))


def test_compose_gives_monitoring_no_key_that_can_write():
    compose = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
    monitoring = [compose["services"]["prometheus"], compose["services"]["grafana"]]
    assert "SLOTCAST_API_KEY" not in str([monitoring, compose["secrets"]])
    assert "SLOTCAST_READ_KEY" not in str(compose["services"]["grafana"])


@pytest.fixture
def proxy_for(need, start, tmp_path):
    """Starts the shipped nginx in front of two URLs, and gives a client of it."""

    def started(*urls):
        address = f"127.0.0.1:{free_port()}"
        config = (ROOT / "deploy/nginx.conf").read_text()
        config = config.replace("listen 8000", f"listen {address}")
        for number, url in enumerate(urls, 1):
            config = config.replace(f"replica-{number}:8000", url.removeprefix("http://"))
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        (tmp_path / "nginx.conf").write_text(config.replace("http {", "http {" + folders))
        alone = "daemon off; master_process off; pid nginx.pid;"
        options = ["-p", tmp_path, "-c", "nginx.conf", "-e", "stderr", "-g", alone]
        start(Process([need("nginx"), *options]))
        wait_until((tmp_path / "nginx.pid").exists)
        return start(httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False))

    return started


def test_the_proxy_keeps_a_cell_on_one_replica_and_survives_a_rolling_restart_and_a_kill(
    proxy_for, start, redis
):
    replicas = [start(Service(redis_url=redis.url, port=free_port())) for _ in range(2)]
    proxy = proxy_for(*(replica.url for replica in replicas))

    names = ["a%2F%2Fb", *map(str, range(30))]
    for name in names:
        post(proxy, name, update(0, 100))
        post(proxy, name, update(100, 200))
        assert proxy.get(f"/cells/{name}").json()["cell_id"] == name.replace("%2F", "/")
    cached = [replica.metric("slotcast_cached_streams", kind="cell") for replica in replicas]
    assert sum(cached) == len(names)
    assert min(cached) > 0

    def restart_each():
        for replica in replicas:
            assert replica.stop(signal.SIGTERM) == 0
            replica.start()

    with ThreadPoolExecutor(1) as pool:
        restarting, sent = pool.submit(restart_each), 0
        while not restarting.done():
            response = proxy.post("/ta/observe", json=OBSERVATION | {"ue_id": str(sent)})
            assert response.status_code == 200, response.text
            sent += 1
            wait([restarting], timeout=0.01)
        restarting.result()

    replicas[0].stop()
    answers = [post(proxy, name, update(200, 300)) for name in names]
    assert {(answer["gap_slots"], answer["durable"]) for answer in answers} == {(0, True)}


def test_the_proxy_sends_again_only_what_cannot_count_twice(proxy_for, start):
    received = []

    class DiesBeforeAnswering(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.path)

    servers = [start(HTTPServer(("127.0.0.1", 0), DiesBeforeAnswering)) for _ in range(2)]
    for server in servers:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    proxy = proxy_for(*(f"127.0.0.1:{server.server_port}" for server in servers))
    once = ["/ta/observe", "/ta/observe/bulk", "/devices/uplinks", "/lorawan/tts/slots"]
    twice = ["/cells/a/slots", "/slots", "/slots/columns", "/ta/predict"]
    for path in once + twice:
        assert proxy.post(path, json={}).status_code == 502
    for server in servers:
        server.shutdown()
    assert sorted(received) == sorted(once + twice * 2)


def test_an_event_stream_passes_the_proxy_outlasts_the_watchdog_and_ends_at_shutdown(
    proxy_for, start
):
    replica = start(Service(client_timeout_s=0.2, stale_after_s=1))
    proxy = proxy_for(replica.url, replica.url)
    with proxy.stream("GET", "/events/stream") as stream:
        lines = stream.iter_lines()
        post(replica, "a", update(0, 100))
        assert any("cell.silent" in line for line in lines)
        replica.send(signal.SIGTERM)
        assert all("cell.silent" not in line for line in lines)  # raises if the stream is cut off
    assert replica.process.wait(timeout=30) == 0
    assert '"level": "error"' not in replica.log
