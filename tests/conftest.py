import os
import secrets
import shutil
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
    if os.environ.get("CI") and reporter.stats.get("skipped"):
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


@pytest.fixture
def new_id():
    return lambda: f"test-{secrets.token_hex(6)}"
