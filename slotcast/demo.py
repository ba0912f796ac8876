"""`slotcast demo`: a service on throwaway state, with simulated cells running against it."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread
from typing import Annotated

from models.errors import InputError
from slotcast.options import between

_USUAL_PORT = 8000


def demo(
    *,
    seconds: Annotated[float, between(0.5, text="To run.")] = 60,
    port: Annotated[
        int | None, between(0, 65535, f"Default {_USUAL_PORT}, or any if that is taken.")
    ] = None,
) -> None:
    import httpx

    from loadgen.rach.demo import CELL_ID, story

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the service stops too
    with (
        _throwaway_service(_free_port() if port is None else port) as url,
        httpx.Client(base_url=url, timeout=60, trust_env=False) as service,
    ):
        print(f"Live page: {url}/?cell={CELL_ID}    API: {url}/docs")
        print(f"The demo runs for {seconds:g} s (--seconds); Ctrl-C stops it.", flush=True)
        for line in story(service, seconds):
            print(line, flush=True)


def _free_port() -> int:
    try:
        with socket.create_server(("127.0.0.1", _USUAL_PORT)):
            return _USUAL_PORT
    except OSError:
        return 0


@contextmanager
def _throwaway_service(port: int) -> Iterator[str]:
    """Its URL. It ignores SLOTCAST_* settings, which may point at a real store."""
    environment = {k: v for k, v in os.environ.items() if not k.upper().startswith("SLOTCAST_")}
    # -P: a folder named `models` in the working directory must not shadow ours.
    command = [sys.executable, "-P", "-m", "slotcast", "serve", "--port", str(port), "--state-dir"]
    with (
        tempfile.TemporaryDirectory(prefix="slotcast-demo-") as state_dir,
        subprocess.Popen(
            [*command, state_dir],
            env=environment,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as service,
    ):
        assert service.stderr
        reader = Thread(target=service.stderr.read)
        try:
            line = ""
            for line in service.stderr:
                if '"message": "listening"' in line:
                    reader.start()
                    yield json.loads(line)["url"]
                    return
            raise InputError(
                f"the service did not start: {line.removeprefix('slotcast: ').strip()}"
            )
        finally:
            service.terminate()
            if reader.is_alive():
                reader.join()
