"""Devices take turns to post their next uplink, at a steady rate and on the log's own clock.

Real devices send minutes or hours apart, so each uplink keeps its logged time and none waits
for it. Before a turn, a few devices' forecasts are read, to be scored against what they send.
"""

import math
import secrets
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np

from loadgen.client import Client, Connection
from loadgen.devices import bodies
from models.devices.forecast import TOLERANCE
from models.devices.history import Uplink, Uplinks
from models.errors import InputError
from models.reports.results import ResultTable

WARM_UP_UPLINKS = 40
WEBHOOKS = {
    "chirpstack": ("/lorawan/chirpstack?event=up", bodies.chirpstack),
    "tts": ("/lorawan/tts", bodies.tts),
}
_BULK = 250
_WARM_UP_DEVICES = 25
_SCORED_PER_S = 20


@dataclass(frozen=True)
class Pace:
    seconds: float
    uplinks_per_s: float
    route: str  # a key of WEBHOOKS, or "uplinks" for bulk requests


def _counted(log: Uplinks) -> Uplinks:
    """In a webhook no counter means 0, so a log without counters is given some."""
    if np.isnan(log["fcnt"]).all():
        log = log.copy()
        log["fcnt"] = np.arange(len(log))
    return log


class DeviceLoad:
    def __init__(self, logs: list[Uplinks], devices: int, pace: Pace) -> None:
        """Device i replays `logs[i % len(logs)]`. The run ends early if the logs do."""
        self._pace = pace
        if pace.route in WEBHOOKS:
            logs = [_counted(log) for log in logs]
        self._logs = [logs[device % len(logs)] for device in range(devices)]
        # Webhooks need DevEUIs. 02 marks them as locally assigned, so no real device has one.
        prefix = f"02{secrets.token_hex(4)}"
        self._ids = [f"{prefix}{device:06x}" for device in range(devices)]
        lengths = np.array([len(log) for log in self._logs])
        self._warm_up = np.minimum(lengths // 2, WARM_UP_UPLINKS)
        self._left = lengths - self._warm_up
        self.offered = min(math.ceil(pace.seconds * pace.uplinks_per_s), int(self._left.sum()))
        self.seconds = self.offered / pace.uplinks_per_s
        self._score_every = math.ceil(pace.uplinks_per_s / _SCORED_PER_S)
        self._outcomes: list[tuple[float, float, bool]] = []  # forecast gap, true gap, covered

    def _uplink(self, device: int, turn: int) -> Uplink:
        return Uplink(*self._logs[device][self._warm_up[device] + turn].item())

    async def prepare(self, client: Client) -> None:
        async def warm_up(connection: Connection, start: int) -> None:
            uplinks = [
                bodies.plain(self._ids[device], self._uplink(device, turn))
                for device in range(start, min(start + _WARM_UP_DEVICES, len(self._ids)))
                for turn in range(-self._warm_up[device], 0)
            ]
            await connection.call("POST", "/devices/uplinks", {"uplinks": uplinks})

        await client.each(range(0, len(self._ids), _WARM_UP_DEVICES), warm_up)

    async def drive(self, client: Client) -> None:
        sent = turn = 0
        size = 1 if self._pace.route in WEBHOOKS else _BULK
        while sent < self.offered and client.now_s() <= client.give_up_s:
            devices = np.flatnonzero(self._left > turn)[: self.offered - sent].tolist()
            batches = [(sent + at, devices[at : at + size]) for at in range(0, len(devices), size)]
            await client.each(batches, partial(self._send, client, turn))
            sent, turn = sent + len(devices), turn + 1

    async def _send(
        self, client: Client, turn: int, connection: Connection, batch: tuple[int, list[int]]
    ) -> None:
        first, devices = batch
        if client.now_s() > client.give_up_s:
            return
        for number, device in enumerate(devices, first + turn):
            if number % self._score_every == 0 and self._warm_up[device]:
                await self._score(connection, device, turn)
        uplinks = [(self._ids[device], self._uplink(device, turn)) for device in devices]
        if self._pace.route in WEBHOOKS:
            path, build = WEBHOOKS[self._pace.route]
            body = build(*uplinks[0])
        else:
            path, body = "/devices/uplinks", {"uplinks": [bodies.plain(*each) for each in uplinks]}
        if receipt := await connection.post(
            path, body, first / self._pace.uplinks_per_s, len(devices)
        ):
            client.tally.not_durable += len(devices) * (not receipt["durable"])
            for refusal in receipt["refused"]:
                client.tally.refuse(refusal["error"]["code"])

    async def _score(self, connection: Connection, device: int, turn: int) -> None:
        before, uplink = self._uplink(device, turn - 1), self._uplink(device, turn)
        if abs(uplink.fcnt - before.fcnt - 1) > 0:  # not the frame that is forecast
            return
        try:
            answer = await connection.call("GET", f"/devices/{self._ids[device]}")
        except InputError:  # the timed requests report an outage
            return
        if answer["next_uplink"]:
            at = {
                k: datetime.fromisoformat(v).timestamp() for k, v in answer["next_uplink"].items()
            }
            covered = at["earliest"] <= uplink.time <= at["latest"]
            self._outcomes.append((at["time"] - before.time, uplink.time - before.time, covered))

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
            "coverage_80%": covered.mean(),
        }
        return [
            ResultTable("accuracy", "A sample of next uplinks, against what was then sent", [row])
        ]
