import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.devices import airtime, history
from models.devices.gaps import EXACT, SHARED, UNCOUNTED, Gaps, steps_of
from models.devices.history import History, Uplink

AIRTIME_MS = {
    10: (41.216, 72.192, 144.384, 288.768, 577.536, 991.232),
    13: (46.336, 82.432, 164.864, 288.768, 577.536, 1155.072),
    23: (61.696, 113.152, 205.824, 370.688, 823.296, 1482.752),
    64: (118.016, 215.552, 390.144, 698.368, 1560.576, 2793.472),
}


def test_airtime_matches_the_check_values():
    for size, expected in AIRTIME_MS.items():
        assert [1000 * airtime.lora_s(size, sf) for sf in range(7, 13)] == pytest.approx(expected)
    others = [(250_000, 5), (500_000, 5), (125_000, 6), (125_000, 7), (125_000, 8)]
    assert [1000 * airtime.lora_s(10, 7, *each) for each in others] == pytest.approx(
        [20.608, 10.304, 45.312, 49.408, 53.504]
    )
    assert airtime.usual_s(51, 12) == pytest.approx(2.793472)
    assert airtime.usual_s(10, 8, bandwidth_khz=500) == pytest.approx(0.113152 / 4)


@given(st.lists(st.integers(0, 80), min_size=1, max_size=70), st.randoms(use_true_random=True))
def test_order_batching_and_copies_leave_no_trace(frames, random):
    # The counter restarts every 30 frames, and up to three gateways hear a frame.
    heard = [Uplink(60 * n + i % 3 / 8, n % 30, 7, -90 - i % 5) for i, n in enumerate(frames)]
    expected, copies = History().extended(heard)
    assert copies == len(frames) - len(set(frames))
    kept = min(len(set(frames)), history.CAPACITY + bool(expected.doubted))
    assert len(expected.uplinks + expected.doubted) == kept * history.UPLINK.itemsize
    held = History()
    for uplink in random.sample(heard * 2, 2 * len(heard)):
        held, _ = held.extended([uplink])
    assert held.uplinks == expected.uplinks
    assert held.doubted == expected.doubted


def test_copies_keep_the_first_time_and_the_best_signal():
    copies = [Uplink(100.5, 3, 7, -80, math.nan), Uplink(100, 3, 7, -110, -4)]
    assert history.last(History().extended(copies)[0].uplinks)[:5] == (100, 3, 7, -80, -4)


def gaps_of(frames, joined_at=0):
    held, _ = History().extended([Uplink(*frame) for frame in frames])
    gaps = Gaps.of(steps_of(history.stack([held.uplinks]), np.array([joined_at])))
    known = gaps.kind[0] > 0
    return (np.exp(gaps.log_ratio[0]) * gaps.median_s)[known].round().tolist(), set(
        gaps.kind[0][known]
    )


@pytest.mark.parametrize(
    ("frames", "joined_at", "count", "kinds"),
    [
        pytest.param([(0, 5), (600, 6), (2400, 9)], 0, 4, {EXACT, SHARED}, id="lost frames"),
        pytest.param([(0, 5), (150, 5), (300, 5), (600, 6)], 0, 1, {EXACT}, id="retransmissions"),
        pytest.param([(0, 5), (600, 6), (700, 5), (1200, 7)], 0, 2, {EXACT}, id="late repeat"),
        pytest.param([(0, 5), (600, 6), (9000, 0), (9600, 1)], 0, 2, {EXACT}, id="reset"),
        pytest.param([(0, 0), (600, 1), (9000, 3), (9600, 4)], 8000, 2, {EXACT}, id="join"),
        pytest.param([(0, 5), (600, 6), (1200, 1000), (1800, 1001)], 0, 2, {EXACT}, id="leap"),
        pytest.param([(0, 65535), (600, 65536)], 0, 1, {EXACT}, id="past 16 bits"),
        pytest.param([(0, 0), (600, 0), (1200, 0)], 0, 2, {UNCOUNTED}, id="always restarting"),
        pytest.param(
            [(0, 8), (600, 9), (1200, 9), (1800, 9)], 0, 3, {EXACT, UNCOUNTED}, id="stuck"
        ),
        pytest.param([(0, 9), (600, 9), (1200, 9)], 0, 2, {UNCOUNTED}, id="always stuck"),
        pytest.param([(0, 1), (1e9, 2), (1e9 + 600, 3)], 0, 1, {EXACT}, id="first in 1970"),
        pytest.param(
            [(0,), *((2e5 + 600 * n,) for n in range(6))], 0, 5, {UNCOUNTED}, id="days early"
        ),
        pytest.param([(0,), (600,), (600,), (1200,)], 0, 2, {UNCOUNTED}, id="no counter"),
    ],
)
def test_a_period_of_600_s_shows_through(frames, joined_at, count, kinds):
    assert gaps_of(frames, joined_at) == ([600] * count, kinds)


