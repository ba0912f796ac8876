import json
import re
import socket
import subprocess
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness.cells import post, update
from harness.processes import Process, Service, free_port, wait_until
from harness.subjects import use_every_subject

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/slotcast.json").read_text())


def test_every_panel_shows_data_and_counts_each_cell_once(need, start, redis, tmp_path):
    keys = {"api_key": "key", "read_key": "reader"}
    replicas = [start(Service(redis_url=redis.url, **keys)) for _ in range(2)]
    config = (DEPLOY / "prometheus/prometheus.yml").read_text().replace("5s", "250ms")
    config = config.replace("alerts.yml", str(DEPLOY / "prometheus/alerts.yml"))
    config = config.replace("/run/secrets/read_key", str(tmp_path / "key"))
    for number, replica in enumerate(replicas, 1):
        config = config.replace(f"replica-{number}:8000", replica.url.removeprefix("http://"))
    (tmp_path / "key").write_text("reader")
    (tmp_path / "prometheus.yml").write_text(config)
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={tmp_path}/prometheus.yml", f"--web.listen-address={address}"]
    start(Process([need("prometheus"), *flags, "--storage.tsdb.path=data"]))
    prometheus = start(httpx.Client(base_url=f"http://{address}", trust_env=False))

    def values(query):
        try:
            response = prometheus.get(
                "/api/v1/query", params={"query": query.replace("$__rate_interval", "1m")}
            )
        except httpx.TransportError:
            return []
        assert response.status_code in (200, 503), response.text
        results = response.json()["data"]["result"] if response.is_success else []
        return [float(each["value"][1]) for each in results if each["value"][1] != "NaN"]

    empty = {target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])}
    ticks = iter(range(10**6))

    def every_panel_has_data():
        tick = next(ticks)
        for cell in range(3):
            start_slot = 2000 + tick * 100 if tick else 0
            post(
                replicas[(tick + cell) % 2], str(cell), update(start_slot, 2100 + tick * 100, cell)
            )
        use_every_subject(replicas[tick % 2], tick)
        empty.difference_update([query for query in empty if values(query)])
        return not empty

    wait_until(every_panel_has_data, 60, what=empty)
    wait_until(lambda: values("sum(slotcast_rach_cells)") == [3])
    wait_until(lambda: values('max(slotcast_stored_streams{kind="cell"})') == [3])


def test_the_dashboard_fits_grafanas_schema(need, tmp_path):
    modules = Path(__file__).with_name("grafana_schema") / "node_modules"
    if not modules.exists():
        pytest.skip("@grafana/schema is not installed; tests/install-tools.sh gets it")
    (tmp_path / "node_modules").symlink_to(modules)
    (tmp_path / "dashboard.ts").write_text(
        'import type { Dashboard, Panel, RowPanel } from "@grafana/schema";\n'
        f"const dashboard: Dashboard = {json.dumps(DASHBOARD)};\n"
        + "".join(  # in the dashboard's own list, a row would pass as a plain panel
            f"({json.dumps(one)}) satisfies {'RowPanel' if one['type'] == 'row' else 'Panel'};\n"
            for one in DASHBOARD["panels"]
        )
    )
    options = "--noEmit --strict --skipLibCheck --lib es2020 --module nodenext dashboard.ts"
    command = [need("node"), modules / "typescript/bin/tsc", *options.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_alerts_fire_when_they_should_and_only_then(need):
    command = [need("promtool"), "test", "rules", Path(__file__).with_name("alerts_test.yml")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_metrics_follow_the_conventions_and_are_all_in_the_docs(need, start):
    nobody = start(socket.socket())  # a port of ours on which nothing listens
    nobody.bind(("127.0.0.1", 0))
    address, secret = f"127.0.0.1:{nobody.getsockname()[1]}", "whsec_" + "A" * 32
    service = start(
        Service(
            mqtt_url=f"mqtt://{address}", webhook_url=f"http://{address}", webhook_secret=secret
        )
    )
    use_every_subject(service, 0)
    text = service.get("/metrics").text
    lint = subprocess.run(
        [need("promtool"), "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert lint.returncode == 0, lint.stdout + lint.stderr
    docs = (ROOT / "docs/reference/metrics.md").read_text()
    documented = {name.removesuffix("_total") for name in re.findall(r"`(slotcast_\w+)", docs)}
    assert {family.name for family in text_string_to_metric_families(text)} == documented


def test_live_error_is_that_of_the_answers_given(start):
    replica = start(Service())
    post(replica, "a", update(0, 6400))
    before, after = update(6400, 6500), update(6500, 6600)
    names = [{"forecaster": "model"}, {"forecaster": "persistence"}]
    forecast = post(replica, "a", before)["forecast"]
    earlier = [replica.metric("slotcast_rach_squared_error_total", **name) for name in names]
    post(replica, "a", after)

    def share(series):
        return sum(series["succeeded"][:100] + series["collided"][:100]) / 100 / 54

    for name, total, guess in zip(names, earlier, (forecast, before), strict=True):
        error = replica.metric("slotcast_rach_squared_error_total", **name) - total
        assert abs(error**0.5 - abs(share(guess) - share(after))) < 1e-3
