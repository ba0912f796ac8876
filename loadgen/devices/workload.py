"""A living fleet: each uplink is posted at the moment that it is dated.

Real devices send minutes or hours apart, so each one's clock is stretched to fit the run. A few
forecasts are read before their uplinks are sent, and scored on the log's own clock.
"""

import asyncio
import math
import secrets
import time
from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np
from numpy.typing import NDArray

from loadgen.client import Client, Connection
from loadgen.devices import bodies
from models.devices.forecast import TOLERANCE
from models.devices.history import Uplink, Uplinks
from models.devices.profiles import mean_of_known
from models.errors import InputError
from models.reports.results import ResultTable

WARM_UP_UPLINKS = 40
WEBHOOKS = {
    "chirpstack": ("/lorawan/chirpstack?event=up", bodies.chirpstack),
    "tts": ("/lorawan/tts", bodies.tts),
}
_BULK, _BULK_EVERY_S = 250, 0.25
_WARM_UP_S_AN_UPLINK = 1e-4  # allowed, so that the run starts where the histories end
_WARM_UP_DEVICES = 25
_SCORED_PER_S = 20
_NARROWEST_S = 0.01  # interval that can be scored, as answers are rounded to the millisecond


@dataclass(frozen=True)
class Pace:
    seconds: float
    uplinks_per_s: float
    route: str  # a key of WEBHOOKS, or "uplinks" for bulk requests


def _shares(total: int, most: NDArray[np.int64]) -> NDArray[np.int64]:
    """The total, split as evenly as each one's `most` allows."""
    level = bisect_left(range(total + 1), total, key=lambda it: int(np.minimum(most, it).sum()))
    shares = np.minimum(most, level)
    shares[np.flatnonzero(shares == level)[: shares.sum() - total]] -= 1
    return np.asarray(shares)


def _counted(log: Uplinks) -> Uplinks:
    """In a webhook no counter means 0, so a log without counters is given some."""
    if np.isnan(log["fcnt"]).all():
        log = log.copy()
        log["fcnt"] = np.arange(len(log))
    return log


