"""Uplink logs as files: one row for each uplink heard."""

import gzip
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from models.clock import LAST_TIME_S
from models.devices import airtime
from models.devices.history import RANGES, UPLINK, device_key
from models.devices.simulation.simulator import Log
from models.errors import InputError
from models.files.tables import Column, read_table

_COLUMNS = (
    Column("device_id", "text", ("dev_eui", "device_eui", "device")),
    Column("time", "time", ("timestamp", "received_at", "datetime")),
    Column("fcnt", "number", ("f_cnt_up", "frame_counter", "counter"), required=False),
    Column("sf", "number", ("spreading_factor",), required=False),
    Column("rssi_dbm", "number", ("rssi",), required=False),
    Column("snr_db", "number", ("snr", "lsnr"), required=False),
    Column("payload_bytes", "number", ("payload_size", "size"), required=False),
)
_WHOLE = ("fcnt", "sf", "payload_bytes")


def read_log(path: Path, mapping: Mapping[str, str] | None = None) -> Log:
    """Rows may come in any order. What was left out, and why, goes to standard error."""
    table = read_table(path, _COLUMNS, mapping)
    table.leave_out(
        (table["time"] < 0) | (table["time"] > LAST_TIME_S), "a time outside 1970 to 2200"
    )
    garbled = np.array([min(name) < " " for name in table["device_id"]], bool)
    table.leave_out(garbled, "a device_id that holds a control character")
    uplinks = np.full(len(table), np.nan, UPLINK)
    uplinks["time"] = table["time"]
    notes = [table.summary()]
    for name, (low, high) in RANGES.items():
        if name not in table:
            notes.append(
                f"  no column for {name}; if it has another name, pass --column {name}=NAME"
            )
            continue
        values = table[name]
        wrong = (values < low) | (values > high) | ((values % 1 > 0) & (name in _WHOLE))
        uplinks[name] = np.where(wrong, np.nan, values)
        if wrong.any():  # the uplink still happened; exports write 0 or -1 for "none"
            kind = "whole number" if name in _WHOLE else "number"
            notes.append(
                f"  took {wrong.sum():,} {name} as unknown: not a {kind} "
                f"from {low} to {high} (first at {table.unit} {table.lines[wrong][0]})"
            )
    print("\n".join(notes), file=sys.stderr)
    if not len(table):
        raise InputError(f"{path} holds no uplink with a device_id and a time")
    frames = zip(uplinks["payload_bytes"].tolist(), uplinks["sf"].tolist(), strict=True)
    uplinks["airtime_s"] = [airtime.usual_s(*frame) for frame in frames]
    places: dict[str, list[int]] = {}
    for row in np.argsort(uplinks["time"], kind="stable").tolist():
        places.setdefault(device_key(table["device_id"][row]), []).append(row)
    return Log({name: uplinks[places[name]] for name in sorted(places)})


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
