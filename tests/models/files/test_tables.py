import gzip
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from models.errors import InputError
from models.files import formats
from models.files.tables import Column, Layout, read_table

COLUMNS = [
    Column("device", "text", ("dev_eui",)),
    Column("time", "time"),
    Column("rssi_dbm", "number", ("signal",), plausible=(-160, 0)),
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
        with_times("2024.03.05_10.00.00", "16-03-2024 23:00:05.25"),
        with_times("2024-03-05 05:00:00 EST", "2024-03-17 00:00:05.25 CET"),
        with_times("2024-03-05 11:00 Europe/Berlin", "2024-03-17 01:00:05.25 GMT+2"),
        with_times("2024-03-05T11:00+01:00[Europe/Berlin]", "2024-03-16 23:00:05.25 +0000 UTC"),
        with_times('"Tue, 05 Mar 2024 10:00:00 GMT"', '"Mar 16, 2024 11:00:05.25 PM"'),
        CLEAN.replace("T", ",").replace("Z", "").replace("time", "Date,Time"),
        CLEAN.replace("é", CLEAN.split()[0] + "\né"),  # two files joined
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
        (CLEAN.replace("count", "Signal").replace("1234", "-80"), "rssi_dbm and Signal could both"),
        (
            CLEAN.replace("count", "device").replace("-99,", "-99,1234"),
            r"device \(column 1\) and device \(column 4\) could",
        ),
        (CLEAN.replace(",-", ",").replace("1234", "-80"), "took rssi_dbm.*around 100.*count could"),
        (CLEAN.split("\n", 1)[1], "has no header; give each column's number"),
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
        (with_times("2024-03-05 10:00:00 CST", "1710630005"), "line 2.*which zone CST.*timezone"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("name", ["absent.csv", "bad.csv.gz", "bad.parquet", "bad.xlsx"])
def test_a_missing_or_damaged_file_is_refused(tmp_path, name):
    if name.startswith("bad"):
        (tmp_path / name).write_text(CLEAN)
    with pytest.raises(InputError, match="cannot be read"):
        read_table(tmp_path / name, COLUMNS)


def test_a_mapping_beats_the_usual_names_and_must_match(read):
    assert read(CLEAN.replace("1234", "-7"), {"rssi_dbm": "Count"})["rssi_dbm"].tolist() == [-7]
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
        "Took device from device, time from time, rssi_dbm from signal.",
    ]


def test_a_workbook_gives_the_clean_result(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as book:
        book.add_worksheet("About").write_row(0, 0, ["Export", "time"])
        sheet = book.add_worksheet()
        sheet.write_row(2, 1, ["device", "Date", "Time", "signal", "count"])
        for row, values in enumerate([("007", -101.5, 1234), ("é", -99, None)]):
            time = datetime.fromtimestamp(TIMES[row], UTC).replace(tzinfo=None)
            sheet.write(3 + row, 1, values[0])
            sheet.write(3 + row, 2, time.date(), book.add_format({"num_format": "yyyy-mm-dd"}))
            sheet.write(3 + row, 3, time.time(), book.add_format({"num_format": "hh:mm:ss"}))
            sheet.write_row(3 + row, 4, values[1:])
        sheet.write_blank(1_000_000, 100, None, book.add_format({"bold": True}))
    table = read_table(tmp_path / "log.xlsx", COLUMNS)
    assert_clean(table)
    assert (table.lines.tolist(), table.headers["time"]) == ([4, 5], "Date + Time")


@pytest.mark.parametrize("header", ["", "a,b,c,d\n", "Export\n\n"])
def test_columns_are_read_by_number_with_or_without_a_header(read, header):
    numbers = {"device": "1", "time": "2", "rssi_dbm": "3", "count": "4"}
    assert_clean(read(header + CLEAN.split("\n", 1)[1], numbers))


def test_two_headers_that_agree_or_an_empty_one_need_no_choice(read):
    table = read(
        "dev_eui,device,timestamp,time,rssi_dbm,signal\n"
        "AA,007,1709632801,1709632800,,-101.5\nBB,é,1710630006,1710630005.25,,-99\n"
    )
    assert table.headers == {"device": "device", "time": "time", "rssi_dbm": "signal"}


@pytest.mark.parametrize(
    ("header", "message"),
    [("Date Time", "Timestamp.*Date Time"), ("heard", "took Timestamp.*counter.*heard could")],
)
def test_a_counter_of_microseconds_is_not_taken_for_the_time(read, header, message):
    rows = [f"2024-03-05 10:{n:02}:00,a,{700_000_000 + 60_000_000 * n},-90" for n in range(30)]
    text = "\n".join([f"{header},device,Timestamp,signal", *rows])
    with pytest.raises(InputError, match=message):
        read(text)
    assert set(np.diff(read(text, {"time": header})["time"])) == {60}


def test_a_layout_says_where_an_export_keeps_a_column(tmp_path):
    (tmp_path / "log.csv").write_text("mode,lte,nr,signal,datr\nx,-90,,3,SF7BW125\nx,-,-80,2,12\n")
    columns = [COLUMNS[2], Column("datr", "number", pattern=r"^SF(\d+)")]
    layout = Layout("An app", ("mode", "lte"), {"rssi_dbm": ("lte", "nr")})
    table = read_table(tmp_path / "log.csv", columns, layouts=[layout])
    assert (table["rssi_dbm"].tolist(), table["datr"].tolist()) == ([-90, -80], [7, 12])
    assert "rssi_dbm from lte or nr, datr from datr, as An app writes them" in table.summary()


def test_a_no_break_space_does_not_make_another_name(read):
    assert read(CLEAN.replace("007", "a\N{NO-BREAK SPACE}b"))["device"][0] == "a b"


def test_a_relative_time_may_be_seconds_or_a_time_of_day(tmp_path):
    (tmp_path / "log.csv").write_text("time\n0.25\n00:01:02.5\n")
    table = read_table(tmp_path / "log.csv", [Column("time", "time", relative=True)])
    assert table["time"].tolist() == [0.25, 62.5]


def test_what_a_late_block_shows_holds_for_the_whole_file(read, monkeypatch):
    monkeypatch.setattr(formats, "_BLOCK_VALUES", 8)  # two rows
    rows = ["a;01/02/2024;-1,500", '"two\nlines";01/02/2024;-1', *["b;13/02/2024;-2,5"] * 3]
    table = read("\n".join(["device;time;signal", *rows]))
    assert table.lines.tolist() == [2, 3, 5, 6, 7]
    assert (table["time"][0], table["rssi_dbm"][0]) == (1706745600, -1.5)
