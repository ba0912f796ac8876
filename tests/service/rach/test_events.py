"""When a cell raises which event, and what it keeps of its past."""

import numpy as np
import pytest

from harness.cells import storm_counts, update
from service.rach import events, lead_up, record


def post_storm(cell, start=6000, end=9000, **options):
    for first in range(start, end, 100):
        cell.post(update(first, first + 100, **options))


def types(raised):
    return [event.type for event in raised]


def follow(risks, missed_s=None):
    """The events of half-second updates with these risks, each with its update's number."""
    cells, half, raised = np.zeros(1, record.HEAD), np.array([0.5]), []
    for number, risk in enumerate(risks):
        cells["risk"], cells["shares"] = risk, risk / 2
        found = events.follow_congestion(cells, half, (missed_s or {}).get(number, 0), half)
        raised += [(number, event.type, event.data) for _, event in found]
    return raised


def test_a_flag_that_flickers_is_one_episode_with_its_length_and_peak():
    ended = {"duration_s": 4.5, "peak_probability": 0.875, "peak_occupied_share": 0.438}
    assert follow([0.1, 0.5, 0.4, 0.875, 0, 0, 0, 0, 0, 0.6] + [0.1] * 9) == [
        (1, "congestion.started", {"probability": 0.5}),
        (15, "congestion.ended", ended | {"cause": "cleared"}),
    ]


def test_a_long_gap_parts_two_episodes_and_a_short_one_does_not():
    assert len(follow([0.9] * 3, {1: 1.0})) == 1
    _, (_, _, ended), started = follow([0.9] * 3, {2: 60.0})
    assert (ended["duration_s"], ended["cause"]) == (1, "interrupted")
    assert started[:2] == (2, "congestion.started")


def test_a_storm_gives_the_same_events_whatever_horizon_is_asked_for(new_cell):
    near, far = new_cell(), new_cell()
    for cell, horizon_slots in ((near, 1), (far, 400)):
        cell.post(update(0, 6000))
        post_storm(cell, end=10_000, horizon_slots=horizon_slots)
    assert types(near.events) == ["congestion.started", "congestion.ended"]
    assert near.events == far.events
    assert near.events[1].data["peak_occupied_share"] > 0.75


def test_a_feed_that_stops_in_a_burst_ends_the_episode_and_comes_back(new_cell):
    cell = new_cell()
    cell.post(update(0, 6000))
    post_storm(cell, end=6800)
    cell.post(update(6700, 6800))  # a retry
    cell.now += 9
    assert (cell.wake().due_at, cell.wake().marks) == ([1010], ["flagged"])
    cell.now += 2
    assert (cell.wake().due_at, cell.wake().marks) == ([np.inf], ["silent"])
    assert types(cell.events) == ["congestion.started", "congestion.ended", "cell.silent"]
    assert cell.events[1].data["cause"] == "silent"
    cell.now += 9
    cell.post(update(0, 100, start_slot=10_800))
    assert cell.data_of("cell.back") == [{"silent_s": 20}]


@pytest.mark.parametrize(
    ("options", "after_s"), [({}, 10), ({"bin_slots": 6000}, 60), ({"slot_ms": 2000}, 40)]
)
def test_long_bins_and_slow_cells_have_longer_before_they_are_silent(new_cell, options, after_s):
    body = {"start_slot": 0, "preambles": 12, "occupied": [1], **options}
    assert new_cell().post(body).due_at == [pytest.approx(1000 + after_s)]


def test_each_turn_of_a_recurring_burst_is_announced_once(new_cell):
    cell, period = new_cell(), 9000
    cell.post(update(0, 6 * period))
    assert len(cell.data_of("burst.expected")) == 1
    for start in range(6 * period, 8 * period, 200):
        cell.post(update(start, start + 200))
    announced = cell.data_of("burst.expected")
    assert [round(each["period_s"]) for each in announced] == [45] * 3
    assert all(each["starts_in_s"] > 20 for each in announced)


def test_a_cell_begun_in_an_outage_inherits_the_stored_timetable(kind, new_cell):
    stored, ours = new_cell(), new_cell()
    stored.post(update(0, 54_000))
    ours.now += 20
    ours.post(update(55_000, 58_000))
    answers = kind.read([kind.merge(stored.record, ours.record)], ours.now)
    assert (answers.next_slot, answers.status) == ([58_000], ["ready"])
    assert answers.recurring["starts_in_s"] == pytest.approx(11, abs=2)


def test_the_log_stays_in_pairs_when_one_course_replaces_another(kind, new_cell):
    stored, ours = new_cell(), new_cell()
    stored.post(update(0, 6800))
    ours.post(update(6800, 7000))
    assert types(stored.events) == types(ours.events) == ["congestion.started"]
    assert kind.events_after_merge(stored.record, ours.record, ours.events) == []
    calm = new_cell()
    calm.post(update(0, 3000))
    assert types(kind.events_after_merge(stored.record, calm.record, [])) == ["congestion.ended"]
    assert types(kind.events_after_merge(calm.record, ours.record, [])) == ["congestion.started"]


@pytest.mark.parametrize("slots", [100, 200, 1000, 8000])
def test_the_lead_up_is_the_same_however_the_slots_came(new_cell, slots):
    cell = new_cell()
    for start in range(0, 8000, slots):
        cell.post(update(start, start + slots))
    expected = storm_counts()[0, :, 1600:8000].sum(axis=0).reshape(32, 200).mean(axis=1) / 54
    shares = lead_up.shares(record.heads([cell.record])[0], 200)
    np.testing.assert_allclose(shares, expected, atol=0.003)


def test_the_lead_up_shows_a_gap_and_forgets_at_a_reset(new_cell):
    cell = new_cell()
    for start in (0, 1000):
        cell.post({"start_slot": start, "preambles": 10, "occupied": [2000], "bin_slots": 400})
    known = [None] * 25 + [0.5, 0.5, None, None, None, 0.5, 0.5]
    assert lead_up.shares(record.heads([cell.record])[0], 200) == known
    cell.post({"start_slot": 1400, "preambles": 10, "occupied": [1] * 200, "reset": True})
    assert lead_up.shares(record.heads([cell.record])[0], 200) == [None] * 31 + [0.1]
