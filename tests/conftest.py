import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from hypothesis import settings

from harness.cluster import Cluster
from harness.processes import Redis, Service

settings.register_profile("quick", max_examples=50, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def need():
    """The path of a program, or a skip that says how to get it. In CI a skip fails."""

    def find(program):
        path = shutil.which(program, path=f"{sys.prefix}/bin:{os.environ['PATH']}:/usr/sbin")
        if not path:
            pytest.skip(f"{program} is not installed; tests/install-tools.sh says how to get it")
        return path

    return find


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nIn CI a skipped test is a failure.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def service():
    """One service on SQLite, shared by all tests; use ids of your own."""
    with Service() as running:
        yield running


@pytest.fixture
def start():
    """Start a Process, and stop it when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def redis(need, start):
    need("redis-server")
    return start(Redis())


@pytest.fixture(scope="session")
def cluster(need):
    """Shared by all tests; leave it whole."""
    need("redis-server")
    with Cluster() as running:
        yield running


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    """Settings for a Service, once for each store."""
    if request.param == "redis":
        return {"redis_url": request.getfixturevalue("redis").url}
    return {"state_dir": tmp_path}


@pytest.fixture(scope="module")
def browser(need):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"), args=quiet)


@pytest.fixture
def page(browser):
    """A page that fails the test if a script throws, or anything is fetched from elsewhere."""
    opened, trouble = browser.new_page(), []
    opened.on("pageerror", lambda error: trouble.append(error))
    opened.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or trouble.append(r.url))
    yield opened
    opened.close()
    assert trouble == []


@pytest.fixture(scope="session")
def certificate(need, tmp_path_factory):
    """The paths of a certificate for 127.0.0.1 and of its key."""
    folder = tmp_path_factory.mktemp("tls")
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 2"
    files = "-keyout key.pem -out cert.pem -addext subjectAltName=IP:127.0.0.1"
    command = [need("openssl"), "req", *options.split(), *files.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"


@pytest.fixture
def new_id():
    return lambda: f"test-{secrets.token_hex(6)}"