def test_only_a_deveui_loses_its_case():
    assert history.device_key("A81758FFFE04B1C1") == "a81758fffe04b1c1"
    assert history.device_key("A81758FFFE04B1CX") == "A81758FFFE04B1CX"


NOW = 1_800_000_000
YEAR = 366 * 86400


def fed(uplinks, at_once):
    held = History()
    for batch in [uplinks] if at_once else [[uplink] for uplink in uplinks]:
        held, _ = held.extended(batch, now=NOW)
    return held


def timer(count, last_at=NOW, counted=True):
    return [
        Uplink(last_at - 300 * (count - 1 - n), n if counted else math.nan) for n in range(count)
    ]


def moved(uplinks, places, by_s):
    return [u._replace(time=u.time + by_s * (n in places)) for n, u in enumerate(uplinks)]


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("by_s", [7200, 10 * 86400, 20 * YEAR, -40 * YEAR])
@pytest.mark.parametrize("places", [[0], [7], [68], [69], range(66, 70)])
def test_a_wild_time_is_never_the_last_uplink(places, by_s, counted, at_once):
    good = timer(70, counted=counted)
    held = fed(moved(good, places, by_s), at_once)
    assert history.last(held.uplinks).time == max(
        uplink.time for n, uplink in enumerate(good) if n not in places
    )


@pytest.mark.parametrize("counted", [False, True])
def test_good_uplinks_do_not_vanish_behind_a_history_full_of_wild_ones(counted):
    held = fed(moved(timer(70, counted=counted), range(65), 19 * YEAR), at_once=False)
    assert history.stack([held.uplinks])["time"][0, -5:].tolist() == [u.time for u in timer(5)]


@pytest.mark.parametrize("last_at", [NOW - YEAR, NOW + 5 * YEAR])
def test_the_counter_exposes_a_wild_time_on_any_clock(last_at):
    held = fed(moved(timer(100, last_at), [20], 3 * 86400), at_once=False)
    assert held == fed(timer(100, last_at), at_once=False)
    held = fed(moved(timer(22, last_at), [20], 1800), at_once=False)
    assert (history.last(held.uplinks).time, held.doubted_until) == (last_at, math.inf)


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("first_at", [0, NOW - 9000, NOW, NOW + 5 * YEAR])
def test_a_simulated_clock_is_believed(first_at, counted):
    uplinks = moved(timer(100, first_at + 300 * 99, counted), range(90, 100), 86400)
    held = History()
    for uplink in uplinks:
        held, _ = held.extended([uplink], now=NOW)
        assert (history.last(held.uplinks).time, held.doubted) == (uplink.time, b"")


def test_a_doubted_uplink_is_believed_when_its_time_comes():
    held = fed(moved(timer(20), [19], 86400), at_once=True)
    assert held.doubted_until == NOW + 86400
    later, _ = held.extended([], now=held.doubted_until)
    assert (history.last(later.uplinks).time, later.doubted) == (NOW + 86400, b"")


def test_a_wild_join_gives_way_to_the_next():
    held, _ = History().extended([], [NOW + 20 * YEAR], NOW)
    assert held.extended([], [NOW], NOW)[0].joins == (NOW,)


@given(st.lists(st.booleans(), min_size=1, max_size=90))
def test_two_parts_of_a_history_merge_into_the_whole(sides):
    uplinks = timer(len(sides))
    parts = [
        fed([u for u, side in zip(uplinks, sides, strict=True) if side == which], at_once=True)
        for which in (False, True)
    ]
    assert parts[0].merged(parts[1], NOW).uplinks == fed(uplinks, at_once=True).uplinks
