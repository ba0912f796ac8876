"""Drives a server with wrk, from the other core."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec
import psutil

from harness.cells import as_columns, packed, update
from harness.heads import post_head

SERVER_CORE = ("taskset", "-c", "0")
DRIVER_CORE = ("taskset", "-c", "1")
_STAND_IN = 4_000_000_001  # as wide, in JSON and in MessagePack, as what updates.lua writes


@dataclass
class Traffic:
    """Distinct cells that each post 100 slots, one or `bulk` to a request."""

    path: str  # "{}" stands for the cell's id; without it the id goes in the body
    cells: int = 1000
    bulk: int = 0
    form: str = "json"  # or "packed" or "columns", which are MessagePack
    connections: int = 64
    prefix: str = "cell"
    options: dict = field(default_factory=dict)  # more fields for every update
    mixed: bool = False  # the cells differ in their preambles and their slots' length
    next_slot: int = 0

    @property
    def media(self):
        return "json" if self.form == "json" else "msgpack"

    def _update(self, cell):
        first = cell * 100
        body = update(first, first + 100, cell % 4, start_slot=_STAND_IN, **self.options)
        if self.mixed:
            body |= {"preambles": 54 + cell % 11, "slot_ms": (2.5, 4, 5)[cell % 3]}
        return body if "{}" in self.path else {"cell_id": f"{self.prefix}-{cell}", **body}

    def _body(self, first):
        updates = [self._update(first + offset) for offset in range(self.bulk or 1)]
        if self.form == "columns":
            return as_columns(updates)
        if self.form == "packed":
            updates = [*map(packed, updates)]
        return {"updates": updates} if self.bulk else updates[0]

    def request(self, first):
        """The HTTP request for the cells from `first` on, with a marker for its start_slot."""
        encode = getattr(msgspec, self.media).encode
        body = encode(self._body(first))
        head = post_head(self.path.format(f"{self.prefix}-{first}"), len(body), self.media)
        return head + b"\r\n" + body.replace(encode(_STAND_IN), b"<start slot>")

    @cached_property
    def _requests(self):
        return b"<next request>".join(map(self.request, range(0, self.cells, self.bulk or 1)))

    def drive(self, url, seconds):
        """wrk's count of successful requests, the time it ran, and latency percentiles."""
        with tempfile.NamedTemporaryFile() as file:
            file.write(self._requests)
            file.flush()
            script = Path(__file__).with_name("updates.lua")
            options = [
                "-t1",
                f"-c{self.connections}",
                f"-d{seconds}s",
                "--timeout",
                "10s",
                "-s",
                script,
            ]
            arguments = [file.name, str(self.next_slot), self.media]
            command = [*DRIVER_CORE, "wrk", *options, url, "--", *arguments]
            output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        result = json.loads(output.splitlines()[-1])
        self.next_slot += 100 * (result["ok"] * (self.bulk or 1) // self.cells + 2)
        return result


def _processes(server):
    root = psutil.Process(server.process.pid)
    return [root, *root.children(recursive=True)]


def cpu_seconds(server):
    return sum(sum(each.cpu_times()[:2]) for each in _processes(server))


@contextmanager
def paused(*servers):
    processes = [each for server in servers for each in _processes(server)]
    try:
        for each in processes:
            each.suspend()
        yield
    finally:
        for each in processes:
            each.resume()


def resident_bytes(server):
    return psutil.Process(server.process.pid).memory_info().rss
