"""The user's webhook endpoint: one signed attempt at a time, as Standard Webhooks specifies.

The URL may hold a token, so neither it nor the text of an error about it is ever shown.
"""

import asyncio
import base64
import math
import ssl
import time
from datetime import UTC, datetime

import httpx
import msgspec
from standardwebhooks import Webhook as Signer

from models.errors import InputError
from service.events.log import LoggedEvent
from service.settings import Settings

_TIMEOUT_S = 15
_REST_AFTER_FAILURE_S = 0.1  # so that failing fast, as a dead endpoint does, takes little CPU
_MAX_RETRY_AFTER_S = 3600
_MAX_ANSWER_BYTES = 2**16
_MIN_SECRET_BYTES = 24
_MAKE_SECRET = 'export SLOTCAST_WEBHOOK_SECRET="whsec_$(openssl rand -base64 32)"'


class NotDeliveredError(Exception):
    """The message is safe to log."""


def _url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise InputError("--webhook-url should look like https://host/path")


def _key(secret: str) -> bytes:
    try:
        key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if len(key) < _MIN_SECRET_BYTES:
        raise InputError(
            "--webhook-url needs a secret to sign with, whsec_ and then the base64 of at least "
            f"{_MIN_SECRET_BYTES} random bytes. Make one with: {_MAKE_SECRET}"
        )
    return key


class Receiver:
    def __init__(self, settings: Settings, connections: int) -> None:
        url, secret = (
            setting.get_secret_value() if setting else ""
            for setting in (settings.webhook_url, settings.webhook_secret)
        )
        self._url, self._signer = _url(url), Signer(_key(secret))
        self._client = httpx.AsyncClient(
            headers={"user-agent": "slotcast"},
            verify=ssl.create_default_context(),  # the system's authorities, or SSL_CERT_FILE
            timeout=None,  # `post` bounds the whole attempt
            trust_env=False,
        )
        self._turns = asyncio.Semaphore(connections)
        self._paused_until = 0.0

    async def aclose(self) -> None:
        await self._client.aclose()

    async def post(self, event: LoggedEvent) -> None:
        """Raises NotDeliveredError unless the answer is 2xx. Redirects are not followed."""
        async with self._turns:
            while (pause_s := self._paused_until - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(min(pause_s, _MAX_RETRY_AFTER_S))
            try:
                await self._attempt(event)
            except NotDeliveredError:
                await asyncio.sleep(_REST_AFTER_FAILURE_S)
                raise

    async def _attempt(self, event: LoggedEvent) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                answer = await self._send(event)
        except (httpx.HTTPError, OSError) as error:
            raise NotDeliveredError(type(error).__name__) from None
        if answer.status_code == httpx.codes.GONE:
            self._paused_until = math.inf
            raise NotDeliveredError("status 410, so nothing more is sent until a restart")
        if not answer.is_success:
            if (asked_s := answer.headers.get("retry-after", "")).isdecimal():
                until = time.monotonic() + min(float(asked_s), _MAX_RETRY_AFTER_S)
                self._paused_until = max(self._paused_until, until)
            raise NotDeliveredError(f"status {answer.status_code}")

    async def _send(self, event: LoggedEvent) -> httpx.Response:
        body, now = msgspec.json.encode(event), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": event.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(event.id, now, body),
        }
        async with self._client.stream("POST", self._url, content=body, headers=headers) as answer:
            # Reading a short answer to its end keeps the connection for the next event.
            async for _ in answer.aiter_raw():
                if answer.num_bytes_downloaded > _MAX_ANSWER_BYTES:
                    break
        return answer
