import math

import numpy as np
import pytest

from models.devices.data.log import Log
from models.devices.evaluation import alarm_scoring
from models.devices.history import UPLINK, History, Uplink
from models.devices.predictor import Predictor
from models.devices.profiles import GAP, LOSS
from models.devices.simulation.simulator import simulate
from models.folders.folder import ModelFolder

FOLDER = ModelFolder.find("devices")
PREDICTOR = Predictor(FOLDER)
START, HOUR, DAY = 1_700_000_000, 3600, 86400


def outlook(times, counters=None, predictor=PREDICTOR):
    """After these uplinks, one at a time, with a little jitter."""
    jitter = np.random.default_rng(0).normal(0, 0.05, len(times))
    counters = range(len(times)) if counters is None else counters
    held = History()
    for time, counter in zip(START + np.array(times) + jitter, counters, strict=True):
        held, _ = held.extended([Uplink(time, counter)])
    return predictor.outlooks([held])[0]


def wait_s(*arguments, **options):
    row = outlook(*arguments, **options)
    return row["overdue_at"] - row["last_at"]


def working(days, hours, period_s=900):
    return [DAY * day + at for day in days for at in range(0, int(hours * HOUR), period_s)]


@pytest.mark.parametrize("missed", [1, 2, 5])
def test_an_alarm_waits_for_the_frames_that_it_is_set_to_miss(missed):
    predictor = PREDICTOR if missed == 2 else Predictor(FOLDER, missed)
    assert missed < wait_s(900 * np.arange(9), predictor=predictor) / 900 < missed + 0.3


@pytest.mark.parametrize("times", [[0], [0, 20], [0, 7 * DAY]])
def test_a_device_that_dies_young_is_overdue_in_the_end(times):
    assert 2 < wait_s(times) / max(DAY, times[-1]) < 2.2


def test_a_stuck_counter_is_no_silence():
    row = outlook(300 * np.arange(30), np.minimum(np.arange(30), 20))
    assert row["last_at"] == pytest.approx(START + 300 * 29, abs=1)
    assert row["next_s"] == pytest.approx(300, abs=1)


@pytest.mark.parametrize(
    ("outages", "counted"), [([400], True), ([30, 100, 400], True), ([20, 900], False)]
)
def test_an_outage_is_not_loss_and_does_not_slow_the_alarm(outages, counted):
    steps = [1] * 20 + [step for lost in outages for step in (lost, *[1] * 10)]
    frames = np.cumsum(steps)
    counters = frames if counted else [math.nan] * len(frames)
    assert 2 < wait_s(300 * frames, counters) / 300 < (2.5 if counted else 5)
    assert not outlook(300 * frames, counters)["traits"][LOSS] > 0


@pytest.mark.parametrize(
    ("times", "silence_s"),
    [
        pytest.param(working(range(5), 14), 10.25 * HOUR, id="by day"),
        pytest.param(working(range(3), 14), 10.25 * HOUR, id="two nights"),
        pytest.param(working(range(6), 0.3, 15), 23.71 * HOUR, id="a daily batch"),
        pytest.param(working(np.arange(9) * 0.2, 0.3, 15), 4.51 * HOUR, id="five batches a day"),
        pytest.param(working([0, 1.02, 1.97, 3.04, 4], 10), 15.3 * HOUR, id="loose hours"),
        pytest.param(working([d for d in range(26) if d % 7 < 5], 9), 63.25 * HOUR, id="weekend"),
    ],
)
def test_a_habitual_silence_is_excused_for_as_long_as_it_lasts(times, silence_s):
    assert silence_s < wait_s(times) < 1.2 * silence_s


@pytest.mark.parametrize("frames", range(45, 50))
def test_a_night_at_the_edge_of_the_history_is_still_a_habit(frames):
    assert wait_s(working(range(4), frames / 4)) > 11 * HOUR


@pytest.mark.parametrize("hours", [10, 16])
def test_a_pause_at_noon_and_slow_nights_are_habits(hours):
    days = working(range(5), 24)
    assert HOUR < wait_s([at for at in days[:-48] if not 12 <= at / HOUR % 24 < 13]) < 2 * HOUR
    slow = [at for at in days if at % DAY < hours * HOUR or at % HOUR == 0]
    assert wait_s([at for at in slow if at <= 4 * DAY + hours * HOUR]) > HOUR


def test_a_night_is_no_excuse_at_noon_nor_a_weekend_on_tuesday():
    assert wait_s(working(range(6), 10, 1800) + working([6], 4, 1800)) < 1.5 * HOUR
    assert wait_s(working([d for d in range(30) if d % 7 < 5], 9)) < 20 * HOUR


def test_a_habit_that_has_ended_is_forgotten():
    assert wait_s(working(range(5), 12) + working(range(5, 25), 24) + working([25], 12)) < HOUR


def test_a_late_uplink_takes_back_the_silence_that_it_falls_in():
    uplinks = [Uplink(START + at) for at in working(range(3), 14)]
    held, _ = History().extended(uplinks)
    assert len(held.silences) == 2 * len(held.extended([Uplink(START + 20 * HOUR)])[0].silences) > 0
    assert held.extended(uplinks)[0] == held


@pytest.mark.parametrize("frames", [3, 30, 60])
@pytest.mark.parametrize("new_s", [30, 180, 1200, DAY])
def test_a_new_period_is_followed_from_its_third_frame(new_s, frames):
    row = outlook(np.cumsum([900] * 60 + [new_s] * frames))
    assert [row["next_s"], row["traits"][GAP]] == pytest.approx([new_s] * 2, rel=0.02)
    assert 2 < (row["overdue_at"] - row["last_at"]) / new_s < 2.5


def test_a_burst_that_has_been_seen_before_is_no_new_period():
    assert wait_s(np.cumsum(([900] * 12 + [10] * 4) * 3)) > 900


def test_alarms_are_scored_beside_the_rule():
    gaps_s = [600] * 30 + [1200] + [600] * 60 + [1800] + [600] * 60 + [DAY] + [600] * 5
    uplinks = np.full(len(gaps_s), np.nan, UPLINK)
    uplinks["time"] = START + np.cumsum(gaps_s)
    [table] = alarm_scoring.score(Log({"meter": uplinks}), PREDICTOR)
    assert table.title.startswith("Alarms: 1 outages in 147 gaps")
    assert [row["false_alarms"] for row in table.rows] == [1, 1, 1, 0, 0, 0]
    waits = [row["median_wait_min"] for row in table.rows]
    assert waits == pytest.approx([21, 21, 21, 31, 41, 61], abs=0.1)


def test_on_fading_links_there_are_fewer_false_alarms_than_with_the_rule():
    log = simulate("field", 60, 300, seed=5)
    silences = alarm_scoring.Silences.of(log, PREDICTOR)
    medians_s = silences.medians_s[:, -1]
    k = np.median(silences.patience_s / medians_s)  # as quick for the usual device
    ours, rule = (silences.scores("", p) for p in (silences.patience_s, k * medians_s))
    assert ours["false_alarms"] < rule["false_alarms"] / 2
