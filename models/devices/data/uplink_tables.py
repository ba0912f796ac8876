"""Uplink logs as tables: one row for each uplink heard."""

import gzip
import logging
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.clock import LAST_TIME_S
from models.devices import airtime
from models.devices.data.log import Log, LogBuilder
from models.devices.history import RANGES, UPLINK, device_key
from models.devices.messages.heard import BANDWIDTH_KHZ, LONGEST_NAME
from models.devices.messages.plain import DEVICE_ID_PATTERN
from models.errors import option
from models.files.tables import Column, InputTable, Layout, read_table

logger = logging.getLogger(__name__)

_SF_HEADERS = ("sf", "spreading_factor", "datr")


def _number(name: str, *aliases: str, pattern: str | None = None) -> Column:
    low, high = RANGES[name]  # exports write 0 or -1 for "none"
    return Column(name, "number", aliases, False, plausible=(min(low, -1), high), pattern=pattern)


_COLUMNS = (
    Column("device_id", "text", ("dev_eui", "device_eui", "device")),
    Column("time", "time", ("received_at",)),
    _number("fcnt", "f_cnt_up", "frame_counter", "counter"),
    _number("sf", *_SF_HEADERS[1:], pattern=r"(?i)^SF ?(\d+)"),
    _number("rssi_dbm", "rssi"),
    _number("snr_db", "snr", "lsnr"),
    _number("payload_bytes", "payload_size", "size"),
    Column("bandwidth_khz", "number", ("bandwidth", "bandwidth_hz", "bw"), required=False),
    Column("rate_text", "text", _SF_HEADERS, required=False),  # SF7BW125 holds the bandwidth too
    Column("name", "text", ("device_name",), required=False),
    Column("application", "text", ("application_name", "application_id"), required=False),
)
# Webhooks know a device by its DevEUI, so that is the id, and the server's own id is its name.
_LAYOUTS = (
    Layout(
        "a network server",
        ("device_id", "dev_eui"),
        {"device_id": ("dev_eui", "device_id"), "name": ("name", "device_name", "device_id")},
    ),
)
_NAMES = ("name", "application")
_WHOLE = ("fcnt", "sf", "payload_bytes")


def read_into(
    builder: LogBuilder, path: Path, mapping: Mapping[str, str], timezone: str | None
) -> None:
    """Rows may come in any order. What was left out, and why, is logged."""
    rate_text = {"rate_text": mapping["sf"]} if "sf" in mapping else {}
    table = read_table(path, _COLUMNS, {**mapping, **rate_text}, timezone, _LAYOUTS)
    table.headers.pop("rate_text", None)
    table.leave_out(
        (table["time"] < 0) | (table["time"] > LAST_TIME_S), "a time outside 1970 to 2200"
    )
    garbled = np.array(list(map(_is_garbled, table["device_id"])), bool)
    table.leave_out(garbled, "a device_id that is too long or holds a control character")
    uplinks = np.full(len(table), np.nan, UPLINK)
    uplinks["time"] = table["time"]
    for name, (low, high) in RANGES.items():
        if name in table:
            uplinks[name] = _known(table, name, table[name], low, high)
    if absent := [name for name in RANGES if name not in table]:
        naming = f"{option('column')} {absent[0]}=HEADER"
        table.notes.append(f"No column for {', '.join(absent)}; name any as in {naming}.")
    frames = uplinks["payload_bytes"].tolist(), uplinks["sf"].tolist(), _bandwidths_khz(table)
    uplinks["airtime_s"] = list(map(airtime.usual_s, *frames, strict=True))
    logger.info("%s: %s", path, table.summary())

    places: dict[str, list[int]] = {}
    for row, device_id in enumerate(table["device_id"]):
        places.setdefault(device_id, []).append(row)
    for device_id, rows in places.items():
        key, own = device_key(device_id), uplinks[rows]
        builder.add_many(key, own)
        last = rows[own["time"].argmax()]
        names = (table[n][last][:LONGEST_NAME] if n in table else "" for n in _NAMES)
        builder.name(key, table["time"][last], *names)


@lru_cache(maxsize=2**16)
def _is_garbled(device_id: str) -> bool:
    return len(device_id) > LONGEST_NAME or not re.fullmatch(DEVICE_ID_PATTERN, device_id)


def _known(
    table: InputTable, name: str, values: NDArray[np.float64], low: float, high: float
) -> NDArray[np.float64]:
    """NaN for the values that cannot be right; their uplinks still happened."""
    wrong = (values < low) | (values > high) | ((values % 1 > 0) & (name in _WHOLE))
    if wrong.any():
        kind = "whole number" if name in _WHOLE else "number"
        table.notes.append(
            f"Took {wrong.sum():,} {name} as unknown: not a {kind} "
            f"from {low} to {high} (first at {table.unit} {table.lines[wrong][0]})."
        )
    return np.where(wrong, np.nan, values)


def _bandwidths_khz(table: InputTable) -> list[float]:
    khz = np.full(len(table), np.nan)
    if "bandwidth_khz" in table:
        given = table["bandwidth_khz"]
        khz = np.where(given > BANDWIDTH_KHZ[1], given / 1000, given)
    elif "rate_text" in table:
        found = {text: re.search(r"(?i)BW ?(\d+)", text) for text in set(table["rate_text"])}
        of_text = {text: float(match[1]) if match else np.nan for text, match in found.items()}
        khz = np.array([of_text[text] for text in table["rate_text"]])
    khz = _known(table, "bandwidth_khz", khz, *BANDWIDTH_KHZ)
    return list(np.nan_to_num(khz, nan=125).tolist())


def write_log(log: Log, path: Path) -> None:
    """CSV, gzipped if the name ends in .gz, or Parquet."""
    uplinks = np.concatenate(list(log.devices.values()))
    frame = pl.DataFrame(
        {
            "device_id": np.repeat(list(log.devices), [len(each) for each in log.devices.values()]),
            "time": (uplinks["time"] * 1000).round().astype("datetime64[ms]"),
            **{name: uplinks[name].astype(np.float64) for name in RANGES},
        },
        nan_to_null=True,
    )
    frame = frame.with_columns(
        pl.col(_WHOLE).cast(pl.Int64), pl.col("time").dt.replace_time_zone("UTC")
    )
    frame = frame.sort("time", maintain_order=True)
    if path.suffix.lower() in (".parquet", ".pq"):
        frame.write_parquet(path)
    else:
        text = frame.write_csv(datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ").encode()
        path.write_bytes(gzip.compress(text) if path.suffix.lower() == ".gz" else text)
