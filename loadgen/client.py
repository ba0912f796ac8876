"""Sends requests on a schedule over a few connections, and times each from when it was due."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any, Self

import httpx
import msgspec
import orjson

from loadgen.tally import Tally
from models.errors import InputError

_TIMEOUT_S = 10
_PATIENT_TRIES = 10
_MSGPACK = "application/msgpack"


@dataclass(frozen=True)
class Target:
    url: str
    api_key: str | None = None
    connections: int = 8

    def __post_init__(self) -> None:
        if self.api_key and not re.fullmatch("[!-~]+", self.api_key):
            raise InputError("SLOTCAST_API_KEY should be printable ASCII, with no line breaks")
        try:
            httpx.URL(self.url)
        except httpx.InvalidURL as error:
            raise InputError(f"--url is not a URL: {error}") from None


class Connection:
    """One request at a time. Each has a pool of its own: httpx's is quadratic in connections."""

    def __init__(self, http: httpx.AsyncClient, client: Client) -> None:
        self._http, self._client = http, client

    async def call(self, method: str, path: str, body: Any = None, msgpack: bool = False) -> Any:
        """An untimed request for setting up or cleaning up; it must succeed."""
        for _ in range(_PATIENT_TRIES):
            try:
                response = await self._send(method, path, body, msgpack)
            except httpx.HTTPError as error:
                cause = str(error) or type(error).__name__
                raise InputError(
                    f"cannot reach {self._client.target.url} (--url): {cause}"
                ) from None
            if response.status_code != 503:
                break
            await asyncio.sleep(0.5)
        if not response.is_success:
            hint = "; set SLOTCAST_API_KEY" if response.status_code == 401 else ""
            raise InputError(
                f"{method} {path} got {response.status_code} {response.text[:300]}{hint}"
            )
        return _content(response)

    async def post(
        self,
        path: str,
        body: Any,
        due_s: float,
        items: int = 1,
        msgpack: bool = False,
        read_as: Any = Any,
    ) -> Any:
        """A timed request for `items` operations, due `due_s` into the run.

        Returns the answer, or None if it failed or the run's time was up first. A TypedDict as
        `read_as` skips the fields that it lacks.
        """
        client, tally = self._client, self._client.tally
        free_s = client.now_s()
        if due_s > free_s:
            await asyncio.sleep(due_s - free_s)
        sent_s = client.now_s()
        if sent_s > client.give_up_s:
            return None
        tally.lags_s.append(max(sent_s - max(due_s, free_s), 0))
        try:
            response = await self._send("POST", path, body, msgpack)
        except httpx.HTTPError as error:
            tally.errors[type(error).__name__] += items
            return None
        if not response.is_success:
            tally.errors[f"HTTP {response.status_code}"] += items
            return None
        tally.record(client.now_s() - min(due_s, sent_s), items)
        return _content(response, read_as)

    async def _send(self, method: str, path: str, body: Any, msgpack: bool) -> httpx.Response:
        if msgpack:
            content = msgspec.msgpack.encode(body, enc_hook=lambda array: array.tolist())
        else:
            content = b"" if body is None else orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
        headers = {"content-type": _MSGPACK if msgpack else "application/json"}
        return await self._http.request(method, path, content=content, headers=headers)


def _content(response: httpx.Response, read_as: Any = Any) -> Any:
    if response.headers.get("content-type") == _MSGPACK:
        return msgspec.msgpack.decode(response.content, type=read_as)
    return msgspec.json.decode(response.content, type=read_as) if response.content else {}


class Client:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.tally = Tally()
        self.give_up_s = math.inf
        self._started = time.perf_counter()
        self._stack = AsyncExitStack()
        self._connections: list[Connection] = []

    async def __aenter__(self) -> Self:
        key = self.target.api_key
        headers = {"authorization": f"Bearer {key}"} if key else {}
        tls = httpx.create_ssl_context()
        for _ in range(self.target.connections):
            transport = httpx.AsyncHTTPTransport(verify=tls)  # and so no proxy in the way
            http = httpx.AsyncClient(
                base_url=self.target.url, headers=headers, timeout=_TIMEOUT_S, transport=transport
            )
            self._connections.append(Connection(await self._stack.enter_async_context(http), self))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def start_clock(self, give_up_s: float) -> None:
        self._started, self.give_up_s = time.perf_counter(), give_up_s

    def now_s(self) -> float:
        return time.perf_counter() - self._started

    async def each[Item](
        self, items: Iterable[Item], handle: Callable[[Connection, Item], Awaitable[object]]
    ) -> None:
        """Handle the items in order, each on the next free connection."""
        remaining = iter(items)

        async def work(connection: Connection) -> None:
            for item in remaining:
                await handle(connection, item)

        workers = [asyncio.create_task(work(connection)) for connection in self._connections]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
