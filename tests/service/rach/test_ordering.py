"""The ordering rules on their own, and which course of a cell goes on after an outage."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cells import update
from models.folders.folder import ModelFolder
from models.rach.predictor import Predictor
from service.rach import intake, ordering, record
from service.rach.scale import Scale

PREDICTOR = Predictor(ModelFolder.find("rach"))
DAY_S = 86_400
DAY_SLOTS = DAY_S * 200


def updates_of(*bodies):
    return intake.from_rows([*map(dict, bodies)], ["a"] * len(bodies)).updates


def plan_of(cells, *bodies):
    updates = updates_of(*bodies)
    return ordering.plan(cells, updates, Scale(updates.options, PREDICTOR, 10), DAY_S)


def cells_after(last, count=1, seen_slots=6500):
    cells, updates = np.zeros(count, record.HEAD), updates_of(last)
    cells["digest"] = plan_of(cells[:1], last).digest
    cells["next_slot"] = updates.start_slot + updates.slots
    cells["tracking"]["seen_slots"] = seen_slots
    return cells


def outcomes(cells, *bodies):
    plan = plan_of(cells, *bodies)
    found = list(zip(plan.gap_slots.tolist(), plan.fresh_slots.tolist(), strict=True))
    others = dict.fromkeys(plan.retried, "retry") | {row: e.code for row, e in plan.errors.items()}
    return [others.get(row, gap_and_fresh) for row, gap_and_fresh in enumerate(found)]


LAST = update(6400, 6500)
CASES = [  # an update after LAST, and its gap and fresh slots
    (update(6500, 6600), (0, 100)),
    (update(6463, 6600), (0, 100)),
    (update(6499, 6501), (0, 1)),
    (update(6501, 6600), (1, 99)),
    (LAST, "retry"),
    (LAST | {"horizon_slots": 7, "coverage": 0.5}, "retry"),
    (LAST | {"preambles": 64}, "stale_update"),
    (update(6400, 6500, cell=1), "stale_update"),
    (update(6400, 6500, start_slot=6300), "stale_update"),
    (update(6499, 6500), "stale_update"),
    (update(0, 100, reset=True), (0, 100)),
    (LAST | {"reset": True}, (0, 100)),
    (update(0, 100, start_slot=6500 + DAY_SLOTS), (DAY_SLOTS, 100)),
    (update(0, 100, start_slot=6501 + DAY_SLOTS), "slot_jump"),
    (update(0, 100, start_slot=6501 + DAY_SLOTS // 8, slot_ms=40), "slot_jump"),
    (update(0, 100, start_slot=2**53 - 1, reset=True), (0, 100)),
]


@pytest.mark.parametrize(("body", "expected"), CASES)
def test_where_an_update_falls(body, expected):
    assert outcomes(cells_after(LAST), body) == [expected]


@given(st.lists(st.sampled_from(CASES), min_size=1))
def test_the_rest_of_the_round_changes_nothing(cases):
    bodies, expected = zip(*cases, strict=True)
    assert outcomes(cells_after(LAST, len(cases)), *bodies) == list(expected)


def test_a_new_cell_starts_anywhere():
    assert outcomes(np.zeros(1, record.HEAD), update(0, 9, start_slot=2**53 - 1)) == [(0, 9)]


def test_a_repeated_reset_is_a_retry_if_it_would_change_nothing():
    assert outcomes(cells_after(LAST, seen_slots=100), LAST | {"reset": True}) == ["retry"]


@pytest.mark.parametrize(
    ("during_outage", "ours_wins"),
    [
        (update(0, 100, reset=True), True),
        (update(3100, 6000), True),  # both are ready
        (update(5000, 5100), True),  # the stored one would warm again after this gap too
        (update(3000, 3100), False),  # the stored one is ready, and can bridge the gap
        (update(0, 100), False),
        (update(0, 3000, start_slot=10**12), False),
    ],
)
def test_the_course_that_goes_on_after_an_outage(kind, new_cell, during_outage, ours_wins):
    stored, ours = new_cell(), new_cell()
    stored.post(update(0, 3000, reset=True))
    ours.now += 5
    ours.post(during_outage)
    winner = ours if ours_wins else stored
    assert kind.merge(stored.record, ours.record) == winner.record
    assert kind.merge(ours.record, stored.record) == winner.record