class DeviceLoad:
    def __init__(self, logs: list[Uplinks], devices: int, pace: Pace) -> None:
        """Device i replays `logs[i % len(logs)]`. The run ends early if the logs do."""
        self._route = pace.route
        logs = [_counted(log) if pace.route in WEBHOOKS else log for log in logs]
        if not logs:
            raise InputError("the log holds joins, and no uplink to send")
        self._logs = [logs[device % len(logs)] for device in range(devices)]
        # Webhooks need DevEUIs. 02 marks them as locally assigned, so no real device has one.
        prefix = f"02{secrets.token_hex(4)}"
        self._ids = [f"{prefix}{device:06x}" for device in range(devices)]
        lengths = np.array([len(log) for log in self._logs])
        self._warm_up = np.minimum(lengths // 2, WARM_UP_UPLINKS)
        left = lengths - self._warm_up
        self.offered = min(math.ceil(pace.seconds * pace.uplinks_per_s), int(left.sum()))
        self.seconds = self.offered / pace.uplinks_per_s
        self._plan(_shares(self.offered, left))
        self._started_at = 0.0  # in Unix seconds
        self._batch = 1
        if pace.route not in WEBHOOKS:
            self._batch = min(math.ceil(pace.uplinks_per_s * _BULK_EVERY_S), _BULK)
        self._score_every = math.ceil(pace.uplinks_per_s / _SCORED_PER_S)
        self._outcomes: list[tuple[float, float, float]] = []  # forecast gap, true gap, covered

    def _plan(self, turns: NDArray[np.int64]) -> None:
        """Stretches each device's clock so that its `turns` fill the run, out of phase."""
        self._clocks, due_s = [], []  # the log's time as the run starts, and its seconds to one
        for device, (log, first) in enumerate(zip(self._logs, self._warm_up, strict=True)):
            places = first - 1 + (device + 0.5) / len(turns) + np.array([0, turns[device] or 1])
            start, end = np.interp(places, np.arange(len(log)), log["time"])
            self._clocks.append((start, max(end - start, 1e-3) / self.seconds))
            due_s.append((log["time"][first:][: turns[device]] - start) / self._clocks[-1][1])
        order = np.concatenate(due_s).argsort(kind="stable")
        owners = np.arange(len(turns)).repeat(turns)
        places = np.arange(self.offered) - (turns.cumsum() - turns - self._warm_up)[owners]
        self._sends = np.column_stack([owners, places])[order]

    def _uplink(self, device: int, place: int) -> Uplink:
        logged_at, *rest = self._logs[device][place].item()
        start, speed = self._clocks[device]
        return Uplink(self._started_at + (logged_at - start) / speed, *rest)

    async def prepare(self, client: Client) -> None:
        async def warm_up(connection: Connection, start: int) -> None:
            uplinks = [
                bodies.plain(self._ids[device], uplink) | {"name": f"load {device}"}
                for device in range(start, min(start + _WARM_UP_DEVICES, len(self._ids)))
                for place in range(self._warm_up[device])
                if (uplink := self._uplink(device, place)).time > 0
            ]
            await connection.call("POST", "/devices/uplinks", {"uplinks": uplinks})

        self._started_at = time.time() + _WARM_UP_S_AN_UPLINK * float(self._warm_up.sum())
        await client.each(range(0, len(self._ids), _WARM_UP_DEVICES), warm_up)
        await asyncio.sleep(self._started_at - time.time())
        self._started_at = time.time()

    async def drive(self, client: Client) -> None:
        await client.each(range(0, self.offered, self._batch), partial(self._send, client))

    async def _send(self, client: Client, connection: Connection, first: int) -> None:
        if client.now_s() > client.give_up_s:
            return
        sends = self._sends[first : first + self._batch].tolist()
        uplinks = [(self._ids[device], self._uplink(device, place)) for device, place in sends]
        for device, place in sends[-first % self._score_every :: self._score_every]:
            await self._score(connection, device, place)
        if self._route in WEBHOOKS:
            path, build = WEBHOOKS[self._route]
            body = build(*uplinks[0])
        else:
            path, body = "/devices/uplinks", {"uplinks": [bodies.plain(*each) for each in uplinks]}
        due_s = uplinks[-1][1].time - self._started_at
        if receipt := await connection.post(path, body, due_s, len(uplinks)):
            client.tally.not_durable += len(uplinks) * (not receipt["durable"])
            for refusal in receipt["refused"]:
                client.tally.refuse(refusal["error"]["code"])

    async def _score(self, connection: Connection, device: int, place: int) -> None:
        before, uplink = self._uplink(device, place - 1), self._uplink(device, place)
        if not place or abs(uplink.fcnt - before.fcnt - 1) > 0:  # not the frame that is forecast
            return
        try:
            answer = await connection.call("GET", f"/devices/{self._ids[device]}")
        except InputError:  # the timed requests report an outage
            return
        if not answer["next_uplink"]:
            return
        last_at = datetime.fromisoformat(answer["last_uplink_at"]).timestamp()
        gap_s = uplink.time - before.time
        # The one before may be on its way still. The first follows a warm-up that may run late.
        if abs(last_at - before.time) < 1e-3 or place == self._warm_up[device]:
            at_s = {
                name: datetime.fromisoformat(text).timestamp() - last_at
                for name, text in answer["next_uplink"].items()
            }
            covered, speed = math.nan, self._clocks[device][1]
            if at_s["latest"] - at_s["earliest"] > _NARROWEST_S:
                covered = at_s["earliest"] <= gap_s <= at_s["latest"]
            self._outcomes.append((at_s["time"] * speed, gap_s * speed, covered))

    async def clean_up(self, client: Client) -> None:
        await client.each(self._ids, lambda link, name: link.call("DELETE", f"/devices/{name}"))

    def tables(self) -> list[ResultTable]:
        if not self._outcomes:
            return []
        guess_s, true_s, covered = np.array(self._outcomes).T
        row = {
            "scored": len(true_s),
            "within_3.5%": (np.abs(guess_s - true_s) <= TOLERANCE * true_s).mean(),
            "mae_s": np.abs(guess_s - true_s).mean(),
            "coverage_80%": mean_of_known(covered).item(),
        }
        return [
            ResultTable("accuracy", "A sample of next uplinks, against what was then sent", [row])
        ]
