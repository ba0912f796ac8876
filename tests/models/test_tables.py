import gzip
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from models.errors import InputError
from models.files.tables import Column, read_table

COLUMNS = [
    Column("device", "text", ("dev_eui",)),
    Column("time", "time"),
    Column("rssi_dbm", "number", ("signal",)),
    Column("count", "number", required=False),
]
CLEAN = (
    "device,time,rssi_dbm,count\n"
    "007,2024-03-05T10:00:00Z,-101.5,1234\n"
    "é,2024-03-16T23:00:05.25Z,-99,\n"
)
TIMES = [1709632800.0, 1710630005.25]
SEMICOLONS = CLEAN.replace(",", ";")


def with_times(first, second):
    return CLEAN.replace("2024-03-05T10:00:00Z", first).replace("2024-03-16T23:00:05.25Z", second)


@pytest.fixture
def read(tmp_path):
    def read(text, mapping=None):
        path = tmp_path / "log [1].csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, COLUMNS, mapping)

    return read


def assert_clean(table):
    assert table["device"].tolist() == ["007", "é"]
    assert table["time"].tolist() == TIMES
    assert table["rssi_dbm"].tolist() == [-101.5, -99]
    np.testing.assert_array_equal(table["count"], [1234, np.nan])
    assert not table.left_out


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("-99,", "-99,n/a").replace("-101.5", "\N{MINUS SIGN}1.015E+2"),
        CLEAN.replace("device,time,rssi_dbm", '"Dev EUI", TIME ,RSSI (dBm)'),
        "Export, March\ntime,12:00\n\n" + CLEAN + ",,,\n  \n",
        "sep=;\n" + SEMICOLONS.replace("-101.5", "-101,5"),
        with_times("1709632800", "1710630005250"),
        with_times("2024-03-05 15:30:00+05:30", "2024-03-16T19:00:05.250-0400"),
        with_times("2024/03/05 10:00", "2024-03-16 23:00:05.25 UTC"),
        with_times("05/03/2024 10:00:00", "16/03/2024 23:00:05.25"),
        with_times("3/5/2024 10:00 AM", "3/16/2024 23:00:05.25"),
        with_times("5 Mar 2024 10:00:00", "16.03.2024 23:00:05.25"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(read, text):
    assert_clean(read(text))


def test_gzip_and_parquet_give_the_clean_result(tmp_path):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    times = [datetime.fromtimestamp(time, UTC) for time in TIMES]
    columns = {"device": ["007", "é"], "time": times, "signal": [-101.5, -99]}
    pl.DataFrame(columns | {"count": [1234, None]}).write_parquet(tmp_path / "log.parquet")
    for name in ("log.csv.gz", "log.parquet"):
        assert_clean(read_table(tmp_path / name, COLUMNS))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("rssi_dbm", "level"), "no column for rssi_dbm.*signal.*level"),
        (CLEAN.replace("count", "Time"), "two columns called 'time'"),
        (CLEAN.replace("-99", "about -99"), "line 3: rssi_dbm is 'about -99'"),
        (CLEAN.replace("-99", "inf"), "line 3: rssi_dbm is 'inf'"),
        (CLEAN.replace("-101.5", "-101,5"), "line 2: more values"),
        (CLEAN.replace("é", '"é'), "line 3: a quotation mark"),
        (CLEAN.replace("1234", '"1,234"'), "line 2: count is '1,234'"),
        (SEMICOLONS.replace("-101.5", "-101.500"), "line 2.*fraction or thousands"),
        (SEMICOLONS.replace("-101.5;1234", "-101,5;1.234"), "line 2: count is '1.234'"),
        (with_times("01/02/2024", "03/02/2024"), "line 2.*day or the month"),
        (with_times("13/02/2024", "02/13/2024"), "line 2: time is '13/02/2024'"),
        (with_times("1709632800", "45366.5"), "line 3: time is '45366.5'"),
        (with_times("1.70963E+12", "1710630005"), "line 2.*in full"),
        (with_times("2024-03-05 10:00:00 EST", "1710630005"), "line 2: time is"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("name", ["absent.csv", "bad.csv.gz", "bad.parquet"])
def test_a_missing_or_damaged_file_is_refused(tmp_path, name):
    if name.startswith("bad"):
        (tmp_path / name).write_text(CLEAN)
    with pytest.raises(InputError, match="cannot be read"):
        read_table(tmp_path / name, COLUMNS)


def test_a_mapping_beats_the_usual_names_and_must_match(read):
    assert read(CLEAN, {"rssi_dbm": "Count"})["rssi_dbm"].tolist() == [1234]
    assert "count" not in read(CLEAN.replace("count", "n"))
    with pytest.raises(InputError, match="no column for count"):
        read(CLEAN, {"count": "n"})
    with pytest.raises(InputError, match="no column is called 'rsi'"):
        read(CLEAN, {"rsi": "count"})


def test_rows_left_out_are_counted_by_reason_at_their_lines(read):
    rows = '"two\nlines",1709632800,-1\n\nb,1709632800,\nc,1709632800,5\nd,1709632800,-2\n'
    table = read("Title\ndevice,time,signal\n" + rows)
    table.leave_out(table["rssi_dbm"] > 0, "a positive RSSI")
    assert table.lines.tolist() == [3, 8]
    assert table["rssi_dbm"].tolist() == [-1, -2]
    assert table.summary().splitlines() == [
        "Kept 2 of 4 rows.",
        "  left out 1 with no rssi_dbm (first at line 6)",
        "  left out 1 with a positive RSSI (first at line 7)",
    ]
