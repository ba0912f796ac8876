from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from models.errors import InputError
from models.files.tables import Column, read_table

CHANGES = [
    ("Europe/Paris", datetime(2025, 10, 26, 1, tzinfo=UTC)),
    ("Europe/Paris", datetime(2025, 3, 30, 1, tzinfo=UTC)),
    ("America/Denver", datetime(2025, 11, 2, 8, tzinfo=UTC)),
]


def around(change, period_s=660):
    return change.timestamp() + np.arange(-5 * 3600 + 17, 5 * 3600, period_s)


def spelled(times, zone, layout="%F %T"):
    return [datetime.fromtimestamp(time, ZoneInfo(zone)).strftime(layout) for time in times]


@pytest.fixture
def read(tmp_path):
    def read(texts, timezone=None):
        (tmp_path / "log.csv").write_text("\n".join(["time", *texts]))
        return read_table(tmp_path / "log.csv", [Column("time", "time")], timezone=timezone)

    return read


@pytest.mark.parametrize(("zone", "change"), CHANGES)
@pytest.mark.parametrize("order", ["rising", "falling", "by device", "in ticks"])
def test_local_times_across_a_clock_change_need_their_zone_and_are_then_right(
    read, zone, change, order
):
    times = around(change)
    times = {
        "rising": times,
        "falling": times[::-1],
        "by device": np.concatenate([times, times + 200]),
        "in ticks": times.repeat(3),
    }[order].tolist()
    with pytest.raises(InputError, match=r"name no zone, and the hour from.*timezone"):
        read(spelled(times, zone))
    assert read(spelled(times, zone), zone)["time"].tolist() == times
    assert read(spelled(times, zone, "%F %T %Z"))["time"].tolist() == times
    assert read(spelled(times, zone, f"%F %T {zone}"))["time"].tolist() == times
    assert read(spelled(times, "UTC"))["time"].tolist() == times


def test_hourly_rows_are_placed_too(read):
    zone, change = CHANGES[0]
    times = around(change, 3600).tolist()
    assert read(spelled(times, zone), zone)["time"].tolist() == times


def test_a_repeated_hour_that_was_sorted_is_noticed_and_left_out(read):
    zone, change = CHANGES[0]
    texts = sorted(spelled(around(change, 600), zone))
    with pytest.raises(InputError, match="comes twice"):
        read(texts)
    assert "left out 12 with a time in the hour that the clocks" in read(texts, zone).summary()


def test_the_zone_settles_an_abbreviation_and_must_fit(read):
    assert read(["2025-01-01 08:00 CST"], "asia/shanghai")["time"].tolist() == [1735689600]
    with pytest.raises(InputError, match="line 3: clocks in Europe/Paris skip"):
        read(["2025-03-30 01:30", "2025-03-30 02:30"], "Europe/Paris")
    with pytest.raises(InputError, match="Paris is no time zone"):
        read(["2025-03-30 01:30"], "Paris")
