"""Serves a small request with no task and no ASGI, which saves a tenth of a single update.

It only ever gives a 200 on a connection in its usual state. Anything else, every refusal
included, is handed to the gateway's usual way, before the endpoint is called or after.
"""

import time
from asyncio import Future
from collections.abc import Callable
from typing import Any, NamedTuple

from service.http.metrics import Durations
from service.http.routing import Route


class Shortcut(NamedTuple):
    """A request whose head has passed the gateway's checks, to an endpoint that gives a future."""

    route: Route
    values: dict[str, Any]
    media: str
    durations: Durations
    started_s: float

    def serve(
        self, body: bytes, answer: Callable[[bytes, bytes], bool], hand_over: Callable[..., None]
    ) -> None:
        """`answer` sends a body if it can. `hand_over` takes the keywords of `Gateway.__call__`."""

        def finish(done: Future[bytes]) -> None:
            if done.exception() or not answer(self.media.encode(), done.result()):
                hand_over(begun=done, started_s=self.started_s)
            else:
                labels = "POST", self.route.template, 200
                self.durations.add(labels, time.perf_counter() - self.started_s)

        direct: Any = self.route.direct
        try:
            direct(self.values, body, self.media).add_done_callback(finish)
        except Exception:  # nothing has changed, and the usual way will say why
            hand_over()
