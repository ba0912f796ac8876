"""Runs one replica on uvicorn."""

import asyncio
import gc
import logging
import signal
import socket
import ssl

import uvicorn
import uvloop
from threadpoolctl import threadpool_limits

from models.errors import InputError
from service.app import create_app
from service.http.protocol import OneWriteProtocol
from service.http.watchdog import drop_stalled
from service.logs import log_to_stderr
from service.runtime import Runtime
from service.settings import Settings
from service.state.store import StoreSetupError

log = logging.getLogger(__name__)

_KEEP_ALIVE_S = 75  # longer than a proxy's 60, so that the proxy closes first
_DRAIN_S = 5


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


async def _serve(settings: Settings) -> None:
    runtime = Runtime(settings)
    config = uvicorn.Config(
        create_app(runtime),
        http=OneWriteProtocol,
        ws="none",
        lifespan="off",
        workers=1,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=4096,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=_DRAIN_S,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    try:
        config.load()
    except ssl.SSLError as error:
        raise InputError(f"--tls-cert and --tls-key are not a PEM pair: {error}") from None
    server = uvicorn.Server(config)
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
        watchdog = asyncio.create_task(
            drop_stalled(connections, settings.client_timeout_s, _KEEP_ALIVE_S)
        )
        await server.serve([listener])
        watchdog.cancel()
    log.info("stopped")
