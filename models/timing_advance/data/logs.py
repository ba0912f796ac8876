"""Real drive and walk logs: each row becomes a question, given only the rows before it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from models.errors import InputError, option
from models.files.tables import InputTable, read_table
from models.timing_advance import movement, observations, units
from models.timing_advance.data import exports
from models.timing_advance.data.tracks import Tracks
from models.timing_advance.observations import KEPT_PER_UE, Sample
from models.timing_advance.queries import HISTORY, MOVEMENT, RELATION, Queries
from models.timing_advance.units import Floats, Ints

_SIMULATED_EPOCH_S = 1_700_000_000
_TS_PER_STEP = 16
_STUCK_ROWS = 10


@dataclass(frozen=True)
class LogFormat:
    """What a log's owner says of it."""

    columns: Mapping[str, str] = field(default_factory=dict)
    timezone: str | None = None
    ta_unit: str | None = None  # index, ts or us; None for the export's own, else index
    rsrp_unit: str = "dbm"
    scs_khz: int = 15
    radius_m: float = 0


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
    caveats: list[str]  # why scores on it would say little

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

    def with_learned_cells(self, queries: Queries) -> Queries:
        """As if each row had been observed once answered; the fit is renewed now and then."""
        learned = Queries(queries.rows.copy())
        records = np.zeros(len(queries), observations.RECORD)
        records["time_s"], records["ue"] = self.time_s, self.stream
        records["scs_khz"], records["ta_index"] = self.scs_khz, self.ta_index
        records["rsrp_cdbm"] = (self.rsrp_dbm * 100).round()
        order = np.lexsort((self.time_s, self.cell))
        for rows in np.split(order, np.flatnonzero(np.diff(self.cell[order])) + 1):
            kept, watched, done, end = records[:0], np.zeros(0, movement.RECORD), 0, 16
            while end < len(rows):
                kept = observations.merge(kept, records[rows[done:end]])
                watched = movement.merge(watched, self._watch(rows[done:end]))
                done, end = end, end + min(max(end // 4, 16), observations.CAPACITY)
                learned.rows[rows[done:end], RELATION] = observations.fit(kept)
                learned.rows[rows[done:end], MOVEMENT] = movement.fit(watched)
        return learned

    def _watch(self, rows: Ints) -> movement.Records:
        """What some of these rows' UEs have shown, up to the last of their rows."""
        latest = dict(zip(self.stream[rows].tolist(), rows.tolist(), strict=True))
        watched = []
        for stream, row in list(latest.items())[-movement.CAPACITY :]:
            own = slice(max(self.stream.searchsorted(stream), row + 1 - KEPT_PER_UE), row + 1)
            columns = (each[own].tolist() for each in (self.time_s, self.ta_index, self.rsrp_dbm))
            samples = [
                Sample(t, ta, self.scs_khz, dbm) for t, ta, dbm in zip(*columns, strict=True)
            ]
            if len(samples) > 1:
                watched.append(movement.watch(stream, samples))
        return np.array(watched, movement.RECORD)


def _ranks(table: InputTable, names: tuple[str, ...]) -> Ints:
    """One number for each combination of values in those of the columns that the log has."""
    ranks = np.zeros(len(table), np.int64)
    for name in filter(table.__contains__, names):
        own = pl.Series(table[name], dtype=pl.String).rank("dense").to_numpy()
        ranks = np.unique(ranks * (len(table) + 1) + own, return_inverse=True)[1]
    return ranks


def read_log(path: Path, told: LogFormat) -> Log:
    table = read_table(path, exports.COLUMNS, told.columns, told.timezone, exports.LAYOUTS)
    total = len(table) + sum(map(len, table.left_out.values()))
    _keep_serving_cells(table)
    _convert_units(table, told)
    for name, meaning in {
        "time": "rows are taken in the file's order, with no ages",
        "cell": "all rows are taken as one cell's",
        "ue": "all rows are taken as one UE's",
    }.items():
        if name in table:
            empty = np.isnan(table[name]) if name == "time" else table[name] == ""
            if not len(table) or not empty.all():
                table.leave_out(empty, f"no {name}")
                continue
            del table.columns[name]
        table.notes.append(f"No {name} column: {meaning}.")

    timed = "time" in table
    table.columns.setdefault("time", table.lines.astype(float))
    table.columns["stream"] = _ranks(table, (*exports.CELL_PARTS, "ue"))
    order = np.lexsort((table["time"], table["stream"]))
    repeated = np.zeros(len(table), bool)
    repeated[order[1:]] = (np.diff([table["stream"][order], table["time"][order]]) == 0).all(0)
    table.leave_out(repeated, "the cell, UE and time of an earlier row")
    scored = len(table) - len(np.unique(table["stream"]))
    if not scored:
        raise InputError(f"{path}: no UE has two usable rows in one cell. {table.summary()}")
    caveats = _stuck_at_zero(table)
    if 2 * scored < total:
        caveats.append(
            f"Only {scored:,} of {total:,} rows are scored; the rest were left out, or are a UE's "
            "first in a cell."
        )
    order = np.lexsort((table["time"], table["stream"]))
    return Log(
        _ranks(table, exports.CELL_PARTS)[order],
        table["stream"][order],
        table["time"][order],
        timed,
        table["ta"][order].astype(np.int64),
        table["rsrp"][order],
        told.scs_khz,
        told.radius_m,
        table.summary(),
        caveats,
    )


def _keep_serving_cells(table: InputTable) -> None:
    def texts(name: str) -> pl.Series:
        return pl.Series(table[name], dtype=pl.String).str.to_lowercase().str.strip_suffix(".0")

    if "radio" in table:
        radio, is_act = texts("radio"), table.headers["radio"].lower() == "act"
        coded = radio.is_in(exports.ACT_CODES if is_act else exports.ANDROID_CODES)
        other = ~(coded | radio.str.contains(exports.RADIO_NAMES))
        table.leave_out(other.to_numpy(), "a radio other than LTE or NR")
    for name, marks in (("serving", ("false", "0")), ("neighbour", ("true", "1"))):
        if name in table:
            table.leave_out(texts(name).is_in(marks).to_numpy(), "a neighbouring cell")


def _convert_units(table: InputTable, told: LogFormat) -> None:
    """To TA steps and dBm. Stops if the values look like another unit than they are said to be."""
    table.leave_out(np.isin(table["ta"], units.UNAVAILABLE), 'an "unavailable" TA')
    table.leave_out(table["ta"] % 1 != 0, "a fractional TA")
    table.columns["rsrp"] += exports.RSRP_OFFSETS_DB[told.rsrp_unit]
    unit = told.ta_unit or ("us" if table.layout in exports.IN_MICROSECONDS else None)
    if doubts := _doubt_rsrp(table, told.rsrp_unit) + ([] if unit else _doubt_ta(table)):
        raise InputError(f"{table.path}: {'. '.join(doubts)}")
    if unit == "ts":
        table.columns["ta"] //= _TS_PER_STEP
    elif unit == "us":
        table.columns["ta"] = table["ta"] * units.LIGHT_M_PER_US // units.step_m(told.scs_khz)
        table.notes.append("TAs are taken as one-way microseconds, as Android gives them for NR.")
    for name, low, high, what in (
        ("ta", 0, units.MAX_TA_INDEX, "a TA outside {} to {}"),
        ("rsrp", units.MIN_RSRP_DBM, units.MAX_RSRP_DBM, "an RSRP outside {} to {} dBm"),
    ):
        table.leave_out((table[name] < low) | (table[name] > high), what.format(low, high))


def _doubt_rsrp(table: InputTable, unit: str) -> list[str]:
    rsrp = table["rsrp"][table["rsrp"] <= 127]
    usual = np.median(rsrp) if len(rsrp) else units.MAX_RSRP_DBM
    if units.MIN_RSRP_DBM <= usual <= units.MAX_RSRP_DBM:
        return []
    found = f"{table.headers['rsrp']} is around {usual:g}, which is no downlink RSRP in dBm"
    if unit != "dbm":
        return [f"with {option('rsrp_unit')} {unit}, {found}"]
    if usual < 0:
        return [f"{found}; it is probably {units.probable_meaning(usual)}"]
    return [f"{found}; for a modem's index, add {option('rsrp_unit')} index (in NR, nr-index)"]


def _doubt_ta(table: InputTable) -> list[str]:
    """One fixed UE may well be 16 or 32 steps away, but hardly a multiple of 16 for 6 km."""
    ta = table["ta"][table["ta"] > 0]
    if not len(ta):
        return []
    in_sixteens = (ta % _TS_PER_STEP == 0).mean() > 0.9
    telling = len(np.unique(ta[ta % _TS_PER_STEP == 0])) > 1 or np.median(ta) >= 80
    if not (in_sixteens and telling) and np.median(ta) <= units.MAX_TA_INDEX:
        return []
    return [
        f"{table.headers['ta']} looks like it counts Ts, 16 to a TA step, as nRF91 modems do; "
        f"add {option('ta_unit')} ts (or index, if it does count steps)"
    ]


def _stuck_at_zero(table: InputTable) -> list[str]:
    ue = _ranks(table, ("ue",))
    rows, moved = np.bincount(ue), np.bincount(ue, table["ta"])
    stuck = rows[(moved == 0) & ((rows >= _STUCK_ROWS) | (not moved.any()))].sum()
    if 2 * stuck < len(table):
        return []
    return [
        f"The TA is always 0 in {stuck:,} of {len(table):,} rows: the phone probably reports no "
        "TA, so these scores mean nothing."
    ]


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
