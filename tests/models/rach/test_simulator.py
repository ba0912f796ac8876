import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.rach.data.congestion import congested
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
    counts = Simulator([NAMED["reference"]] * 60, seed=0).step(16000)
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


@settings(max_examples=20)
@given(st.sampled_from(SCENARIOS), st.integers(0, 1000))
def test_any_scenario_is_seeded_and_keeps_count(scenario, seed):
    first, second = (Simulator(draw_cells(scenario, 4, seed), seed) for _ in range(2))
    counts = first.step(300)
    assert np.array_equal(counts.collided, second.step(300).collided)
    assert (counts.succeeded + counts.collided <= first.preambles[:, None]).all()
    outcome = first.outcome()
    assert outcome.granted <= counts.succeeded.sum()
    assert outcome.granted + outcome.dropped <= outcome.arrived == counts.offered.sum()


@given(st.lists(st.tuples(st.integers(30, 54), st.integers(20, 400)), min_size=2, max_size=6))
def test_congestion_matches_a_slot_by_slot_reading_of_its_definition(plateaus):
    occupied = np.concatenate([np.full(slots, level, np.uint8) for level, slots in plateaus])
    busy = [occupied[max(0, i - 50) : i + 51].mean() > 0.75 * 54 for i in range(len(occupied))]
    expected = np.zeros(len(occupied), bool)
    for start in range(len(occupied) - 249):
        expected[start : start + 250] |= all(busy[start : start + 250])
    assert np.array_equal(congested(occupied[None], [54])[0], expected)
