import numpy as np
import pytest

from models.errors import InputError
from models.timing_advance import units
from models.timing_advance.data import logs
from models.timing_advance.queries import COUNT, OBSERVATIONS
from models.timing_advance.simulation.simulator import Scenario, simulate

OPENCELLID = """mcc,mnc,lac,cellid,lat,lon,signal,measured_at,act,ta
1,1,7,42,0,0,-95,1700000010000,LTE+,4
1,1,7,42,0,0,-90,1700000000000,LTE,0
1,2,7,42,0,0,-80,1700000005000,LTE,9
1,1,7,42,0,0,-90,1700000000000,LTE,0
1,1,7,42,0,0,-90,1700000020000,LTE,
1,1,7,42,0,0,-90,1700000030000,LTE,2147483647
1,1,7,42,0,0,17,1700000040000,LTE,4
1,1,7,42,0,0,-70,1700000050000,GSM,1
"""


def read(tmp_path, text, mapping=None, **options):
    (tmp_path / "log.csv").write_text(text)
    return logs.read_log(tmp_path / "log.csv", logs.LogFormat(mapping or {}, **options))


def test_an_opencellid_export_is_read_as_it_is(tmp_path):
    log = read(tmp_path, OPENCELLID)
    queries = log.queries()
    assert log.ta_index.tolist() == [0, 4, 9]
    assert queries.rows[:, COUNT].tolist() == [0, 1, 0]  # cell 42 of another network is another
    assert (queries.held_age_s[1], queries.loss_rise_db[1]) == (10, 5)
    assert "Kept 3 of 8 rows" in log.summary
    for reason in (
        "no ta",
        "a radio other",
        'an "unavailable" TA',
        "an RSRP outside",
        "the cell, UE",
    ):
        assert f"left out 1 with {reason}" in log.summary


EXPORTS = {
    "G-NetTrack": """Timestamp\tOperator\tNode\tCellID\tLAC\tNetworkTech\tLevel\tQual\tTA
2025.06.01_08.00.00\t26201\t7\t1\t40\t4G\t-90\t-9\t3
2025.06.01_08.00.05\t26201\t7\t1\t40\t4G\t-95\t-9\t7
2025.06.01_08.00.06\t26201\t7\t1\t40\t2G\t-70\t-\t1
2025.06.01_08.00.07\t26201\t7\t1\t40\t4G\t-96\t-\t-
2025.06.01_08.00.09\t26201\t8\t1\t40\t4G\t-99\t-9\t23
""",
    "Tower Collector": """mcc,cell_id,dbm,ta,measured_at,net_type,neighboring,device,rsrp,ss_rsrp
1,5,-80,3,"2025-06-01T08:00:00.000Z",NR,false,"a phone",,-90
1,5,-95,7,"2025-06-01T08:00:05.000Z",NR,false,"a phone",,
1,5,-80,1,"2025-06-01T08:00:06.000Z",NR,true,"a phone",,-70
1,6,-80,23,"2025-06-01T08:00:09.000Z",LTE,false,"a phone",-99,
""",
    "Network Survey": """# Created by Network Survey
deviceTime,tac,eci,rsrp,ta,servingCell,deviceSerialNumber
2025-06-01T10:00:00+02:00,4,5,-90.0,3,true,a
2025-06-01T10:00:05+02:00,4,5,-70.0,1,false,a
2025-06-01T10:00:05+02:00,4,5,-95.0,7,true,a
2025-06-01T10:00:09+02:00,4,5,-99.0,23,true,b
""",
    "Network Survey in NR, in microseconds": """deviceTime,nci,ssRsrp,csiRsrp,ta
2025-06-01T08:00:00Z,5,-90,,1
2025-06-01T08:00:05Z,5,-95,,2
2025-06-01T08:00:09Z,6,-99,,6
""",
    "Android's codes": """time,cid,rat,ta,rsrp
1748764800,5,13,3,-90
1748764805,5,20,7,-95
1748764806,5,9,1,-70
1748764809,6,19,23,-99
""",
    "a modem's codes": """time,cid,AcT,ta,rsrp
1748764800,5,7,3,-90
1748764805,5,9,7,-95
1748764806,5,0,1,-70
1748764809,6,7,23,-99
""",
}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_apps_export_is_read_as_it_is(tmp_path, export):
    log = read(tmp_path, EXPORTS[export])
    assert (log.ta_index.tolist(), log.rsrp_dbm.tolist()) == ([3, 7, 23], [-90, -95, -99])
    assert (log.time_s - 1748764800).tolist() == [0, 5, 9]
    assert log.queries().rows[:, COUNT].tolist() == [0, 1, 0]


def test_a_modems_units_are_noticed_and_read_once_named(tmp_path):
    text = "ta,rsrp\n48,50\n112,45\n" + "65535,255\n" * 3
    with pytest.raises(InputError, match=r"rsrp_unit. index.*ta_unit. ts"):
        read(tmp_path, text)
    log = read(tmp_path, text, ta_unit="ts", rsrp_unit="index")
    assert (log.ta_index.tolist(), log.rsrp_dbm.tolist()) == ([3, 7], [-90, -95])
    assert read(tmp_path, text, ta_unit="index", rsrp_unit="index").ta_index.tolist() == [48, 112]
    assert read(tmp_path, "ta,rsrp\n32,-90\n32,-91\n").ta_index.tolist() == [32, 32]
    with pytest.raises(InputError, match="uplink level in dBFS"):
        read(tmp_path, "ta,rsrp\n3,-11\n3,-12\n")


@pytest.mark.parametrize(
    ("rows", "caveat"),
    [("0,-70\n0,-120\n", "reports no TA"), ("1,-70\n2,-80\n" + ",-90\n" * 9, "Only 1 of 11")],
)
def test_a_log_that_cannot_be_scored_well_says_so(tmp_path, rows, caveat):
    assert caveat in read(tmp_path, "ta,rsrp\n" + rows).caveats[0]
    assert not read(tmp_path, "ta,rsrp\n0,-70\n1,-75\n1,-80\n").caveats


def test_named_columns_and_ts_units_with_no_times(tmp_path):
    text = "adv\tlevel\n160\t-90\n65535\t255\n20512\t-120\n"
    log = read(tmp_path, text, {"ta": "adv", "rsrp": "level"}, ta_unit="ts")
    assert log.ta_index.tolist() == [10, 1282]
    assert log.queries().held_age_s[1] < 0
    assert "No time column" in log.summary


@pytest.mark.parametrize("rows", ["3,-90\n", "3,-90\n-4,-91\n", ",-90\n"])
def test_a_log_with_nothing_to_predict_is_refused(tmp_path, rows):
    with pytest.raises(InputError, match="no UE has two usable rows"):
        read(tmp_path, "ta,rsrp\n" + rows)


def test_a_written_log_reads_back_and_no_question_sees_a_later_row(tmp_path):
    tracks = simulate(Scenario(movement="trajectories"), 9, 30, 0)
    logs.write_log(tracks, tmp_path / "log.csv")
    log = logs.read_log(tmp_path / "log.csv", logs.LogFormat(radius_m=2500))
    np.testing.assert_allclose(log.queries().rows[29::30], tracks.queries(12).rows)
    before = log.with_learned_cells(log.queries()).rows
    assert before[:, OBSERVATIONS].max() > 50

    cut_s = np.median(log.time_s)
    log.ta_index[log.time_s > cut_s] = units.MAX_TA_INDEX
    after = log.with_learned_cells(log.queries()).rows
    assert (after == before)[log.time_s <= cut_s].all()
    assert (after != before).any()
