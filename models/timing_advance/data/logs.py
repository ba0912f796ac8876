"""Real drive and walk logs: each row becomes a question, given only the rows before it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from models.errors import InputError
from models.files.tables import Column, InputTable, read_table
from models.timing_advance import observations, units
from models.timing_advance.data.tracks import Tracks
from models.timing_advance.queries import HISTORY, RELATION, Queries
from models.timing_advance.units import Floats, Ints

# OpenCellID names a cell by network, area and number together.
_CELL_PARTS = ("mcc", "mnc", "lac", "cell")
COLUMNS = (
    Column("ta", "number", ("ta_index", "timing_advance")),
    Column("rsrp", "number", ("rsrp_dbm", "signal")),
    Column("time", "time", ("measured_at", "timestamp", "datetime", "time_utc"), required=False),
    Column("cell", "text", ("cell_id", "eci", "cid"), required=False),
    Column("ue", "text", ("ue_id", "device", "device_id", "imei"), required=False),
    Column("radio", "text", ("act", "rat"), required=False),
    *(Column(name, "text", required=False) for name in _CELL_PARTS[:-1]),
)
_WITH_SUCH_STEPS = r"(?i)^$|lte|nr|nb|cat|emtc|4g|5g"
_SIMULATED_EPOCH_S = 1_700_000_000
_UNAVAILABLE = (2147483647, 65535, -1)


@dataclass(frozen=True)
class Log:
    """Rows in order of cell, UE and time."""

    cell: Ints
    stream: Ints  # one for each UE in each cell
    time_s: Floats  # or the line's number, if the log is not `timed`
    timed: bool
    ta_index: Ints
    rsrp_dbm: Floats
    scs_khz: int
    radius_m: float
    summary: str

    @property
    def distance_m(self) -> Floats:
        return np.asarray(units.to_metres(self.ta_index, units.step_m(self.scs_khz)))

    def queries(self, history: int = HISTORY) -> Queries:
        """Every row's question. A stream's first row has no history."""
        position = np.arange(len(self.stream))
        earlier = position - np.searchsorted(self.stream, self.stream)
        past = np.maximum(position[:, None] + np.arange(-history, 0), 0)
        age_s = self.time_s[:, None] - self.time_s[past] if self.timed else None
        step_m, past_m = units.step_m(self.scs_khz), self.distance_m[past]
        return Queries.of(
            self.rsrp_dbm, step_m, self.radius_m, past_m, self.rsrp_dbm[past], age_s, earlier
        )

    def with_relations(self, queries: Queries) -> Queries:
        """As if each row had been observed once answered; the fit is renewed now and then."""
        learned = Queries(queries.rows.copy())
        records = np.zeros(len(queries), observations.RECORD)
        records["time_s"], records["ue"], records["scs_khz"] = (
            self.time_s,
            self.stream,
            self.scs_khz,
        )
        records["ta_index"], records["rsrp_cdbm"] = self.ta_index, (self.rsrp_dbm * 100).round()
        order = np.lexsort((self.time_s, self.cell))
        for rows in np.split(order, np.flatnonzero(np.diff(self.cell[order])) + 1):
            kept, done, end = records[:0], 0, 16
            while end < len(rows):
                kept = observations.merge(kept, records[rows[done:end]])
                done, end = end, end + min(max(end // 4, 16), observations.CAPACITY)
                learned.rows[rows[done:end], RELATION] = observations.fit(kept)
        return learned


def _ranks(table: InputTable, names: tuple[str, ...]) -> Ints:
    """One number for each combination of values in those of the columns that the log has."""
    ranks = np.zeros(len(table), np.int64)
    for name in filter(table.__contains__, names):
        own = pl.Series(table[name], dtype=pl.String).rank("dense").to_numpy()
        ranks = np.unique(ranks * (len(table) + 1) + own, return_inverse=True)[1]
    return ranks


def read_log(
    path: Path,
    mapping: Mapping[str, str],
    scs_khz: int = 15,
    radius_m: float = 0,
    ta_per_step: int = 1,
) -> Log:
    """`ta_per_step` is 16 for devices that report the TA in units of Ts."""
    table = read_table(path, COLUMNS, mapping)
    if "radio" in table:
        radio = pl.Series(table["radio"], dtype=pl.String)
        table.leave_out(
            ~radio.str.contains(_WITH_SUCH_STEPS).to_numpy(), "a radio other than LTE or NR"
        )
    table.leave_out(np.isin(table["ta"], _UNAVAILABLE), 'an "unavailable" TA')
    table.leave_out(table["ta"] % 1 != 0, "a fractional TA")
    steps = table["ta"] // ta_per_step
    table.leave_out(
        (steps < 0) | (steps > units.MAX_TA_INDEX), f"a TA outside 0 to {units.MAX_TA_INDEX}"
    )
    table.leave_out(
        (table["rsrp"] < units.MIN_RSRP_DBM) | (table["rsrp"] > units.MAX_RSRP_DBM),
        f"an RSRP outside {units.MIN_RSRP_DBM} to {units.MAX_RSRP_DBM} dBm",
    )
    for name in filter(table.__contains__, ("time", "cell", "ue")):
        empty = np.isnan(table[name]) if name == "time" else table[name] == ""
        if empty.all():
            del table.columns[name]
        else:
            table.leave_out(empty, f"no {name}")

    absent = {
        "time": "rows are taken in the file's order, with no ages",
        "cell": "all rows are taken as one cell's",
        "ue": "all rows are taken as one UE's",
    }
    notes = [
        f"No {name} column: {meaning}." for name, meaning in absent.items() if name not in table
    ]
    timed = "time" in table
    table.columns.setdefault("time", table.lines.astype(float))
    table.columns["stream"] = _ranks(table, (*_CELL_PARTS, "ue"))
    order = np.lexsort((table["time"], table["stream"]))
    repeated = np.zeros(len(table), bool)
    repeated[order[1:]] = (np.diff(table["stream"][order]) == 0) & (
        np.diff(table["time"][order]) == 0
    )
    table.leave_out(repeated, "the cell, UE and time of an earlier row")
    if len(np.unique(table["stream"])) == len(table):
        raise InputError(f"{path}: no UE has two usable rows in one cell. {table.summary()}")
    order = np.lexsort((table["time"], table["stream"]))
    return Log(
        _ranks(table, _CELL_PARTS)[order],
        table["stream"][order],
        table["time"][order],
        timed,
        (table["ta"][order] // ta_per_step).astype(np.int64),
        table["rsrp"][order],
        scs_khz,
        radius_m,
        "\n".join([table.summary(), *notes]),
    )


def write_log(tracks: Tracks, path: Path) -> None:
    """Simulated tracks as a log that `read_log` reads."""
    ues, steps = tracks.ta_index.shape
    columns = {
        "cell": np.zeros(ues * steps, int),
        "ue": np.arange(ues).repeat(steps),
        "ta": tracks.ta_index.ravel(),
        "rsrp": tracks.rsrp_dbm.ravel(),
    }
    times = {} if tracks.time_s is None else {"time": _SIMULATED_EPOCH_S + tracks.time_s.ravel()}
    pl.DataFrame(times | columns).write_csv(path)
