import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.rach.data.congestion import congested, estimated
from models.rach.simulation.scenarios import NAMED, SCENARIOS, draw_cells, tr_cell
from models.rach.simulation.simulator import Cell, Simulator
from models.rach.simulation.traffic import Group, Traffic


def test_tr_37868_storm_is_within_the_published_bands():
    simulator = Simulator([tr_cell(2, 30000, first_event_s=0)] * 4, seed=0)
    counts = simulator.step(2020)
    outcome = simulator.outcome()
    assert outcome.arrived == 4 * 30000
    assert 0.28 <= outcome.granted / outcome.arrived <= 0.33
    assert 0.42 <= counts.collided.mean() / 54 <= 0.50
    assert 3.3 <= outcome.granted_transmissions <= 3.7
    assert 60 <= outcome.granted_delay_ms <= 85


@pytest.mark.parametrize(
    ("model", "devices", "collision_percent", "transmissions", "delay_ms"),
    [(1, 30000, 0.22, 1.50, 27.4), (2, 5000, 0.45, 1.56, 29.1), (2, 10000, 1.98, 1.77, 34.7)],
)
def test_tr_37868_lighter_loads(model, devices, collision_percent, transmissions, delay_ms):
    simulator = Simulator([tr_cell(model, devices, first_event_s=0)] * 4, seed=0)
    counts = simulator.step(12000 if model == 1 else 2000)
    outcome = simulator.outcome()
    assert outcome.dropped_share < 1e-3
    assert 100 * counts.collided.mean() / 54 == pytest.approx(collision_percent, rel=0.25)
    assert outcome.granted_transmissions == pytest.approx(transmissions, abs=0.03)
    assert outcome.granted_delay_ms == pytest.approx(delay_ms, rel=0.1)


def test_without_retries_the_counts_are_those_of_slotted_aloha():
    cell = Cell((Group(6000, period_s=1),), max_transmissions=1)
    counts = Simulator([cell] * 10, seed=0).step(1000)
    load = 30 / 54
    assert counts.succeeded.mean() == pytest.approx(54 * load * math.exp(-load), rel=0.01)
    assert counts.collided.mean() == pytest.approx(
        54 * (1 - (1 + load) * math.exp(-load)), rel=0.02
    )


def test_the_reference_cell_has_the_papers_long_run_means():
    counts = Simulator([NAMED["reference"]] * 40, seed=0).step(12000)
    assert counts.succeeded[:, 4000:].mean() == pytest.approx(8.35, rel=0.05)
    assert counts.collided[:, 4000:].mean() == pytest.approx(1.8, rel=0.25)


def test_a_burst_sends_each_device_once_in_place_of_its_periodic_reports():
    group = Group(5000, period_s=10, event_s=(10, 10), first_event_s=5)
    arrivals = Traffic([group], 5, np.random.default_rng(0)).draw(4000)
    assert arrivals[1000:3000].sum() == 5000
    assert np.average(np.arange(2000), weights=arrivals[1000:3000]) == pytest.approx(
        2000 * 3 / 7, rel=0.02
    )
    assert arrivals[3000:].mean() == pytest.approx(2.5, rel=0.1)


def test_barring_acts_after_its_delay_and_barred_devices_return():
    simulator = Simulator([Cell((Group(1000, period_s=1),))] * 10, seed=0)
    simulator.announce(0, 4, delay_slots=110)
    simulator.announce(1, 4, delay_slots=310)
    counts = simulator.step(1500)
    assert counts.pass_percent[0, [109, 110, 309, 310]].tolist() == [100, 0, 0, 100]
    assert counts.succeeded[:, 160:310].sum() == 0
    # Those barred wait 2.8 to 5.2 s: 560 to 1,040 slots.
    assert counts.offered[:, 310:670].mean() == pytest.approx(5, rel=0.05)
    assert counts.offered[:, 670:1350].sum() / 10 == pytest.approx(5 * (680 + 200), rel=0.05)
    assert simulator.outcome().mean_delay_s == pytest.approx(4 * 200 / 1500, rel=0.1)


def test_the_same_devices_arrive_whatever_the_controller_does():
    free, barred = (Simulator([NAMED["reference"]] * 3, seed=4) for _ in range(2))
    barred.announce(0.5, 4, 0)
    free.step(1000), barred.step(1000)
    assert free.outcome().arrived == barred.outcome().arrived
    assert free.outcome().granted > barred.outcome().granted


