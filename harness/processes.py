"""Real servers on loopback, for tests and benchmarks. Each is stopped by its own process id."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import redis
from prometheus_client.parser import text_string_to_metric_families
from redis.backoff import NoBackoff
from redis.retry import Retry

SLOTCAST = [sys.executable, "-P", "-m", "slotcast"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_s=30, what="the condition"):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def clean_environment(**extra):
    return {k: v for k, v in os.environ.items() if not k.startswith("SLOTCAST_")} | extra


def slotcast(*arguments, env=None, **options):
    """Run the command to its end."""
    command = [*SLOTCAST, *map(str, arguments)]
    environment = clean_environment(**(env or {}))
    return subprocess.run(
        command, capture_output=True, text=True, timeout=200, env=environment, **options
    )


class Process:
    """A command that logs to a file, and can be stopped and started again."""

    def __init__(self, command, env=None):
        self.command = [str(part) for part in command]
        self._env = clean_environment(**(env or {}))
        self._folder = tempfile.TemporaryDirectory(prefix="slotcast-test-")
        self.folder = Path(self._folder.name)
        self.process = None

    def start(self):
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, env=self._env, cwd=self.folder
            )
        wait_until(self._up, timeout_s=90, what=self.command[0])
        return self

    def _up(self):
        assert self.process.poll() is None, f"{self.command} ended:\n{self.log}"
        return self.ready()

    def ready(self):
        return True

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def send(self, number):
        self.process.send_signal(number)

    def stop(self, number=signal.SIGKILL):
        self.send(number)
        return self.process.wait(timeout=30)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        if self.process:
            self.stop()
        self._folder.cleanup()


class Service(Process):
    """`slotcast serve` on a free port; keyword arguments are its settings.

    It waits long for its store and its turn unless told otherwise, so that a busy machine
    does not look like a fault.
    """

    def __init__(self, prefix=(), verify=True, python=sys.executable, **settings):
        defaults = {"port": 0, "state_dir": "state", "store_timeout_s": 20, "max_wait_s": 20}
        env = {
            f"SLOTCAST_{k.upper()}": str(v)
            for k, v in (defaults | settings).items()
            if v is not None
        }
        super().__init__([*prefix, python, *SLOTCAST[1:], "serve"], env)
        key = settings.get("api_key")
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(headers=headers, timeout=60, verify=verify, trust_env=False)
        self.get, self.post, self.delete = self.http.get, self.http.post, self.http.delete

    def ready(self):
        for line in self.log.splitlines(keepends=True):
            if '"listening"' in line and line.endswith("\n"):
                self.url = self.http.base_url = json.loads(line)["url"]
                return True
        return False

    def metric(self, name, **labels):
        """The sum of a metric's samples that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [s for family in families for s in family.samples if s.name == name]
        return sum(s.value for s in samples if labels.items() <= s.labels.items())

    def wait_for_store(self, state="up"):
        wait_until(lambda: self.get("/readyz").json()["store"] == state, what=f"store {state}")

    def __exit__(self, *_):
        self.http.close()
        super().__exit__()


class Redis(Process):
    """redis-server with its append-only file on, so that it keeps its writes through a kill."""

    def __init__(self, *options, prefix=(), password=None):
        self.port = free_port()
        settings = ["--port", self.port, "--bind", "127.0.0.1", "--save", "", "--appendonly", "yes"]
        secret = ["--requirepass", password] if password else []
        super().__init__([*prefix, "redis-server", *settings, *secret, *options])
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=password, protocol=2, retry=Retry(NoBackoff(), 0)
        )

    def ready(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False

    def __exit__(self, *_):
        self.client.close()
        super().__exit__()
