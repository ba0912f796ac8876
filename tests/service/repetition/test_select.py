import asyncio
import json

import numpy as np
import pytest

from models.repetition.evaluation.backtest import METHODS
from models.repetition.grants import ALLOWED, maxima
from service.repetition.schemas import RepetitionAnswer, RepetitionRequest
from service.repetition.service import RepetitionService
from service.runtime import Runtime
from service.settings import Settings

PATH = "/repetition/select"


def select(service, level_db, **fields):
    response = service.post(PATH, json={"sinr_db": [level_db] * 12, **fields})
    assert response.status_code == 200, response.text
    return RepetitionAnswer.model_validate(response.json())


@pytest.mark.parametrize(
    ("mode", "most"), [(mode, most) for mode, rows in ALLOWED.items() for most in rows]
)
def test_answers_keep_to_the_cells_row_and_say_when_it_is_not_enough(service, mode, most):
    row = ALLOWED[mode][most]
    answers = [
        select(service, level_db, ce_mode=mode, configured_max_repetitions=most)
        for level_db in (30, 0, -8, -16, -22, -50)
    ]
    for answer in answers:
        assert answer.ce_mode == mode
        assert answer.repetitions in row
        assert answer.meets_target == (answer.expected_bler <= 0.1)
    assert (answers[0].repetitions, answers[0].meets_target) == (row[0], True)
    assert (answers[-1].repetitions, answers[-1].meets_target) == (row[-1], False)


@pytest.mark.parametrize("method", METHODS)
def test_the_mode_follows_the_channel(service, method):
    near, far = (select(service, level_db, method=method) for level_db in (15, -14))
    assert (near.ce_mode, near.repetitions, near.method) == ("A", 1, method)
    assert far.ce_mode == "B"
    assert 64 <= far.repetitions <= 256
    assert far.model in service.get("/models").text


def test_larger_blocks_stricter_targets_and_worse_reports_need_more(service):
    usual = select(service, -9.5).repetitions
    assert select(service, -9.5, tbs_bits=936).repetitions > usual
    assert select(service, -9.5, target_bler=0.0001).repetitions > usual
    assert select(service, -9.5, report_error_db=4).repetitions > usual
    assert select(service, -9.5, report_error_db=1) == select(service, -9.5)


@pytest.mark.parametrize(
    ("field", "fields"),
    [
        ("report_error_db", {"report_error_db": -1}),
        ("sinr_db", {"sinr_db": []}),
        ("sinr_db", {"sinr_db": [0] * 289}),
        ("sinr_db", {"sinr_db": [0] * 100_000}),
        ("sinr_db", {"sinr_db": 3}),
        ("sinr_db[1]", {"sinr_db": [0, float("nan")]}),
        ("sinr_db[0]", {"sinr_db": [float("-inf")]}),
        ("sinr_db[0]", {"sinr_db": [1e300]}),
        ("sinr_db[0]", {"sinr_db": [10**400]}),
        ("sinr_db[0]", {"sinr_db": [True]}),
        ("ce_mode", {"ce_mode": "C"}),
        ("method", {"method": "svm"}),
        ("target_bler", {"target_bler": 0}),
        ("tbs_bits", {"tbs_bits": 10**30}),
        ("configured_max_repetitions", {"configured_max_repetitions": 10**30}),
        ("configured_max_repetitions", {"ce_mode": "A", "configured_max_repetitions": 2048}),
        ("snr_db", {"snr_db": [0]}),
    ],
)
def test_a_bad_value_gets_a_422_that_names_it(service, field, fields):
    body = json.dumps({"sinr_db": [0], **fields})
    response = service.post(PATH, content=body, headers={"content-type": "application/json"})
    assert response.status_code == 422
    assert response.json()["error"]["message"].startswith(f"{field}: ")


def test_the_schema_states_the_limit(service):
    schema = service.get("/openapi.json").json()["components"]["schemas"]["RepetitionRequest"]
    assert schema["properties"]["sinr_db"]["maxItems"] == 288


def test_metrics_count_selections_and_their_repetitions(service):
    def totals():
        labels = {"method": "lut", "ce_mode": "B", "meets_target": "false"}
        names = "selections", "chosen_repetitions"
        return np.array([service.metric(f"slotcast_repetition_{n}_total", **labels) for n in names])

    before = totals()
    select(service, -60, method="lut")
    select(service, 20, method="lut")
    assert (totals() - before).tolist() == [1, 512]


def test_requests_that_arrive_together_are_answered_as_if_alone(tmp_path):
    rng = np.random.default_rng(0)
    requests = [
        RepetitionRequest(
            sinr_db=rng.normal(rng.uniform(-35, 10), 3, rng.choice([1, 12, 72])).tolist(),
            configured_max_repetitions=int(rng.choice(maxima("auto"))),
            tbs_bits=int(rng.integers(16, 1000)),
            target_bler=rng.uniform(0.01, 0.3),
            report_error_db=float(rng.choice([0, 1, 3])),
            method=str(rng.choice(METHODS)),
        )
        for _ in range(300)
    ]

    async def both_ways():
        selector = RepetitionService(Runtime(Settings(state_dir=tmp_path)))
        together = await asyncio.gather(*map(selector.select, requests))
        return together, [await selector.select(request) for request in requests]

    for together, alone in zip(*asyncio.run(both_ways()), strict=True):
        assert together == alone | {
            "expected_bler": pytest.approx(alone["expected_bler"], rel=0.01)
        }