@settings(max_examples=12)
@given(st.sampled_from(SCENARIOS), st.integers(0, 1000))
def test_any_scenario_is_seeded_and_keeps_count(scenario, seed):
    first, second = (Simulator(draw_cells(scenario, 2, seed), seed) for _ in range(2))
    counts = first.step(300)
    assert np.array_equal(counts.collided, second.step(300).collided)
    assert (counts.succeeded + counts.collided <= first.preambles[:, None]).all()
    outcome = first.outcome()
    assert (counts.granted <= counts.succeeded).all()
    assert (counts.succeeded + 2 * counts.collided <= counts.attempts).all()
    assert (outcome.granted, outcome.dropped) == (counts.granted.sum(), counts.dropped.sum())
    assert outcome.granted + outcome.dropped <= outcome.arrived == counts.arrived.sum()


def steady_cell(per_slot, **settings):
    slots_per_s = 1000 / settings.get("slot_ms", 5)
    return Cell((Group(round(per_slot * slots_per_s * 100), period_s=100),), **settings)


@pytest.mark.parametrize("grants", [0.4, 2.5, 4])
def test_a_cell_out_of_grants_serves_that_many_and_is_congested(grants):
    counts = Simulator([steady_cell(grants * 1.6, grants_per_slot=grants)], seed=0).step(1500)
    assert counts.granted[0, 500:].mean() == pytest.approx(grants, rel=0.04)
    assert congested(counts.attempts, counts.granted, 5)[0, 500:].all()
    occupied = counts.succeeded + counts.collided
    assert estimated(occupied, 54, 5, grants)[0, 500:].all()
    assert not estimated(occupied, 54, 5).any()


def test_a_blind_receiver_sees_fewer_preambles_as_more_are_sent():
    receiver = {"preambles": 52, "max_transmissions": 1, "detectable": 14, "power_spread_db": 1.5}
    counts = Simulator([steady_cell(n, **receiver) for n in (1, 7, 25, 60)], seed=0).step(600)
    lone, best, storm, flood = (counts.succeeded + counts.collided).mean(axis=1)
    assert lone == pytest.approx(1, rel=0.15)
    assert 4 < best < 5.5
    assert flood < 0.3 < storm < 2


def test_a_longer_backoff_acts_at_once_and_only_where_it_is_set():
    simulator = Simulator([steady_cell(30)] * 2, seed=0)
    simulator.step(200)
    simulator.back_off([20, 960])
    counts = simulator.step(40)
    usual, longer = counts.attempts[:, 10:].mean(axis=1)
    assert longer < 0.3 * usual
    assert counts.backoff_ms[:, 0].tolist() == [20, 960]
    assert simulator.outcome(1).dropped < simulator.outcome(0).dropped


def test_a_slow_cells_barred_devices_are_checked_again_each_time():
    simulator = Simulator([steady_cell(5, slot_ms=2560)], seed=0)
    simulator.announce(0.5, 4, 0)
    counts = simulator.step(600)
    assert counts.offered.mean() == pytest.approx(10, rel=0.08)


@given(
    st.lists(st.tuples(st.integers(15, 50), st.integers(1, 160)), min_size=2, max_size=5),
    st.sampled_from([(10, 25, 125), (160, 1, 8), (640, 0, 3)]),
)
def test_congestion_matches_a_slot_by_slot_reading_of_its_definition(plateaus, scale):
    slot_ms, half, run = scale
    granted = np.concatenate([np.full(n * run // 100 + 1, level) for level, n in plateaus])
    slots = len(granted)
    busy = [granted[max(0, i - half) : i + half + 1].mean() < 32 for i in range(slots)]
    expected = np.zeros(slots, bool)
    for start in range(slots - run + 1):
        expected[start : start + run] |= all(busy[start : start + run])
    assert np.array_equal(congested(np.full(slots, 128), granted, slot_ms), expected)


def test_in_an_ideal_cell_congestion_is_three_quarters_of_the_preambles_occupied():
    counts = Simulator([NAMED["storm"]] * 2, seed=11).step(8500)
    true = congested(counts.attempts, counts.granted, 5)
    assert true.sum() > 1000
    assert (true != estimated(counts.succeeded + counts.collided, 54, 5)).sum() < 0.01 * true.sum()
