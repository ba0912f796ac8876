"""Sends a log to a service as its devices' history.

A history is a set, so an import that is interrupted or repeated does no harm.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import uvloop

from loadgen.client import Client, Connection, Target
from models.devices import history, wild_times
from models.devices.data.log import Log
from models.progress import track

_AT_ONCE = 2000  # the route's limit


@dataclass
class Imported:
    durable: bool = True
    refused: dict[str, str] = field(default_factory=dict)  # why, by device id


def _items(log: Log) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each device's joins and uplinks in order of time, after the list that they belong in.

    A NaN is sent as null. The names go with the last of each, as the service takes the newest.
    """
    for device_id in track(log.device_ids, "importing devices"):
        heard = log.devices.get(device_id, np.empty(0, history.UPLINK))
        joins = [{"device_id": device_id, "time": at} for at in log.joins.get(device_id, ())]
        believed, _ = wild_times.split(heard, math.inf)  # the service sees too little to tell
        uplinks = [
            {
                "device_id": device_id,
                "time": time,
                "fcnt": int(fcnt) if fcnt == fcnt else None,
                "sf": int(sf) if sf == sf else None,
                "rssi_dbm": rssi_dbm,
                "snr_db": snr_db,
                "payload_bytes": int(size) if size == size else None,
                "airtime_s": airtime_s,
            }
            for time, fcnt, sf, rssi_dbm, snr_db, size, airtime_s in believed.tolist()
        ]
        for kind, items in (("joins", joins[-history.JOINS :]), ("uplinks", uplinks)):
            if items and device_id in log.names:
                items[-1]["name"], items[-1]["application"] = log.names[device_id]
            yield from ((kind, item) for item in items)


def _requests(log: Log) -> Iterator[dict[str, Any]]:
    items = _items(log)
    while batch := list(islice(items, _AT_ONCE)):
        body: dict[str, Any] = {"uplinks": [], "joins": [], "backfill": True}
        for kind, item in batch:
            body[kind].append(item)
        yield body


def send(log: Log, target: Target) -> Imported:
    imported = Imported()

    async def post(connection: Connection, body: dict[str, Any]) -> None:
        receipt = await connection.call("POST", "/devices/uplinks", body)
        imported.durable &= receipt["durable"]
        for refusal in receipt["refused"]:
            imported.refused[refusal["device_id"]] = refusal["error"]["message"]

    async def run() -> None:
        async with Client(target) as client:
            await client.each(_requests(log), post)

    uvloop.run(run())
    return imported
