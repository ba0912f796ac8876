"""The feeder's calls to the service, which wait for it when it is away."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any
from urllib.parse import quote

import httpx
import orjson

from loadgen.client import Target
from models.errors import InputError, option

log = logging.getLogger(__name__)

Json = dict[str, Any]
_TIMEOUT_S = 30
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 2
_PATIENCE_S = 10  # with a service that has answered before, unless the log is followed


class Link:
    def __init__(self, target: Target, forever: bool, dispensable: Sequence[str]) -> None:
        """The `dispensable` fields are no longer sent once the service has refused them."""
        self._dispensable, self._refused = dispensable, set[str]()
        headers = {"content-type": "application/json"}
        headers |= {"authorization": f"Bearer {target.api_key}"} if target.api_key else {}
        transport = httpx.HTTPTransport()  # and so no proxy in the way
        self._http = httpx.Client(
            base_url=target.url, headers=headers, timeout=_TIMEOUT_S, transport=transport
        )
        self.url = str(self._http.base_url.copy_with(username=None, password=None))
        self._forever, self._answered = forever, False
        self._away_since: float | None = None
        self._told_of_another = False

    def close(self) -> None:
        self._http.close()

    def next_slot(self, cell_id: str) -> int | None:
        """None for a cell that the service does not have."""
        # Dots too, or "." and ".." would be taken for parts of the path.
        path = "/cells/" + quote(cell_id, safe="", errors="replace").replace(".", "%2E")
        slot: int | None = self._call("GET", path, allowed="unknown_cell").get("next_slot")
        self._back()
        return slot

    def post(
        self, updates: Sequence[Json], on_jump: Callable[[str, int], None]
    ) -> Iterator[tuple[int, Json]]:
        """Each answer, with its update's index. One that the service already had gets none.

        A gap too long for the service is left out, and `on_jump` is told its cell and its slots.
        """
        waiting = list(range(len(updates)))
        while waiting:
            for field, index in product(self._refused, waiting):
                updates[index].pop(field, None)
            body = {"updates": [updates[index] for index in waiting]}
            results = self._call("POST", "/slots", body)["results"]
            sent, waiting, cause, jumps = waiting, [], "", dict[str, int]()
            for index, result in zip(sent, results, strict=True):
                error, cell_id = result.get("error"), updates[index]["cell_id"]
                if not error:
                    yield index, result
                elif error["code"] == "stale_update":
                    self._tell_of_another(cell_id)
                elif error["code"] == "slot_jump":
                    if cell_id not in jumps:
                        jumps[cell_id] = updates[index]["start_slot"] - error["next_slot"]
                        on_jump(cell_id, jumps[cell_id])
                    updates[index]["start_slot"] -= jumps[cell_id]
                    waiting.append(index)
                elif (field := error["message"].partition(":")[0]) in self._dispensable:
                    if field not in self._refused:
                        log.warning("Going on without %s.", error["message"])
                    self._refused.add(field)
                    waiting.append(index)
                elif error["status"] >= 500:
                    waiting.append(index)
                    cause = error["message"]
                else:
                    raise InputError(f"the service refused {cell_id}: {error['message']}")
            if cause:
                self._wait(cause)
        self._back()

    def _tell_of_another(self, cell_id: str) -> None:
        """After a failure it is no surprise: the update arrived, and its answer did not."""
        if self._away_since is None and not self._told_of_another:
            self._told_of_another = True
            log.warning("%s is ahead of this log. Is something else feeding it?", cell_id)

    def _call(self, method: str, path: str, body: Json | None = None, allowed: str = "") -> Json:
        content = body and orjson.dumps(body)
        while True:
            try:
                response = self._http.request(method, path, content=content or None)
            except (httpx.UnsupportedProtocol, httpx.LocalProtocolError) as error:
                raise InputError(f"{option('url')} cannot be used: {error}") from None
            except httpx.HTTPError as error:
                self._wait(str(error) or type(error).__name__)
                continue
            self._answered = True
            if response.status_code >= 500:
                self._wait(f"status {response.status_code}")
            else:
                return self._read(response, allowed)

    def _read(self, response: httpx.Response, allowed: str) -> Json:
        try:
            answer: Json = orjson.loads(response.content)
            if response.is_success or answer["error"]["code"] == allowed:
                return answer
            problem = answer["error"]["message"]
        except ValueError, LookupError, TypeError:
            problem = "it does not answer as slotcast does"
        hint = "; set SLOTCAST_API_KEY" if response.status_code == 401 else ""
        raise InputError(f"{self.url} gave status {response.status_code}: {problem}{hint}")

    def _wait(self, cause: str) -> None:
        first, now = self._away_since is None, time.monotonic()
        self._away_since = self._away_since or now
        away_s = now - self._away_since
        if not self._forever and (away_s > _PATIENCE_S or not self._answered):
            raise InputError(f"cannot reach {self.url} ({option('url')}): {cause}")
        if first:
            log.warning("The service is away (%s); holding the log until it is back.", cause)
        time.sleep(min(_FIRST_PAUSE_S + away_s / 4, _LONGEST_PAUSE_S))

    def _back(self) -> None:
        if self._away_since is not None:
            log.warning("The service is back after %.0f s.", time.monotonic() - self._away_since)
        self._away_since = None
