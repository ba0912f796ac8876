"""The user's webhook endpoint: one signed attempt at a time, as Standard Webhooks specifies.

The URL may hold a token, so neither it nor the text of an error about it is ever shown.
The client is aiohttp, since httpx takes ten times the CPU, and a fleet can be flagged all at once.
"""

import asyncio
import base64
import math
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from http import HTTPStatus

import aiohttp
import msgspec
from standardwebhooks import Webhook as Signer
from yarl import URL

from models.errors import InputError
from service.events.log import LoggedEvent
from service.settings import Settings

_TIMEOUT_S = 15
_REST_AFTER_FAILURE_S = 0.1  # so that failing fast, as a dead endpoint does, takes little CPU
_MAX_RETRY_AFTER_S = 3600
_MIN_SECRET_BYTES = 24
_MAKE_SECRET = 'export SLOTCAST_WEBHOOK_SECRET="whsec_$(openssl rand -base64 32)"'


class NotDeliveredError(Exception):
    """The message is safe to log."""


def _url(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text, encoded=True)  # as it is, since its query may be signed
        if re.fullmatch("https?://[!-~]+", text) and url.host and url.port:
            return url
    raise InputError("--webhook-url should look like https://host/path, in ASCII with no spaces")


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
        self._session: aiohttp.ClientSession
        self._turns = asyncio.Semaphore(connections)
        self._paused_until = 0.0

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """`post` works inside this."""
        self._session = aiohttp.ClientSession(
            headers={"user-agent": "slotcast", "content-type": "application/json"},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(_TIMEOUT_S),
            auto_decompress=False,
        )
        async with self._session:
            yield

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
        body, now = msgspec.json.encode(event), datetime.now(UTC)
        headers = {
            "webhook-id": event.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(event.id, now, body),
        }
        try:
            async with self._session.post(
                self._url, data=body, headers=headers, allow_redirects=False
            ) as answer:
                await answer.content.readany()  # all of a short one, which keeps the connection
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise NotDeliveredError(type(error).__name__) from None
        if answer.status == HTTPStatus.GONE:
            self._paused_until = math.inf
            raise NotDeliveredError("status 410, so nothing more is sent until a restart")
        if answer.status // 100 != 2:
            if (asked_s := answer.headers.get("retry-after", "")).isdecimal():
                until = time.monotonic() + min(float(asked_s), _MAX_RETRY_AFTER_S)
                self._paused_until = max(self._paused_until, until)
            raise NotDeliveredError(f"status {answer.status}")
