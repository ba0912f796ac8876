import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.devices import airtime, history
from models.devices.gaps import EXACT, SHARED, UNCOUNTED, Gaps, steps_of
from models.devices.history import Uplink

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


@given(st.lists(st.integers(0, 80), min_size=1, max_size=120), st.randoms())
def test_order_batching_and_copies_leave_no_trace(frames, random):
    # The counter restarts every 30 frames, and up to three gateways hear a frame.
    heard = [Uplink(60 * n + i % 3 / 8, n % 30, 7, -90 - i % 5) for i, n in enumerate(frames)]
    expected, copies = history.add(b"", heard)
    assert copies == len(frames) - len(set(frames))
    assert len(expected) == min(len(set(frames)), history.CAPACITY) * history.UPLINK.itemsize
    held = b""
    for uplink in random.sample(heard * 2, 2 * len(heard)):
        held, _ = history.add(held, [uplink])
    assert held == expected


def test_copies_keep_the_first_time_and_the_best_signal():
    copies = [Uplink(100.5, 3, 7, -80, math.nan), Uplink(100, 3, 7, -110, -4)]
    assert history.last(history.add(b"", copies)[0])[:5] == (100, 3, 7, -80, -4)


def gaps_of(frames, joined_at=0):
    held, _ = history.add(b"", [Uplink(*frame) for frame in frames])
    gaps = Gaps.of(steps_of(history.stack([held]), np.array([joined_at])))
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
        pytest.param([(0,), (600,), (600,), (1200,)], 0, 2, {UNCOUNTED}, id="no counter"),
    ],
)
def test_a_period_of_600_s_shows_through(frames, joined_at, count, kinds):
    assert gaps_of(frames, joined_at) == ([600] * count, kinds)


def test_only_a_deveui_loses_its_case():
    assert history.device_key("A81758FFFE04B1C1") == "a81758fffe04b1c1"
    assert history.device_key("A81758FFFE04B1CX") == "A81758FFFE04B1CX"
