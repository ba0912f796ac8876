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
    return logs.read_log(tmp_path / "log.csv", mapping or {}, **options)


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


def test_named_columns_and_ts_units_with_no_times(tmp_path):
    text = "adv\tlevel\n160\t-90\n65535\t255\n20512\t-120\n"
    log = read(tmp_path, text, {"ta": "adv", "rsrp": "level"}, ta_per_step=16)
    assert log.ta_index.tolist() == [10, 1282]
    assert log.queries().held_age_s[1] < 0
    assert "No time column" in log.summary


@pytest.mark.parametrize("rows", ["3,-90\n", "3,90\n4,91\n", ",-90\n"])
def test_a_log_with_nothing_to_predict_is_refused(tmp_path, rows):
    with pytest.raises(InputError, match="no UE has two usable rows"):
        read(tmp_path, "ta,rsrp\n" + rows)


def test_a_written_log_reads_back_and_no_question_sees_a_later_row(tmp_path):
    tracks = simulate(Scenario(movement="trajectories"), 9, 30, 0)
    logs.write_log(tracks, tmp_path / "log.csv")
    log = logs.read_log(tmp_path / "log.csv", {}, radius_m=2500)
    np.testing.assert_allclose(log.queries().rows[29::30], tracks.queries(12).rows)
    before = log.with_relations(log.queries()).rows
    assert before[:, OBSERVATIONS].max() > 50

    cut_s = np.median(log.time_s)
    log.ta_index[log.time_s > cut_s] = units.MAX_TA_INDEX
    after = log.with_relations(log.queries()).rows
    assert (after == before)[log.time_s <= cut_s].all()
    assert (after != before).any()
