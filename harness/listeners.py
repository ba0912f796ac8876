"""Those who listen to a service's events: a webhook endpoint, and a client of the stream."""

import base64
import json
import secrets
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook


class Attempt(NamedTuple):
    event: dict
    status: int
    at: float  # time.monotonic()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        event = Webhook(self.server.secret).verify(body, dict(self.headers))
        assert self.headers["webhook-id"] == event["id"]
        assert self.server.url.endswith(self.path)
        status, headers = self.server.answer(event)
        self.server.attempts.append(Attempt(event, status, time.monotonic()))
        self.send_response(status)
        for name, value in {"content-length": 0, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


class Endpoint(ThreadingHTTPServer):
    """Records the attempts whose signature is right. `answer(event)` gives status and headers."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
        self.url = f"http://127.0.0.1:{self.server_port}/hook?token=%2F{secrets.token_hex(8)}"
        self.settings = {"webhook_url": self.url, "webhook_secret": self.secret}
        self.attempts = []
        self.answer = lambda _: (200, {})

    @property
    def delivered(self):
        return [attempt.event for attempt in self.attempts if attempt.status == 200]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def _messages(lines):
    fields = {}
    for line in lines:
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif fields:
            yield fields
            fields = {}


@contextmanager
def listening(service, timeout_s=60, **options):
    """The events of /events/stream, from when it has answered until it ends or time is up."""
    deadline = time.monotonic() + timeout_s

    def events(lines):
        for message in _messages(lines):
            if "data" in message:
                event = json.loads(message["data"])
                assert message["id"] == event["id"]
                yield event
            if time.monotonic() > deadline:
                return

    with service.http.stream("GET", "/events/stream", **options) as response:
        assert response.status_code == 200, response.read()
        assert response.headers["content-type"].startswith("text/event-stream")
        yield events(response.iter_lines())
