"""Runs one replica on uvicorn."""

import asyncio
import gc
import logging
import resource
import signal
import socket
import ssl

import uvicorn
import uvloop
from threadpoolctl import threadpool_limits

from models.errors import InputError
from service.app import create_app
from service.http import watchdog
from service.http.protocol import BoundedProtocol
from service.logs import log_to_stderr
from service.runtime import Runtime
from service.settings import Settings
from service.state.store import StoreSetupError

log = logging.getLogger(__name__)

_DRAIN_S = 5
_LAST_CALL_S = 0.5
_OTHER_FILES = 200  # the store's connections, mostly


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Stop listening, and then let each open connection end with one more answer.

        uvicorn closes idle ones at once, and so loses a request that a proxy has just sent.
        """
        for server in self.servers:
            server.close()
        self.server_state.lame_duck = True
        for _ in range(10):
            await asyncio.sleep(_LAST_CALL_S / 10)
            for connection in list(self.server_state.connections):
                connection.retire(within=0)
            if not self.server_state.connections:
                break
        await super().shutdown(sockets)


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests in flight."""
    log_to_stderr(settings.log_level)
    threadpool_limits(1)
    try:
        uvloop.run(_serve(settings))
    except StoreSetupError as error:
        raise InputError(str(error)) from None


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port} (--host, --port): {error}") from None


def _connections_allowed(wanted: int) -> int:
    """Raises the limit on open files to fit them, as far as the system lets it."""
    files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted + _OTHER_FILES
    if most_files != resource.RLIM_INFINITY:
        needed = min(needed, most_files)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, needed), most_files))
    return min(wanted, max(needed - _OTHER_FILES, needed // 2))


async def _serve(settings: Settings) -> None:
    runtime = Runtime(settings)
    BoundedProtocol.max_connections = _connections_allowed(settings.max_connections)
    config = uvicorn.Config(
        create_app(runtime),
        http=BoundedProtocol,
        ws="none",
        lifespan="off",
        workers=1,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=4096,
        timeout_graceful_shutdown=_DRAIN_S,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    try:
        config.load()
    except ssl.SSLError as error:
        raise InputError(f"--tls-cert and --tls-key are not a PEM pair: {error}") from None
    server = _Server(config)
    # uvicorn raises the signal again once it has drained; the write-back must still run.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, server.handle_exit)
    # Requests make many short-lived objects and few cycles.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)

    async with runtime.running():
        listener = _listen(settings.host, settings.port)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"{'https' if config.is_ssl else 'http'}://{host}:{listener.getsockname()[1]}"
        fingerprints = [card.fingerprint for card in runtime.cards.values()]
        log.info("listening", extra={"url": url, "models": fingerprints})
        connections = server.server_state.connections
        watching = asyncio.create_task(watchdog.watch(connections, settings.client_timeout_s))
        await server.serve([listener])
        watching.cancel()
    log.info("stopped")
