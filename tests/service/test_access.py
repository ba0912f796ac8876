import json
import os
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from harness.cells import post, update
from harness.processes import Redis, Service, clean_environment, free_port, slotcast
from slotcast.main import main

ROOT = Path(__file__).parents[2]
HEALTH = ("/healthz", "/readyz")


@pytest.fixture(scope="module")
def keyed():
    with Service(api_key="s3cret", read_key="r3ader") as running:
        yield running


def every_call(replica):
    paths = replica.get("/openapi.json").json()["paths"]
    calls = [(method, path) for path, methods in paths.items() for method in methods]
    return [*calls, ("get", "/openapi.json"), ("get", "/docs"), ("post", "/docs/start.js")]


def status_of(replica, method, path, **headers):
    with replica.http.stream(method, path, headers=headers) as response:
        return response.status_code


def test_every_route_but_health_needs_the_key(keyed):
    for offered in ("", "Bearer", "Bearer s3cre", "Bearer s3crets", "Basic s3cret", b"Bearer \xff"):
        for method, path in [*every_call(keyed), ("get", "/nowhere")]:
            status = status_of(keyed, method, path, authorization=offered)
            assert status == (200 if path in HEALTH else 401), path
    assert post(keyed, "a", update(0, 10))["durable"]
    assert "s3cret" not in keyed.log


def test_a_refused_update_is_not_applied_by_the_shortcut(service, keyed):
    for replica, headers, status in (
        (keyed, {"authorization": ""}, 401),
        (keyed, {"authorization": "Bearer r3ader"}, 403),
        (service, {"host": "other.example"}, 403),
        (service, {"content-type": "text/plain"}, 415),
    ):
        response = replica.post("/cells/refused/slots", json=update(0, 10), headers=headers)
        assert response.status_code == status
        assert replica.get("/cells/refused").status_code == 404


def test_no_key_opens_only_the_pages_files(keyed):
    assert status_of(keyed, "get", "/docs/start.js", authorization="") == 200
    for path in ("/docs/%2e%2e/metrics", "/docs/__init__.py", "/page/%2e%2e%2froutes.py"):
        assert status_of(keyed, "get", path, authorization="") == 404


def test_the_read_key_reads_everything_and_changes_nothing(keyed):
    for method, path in every_call(keyed):
        status = status_of(keyed, method, path, authorization="Bearer r3ader")
        assert status == (status_of(keyed, method, path) if method == "get" else 403), path


def test_without_a_key_only_loopback_names_are_answered(service, keyed):
    for method, path in every_call(service):
        status = status_of(service, method, path, host="other.example")
        assert status == (200 if path in HEALTH else 403), path
    for host in ("127.0.0.1.example", "localhost.example:80", "0.0.0.0", "[::1", b"\xff"):
        assert status_of(service, "get", "/cells", host=host) == 403, host
    for host in ("localhost", "LOCALHOST.:8000", "127.0.0.2:1", "[::1]:8000", "app.localhost"):
        assert status_of(service, "get", "/cells", host=host) == 200, host
    assert status_of(keyed, "get", "/cells", host="other.example") == 200


def test_listed_names_are_answered_too(start):
    replica = start(Service(allowed_hosts="Ran.example, [fd00::1]"))
    hosts = ("ran.example:8443", "[fd00::1]", "localhost", "a.ran.example")
    assert [status_of(replica, "get", "/cells", host=h) for h in hosts] == [200, 200, 200, 403]


def test_docs_open_with_the_key_and_no_internet_and_can_try_a_call(keyed, page):
    assert page.goto(f"{keyed.url}/docs").status == 401
    page.get_by_label("Key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That key was refused.")
    page.get_by_label("Key").fill("s3cret")
    page.keyboard.press("Enter")
    page.locator('[data-path="/repetition/select"]').click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--host", "0.0.0.0"], "without a key"),
        (["--host", ""], "without a key"),
        (["--host", "::", "--api-key", ""], "--api-key"),
        (["--read-key", "hunter2"], "needs SLOTCAST_API_KEY"),
        (["--allowed-hosts", "http://a.example"], "no scheme or port"),
        (["--port", "eighty"], "--port (SLOTCAST_PORT)"),
        (["--model-dir", "/no/such/folder"], "--model-dir"),
    ],
)
def test_a_bad_setting_is_refused_in_one_line(monkeypatch, capsys, arguments, message):
    monkeypatch.setattr(os, "environ", clean_environment())
    monkeypatch.setattr("service.server.serve", lambda _: None)
    assert main(["serve", *arguments]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model-dir", "."], "holds no card.json"),
        (["--state-dir", "/dev/null/state"], "--state-dir"),
        (["--redis-url", "redis://:1/hunter2@127.0.0.1"], "percent-encoded"),
        (["--redis-url", "redis://127.0.0.1:1?ssl_ca_certs=f"], "rediss://"),
        (["--redis-url", "redis://:hunter2/x@127.0.0.1"], "percent-encoded"),
    ],
)
def test_a_bad_model_or_store_stops_the_start_with_one_line(tmp_path, arguments, message):
    result = slotcast("serve", "--port", 0, "--state-dir", tmp_path, *arguments, cwd=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert "hunter2" not in result.stderr


def test_https_and_redis_over_tls_with_a_password(need, start, certificate):
    need("redis-server")
    cert, key = certificate
    port = free_port()
    tls = f"--tls-port {port} --tls-cert-file {cert} --tls-key-file {key} --tls-auth-clients no"
    redis = start(Redis(*tls.split(), password="hunter2"))
    url = f"rediss://:hunter2@127.0.0.1:{port}/0?ssl_ca_certs={cert}"
    trust = ssl.create_default_context(cafile=cert)
    replica = start(Service(verify=trust, redis_url=url, tls_cert=cert, tls_key=key))
    assert replica.url.startswith("https://")
    assert post(replica, "a", update(0, 10))["durable"]
    with pytest.raises(httpx.TransportError):
        httpx.get(replica.url.replace("https", "http"), trust_env=False)

    check = json.loads((ROOT / "Dockerfile").read_text().partition("CMD ")[2].splitlines()[0])
    env = clean_environment(SLOTCAST_PORT=str(replica.http.base_url.port), SLOTCAST_HOST="0.0.0.0")
    for tls, healthy in (({"SLOTCAST_TLS_CERT": str(cert)}, True), ({}, False)):
        checked = subprocess.run([sys.executable, *check[1:]], env=env | tls, capture_output=True)
        assert (checked.returncode == 0) == healthy

    refused = slotcast("serve", "--port", 0, "--redis-url", url.replace("hunter2", "hunter3"))
    assert (refused.returncode, "refused the user or password" in refused.stderr) == (2, True)
    redis.stop()
    replica.wait_for_store("away")
    assert "hunter" not in replica.log + refused.stderr
    assert all(json.loads(line)["level"] for line in replica.log.splitlines())
