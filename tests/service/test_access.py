import json
import ssl
import subprocess

import httpx
import pytest

from harness.cells import post, update
from harness.processes import Redis, Service, free_port, slotcast


@pytest.fixture(scope="module")
def certificate(need, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 2"
    files = "-keyout key.pem -out cert.pem -addext subjectAltName=IP:127.0.0.1"
    command = [need("openssl"), "req", *options.split(), *files.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"


def test_every_route_but_health_needs_the_key(start):
    replica = start(Service(api_key="s3cret"))
    paths = replica.get("/openapi.json").json()["paths"]
    calls = [(method, path) for path, methods in paths.items() for method in methods]
    calls += [("get", "/openapi.json"), ("get", "/docs"), ("get", "/nowhere")]
    for offered in ("", "Bearer", "Bearer s3cre", "Bearer s3crets", "Basic s3cret", b"Bearer \xff"):
        for method, path in calls:
            response = replica.http.request(method, path, headers={"authorization": offered})
            assert response.status_code == (200 if path in ("/healthz", "/readyz") else 401), path
    assert response.json()["error"]["code"] == "unauthorized"
    assert post(replica, "a", update(0, 10))["durable"]
    assert "s3cret" not in replica.log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--host", "0.0.0.0"], "without a key"),
        (["--host", ""], "without a key"),
        (["--host", "::", "--api-key", ""], "--api-key"),
        (["--port", "eighty"], "--port (SLOTCAST_PORT)"),
        (["--model-dir", "/no/such/folder"], "--model-dir"),
        (["--model-dir", "."], "holds no card.json"),
        (["--state-dir", "/dev/null/state"], "--state-dir"),
        (["--redis-url", "redis://:1/hunter2@127.0.0.1"], "percent-encoded"),
        (["--redis-url", "redis://127.0.0.1:1?ssl_ca_certs=f"], "rediss://"),
        (["--redis-url", "redis://:hunter2/x@127.0.0.1"], "percent-encoded"),
    ],
)
def test_a_bad_setting_stops_the_start_with_one_line(tmp_path, arguments, message):
    result = slotcast("serve", "--port", 0, "--state-dir", tmp_path, *arguments, cwd=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert "hunter2" not in result.stderr


def test_https_and_redis_over_tls_with_a_password(need, start, certificate):
    need("redis-server")
    cert, key = certificate
    port = free_port()
    tls = [
        "--tls-port",
        port,
        "--tls-cert-file",
        cert,
        "--tls-key-file",
        key,
        "--tls-auth-clients",
        "no",
    ]
    redis = start(Redis(*tls, password="hunter2"))
    url = f"rediss://:hunter2@127.0.0.1:{port}/0?ssl_ca_certs={cert}"
    trust = ssl.create_default_context(cafile=cert)
    replica = start(Service(verify=trust, redis_url=url, tls_cert=cert, tls_key=key))
    assert replica.url.startswith("https://")
    assert post(replica, "a", update(0, 10))["durable"]
    with pytest.raises(httpx.TransportError):
        httpx.get(replica.url.replace("https", "http"), trust_env=False)

    refused = slotcast("serve", "--port", 0, "--redis-url", url.replace("hunter2", "hunter3"))
    assert (refused.returncode, "refused the user or password" in refused.stderr) == (2, True)
    redis.stop()
    replica.wait_for_store("away")
    assert "hunter" not in replica.log + refused.stderr
    assert all(json.loads(line)["level"] for line in replica.log.splitlines())
