"""RACH updates for tests."""

from functools import cache

import msgspec
import numpy as np
import pytest

from models.rach.simulation.runs import simulate
from service.state.redis_store import record_keys


@cache
def storm_counts():
    """Succeeded and collided of four cells, [cells, 2, slots], with a burst from slot 6,000."""
    counts = simulate("storm", cells=4, slots=9000, seed=11).counts
    return np.stack([counts.succeeded, counts.collided], axis=1)


def update(start, end, cell=0, **fields):
    succeeded, collided = storm_counts()[cell].take(range(start, end), axis=1, mode="wrap").tolist()
    body = {"start_slot": start, "preambles": 54, "succeeded": succeeded, "collided": collided}
    return body | fields


def packed(body):
    """An update with its counts as bytes, for MessagePack."""
    return {name: bytes(value) if type(value) is list else value for name, value in body.items()}


def as_columns(updates):
    """The body for /slots/columns, of updates with the same fields and as many slots each."""
    body = {}
    for name, first in updates[0].items():
        column = [each[name] for each in updates]
        if type(first) is list:
            column = b"".join(map(bytes, column))
        elif name != "cell_id" and column.count(first) == len(column):
            column = first
        body[name] = column
    return body


def redis_key(cell_id):
    return record_keys("cell", [cell_id])[0]


def post(service, cell_id, body):
    response = service.post(f"/cells/{cell_id}/slots", json=body)
    assert response.status_code == 200, response.text
    return response.json()


def post_bulk(service, updates):
    response = service.post("/slots", json={"updates": updates})
    assert response.status_code == 200, response.text
    return response.json()["results"]


def flag(service, *cell_ids):
    post_bulk(service, [update(6500, 6700, cell_id=cell_id) for cell_id in cell_ids])


def post_msgpack(service, path, body):
    headers = {"content-type": "application/msgpack"}
    response = service.post(path, content=msgspec.msgpack.encode(body), headers=headers)
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == "application/msgpack"
    return msgspec.msgpack.decode(response.content)


def assert_same_forecast(answer, expected):
    assert answer["next_slot"] == expected["next_slot"]
    assert answer["status"] == expected["status"]
    assert answer["forecast"].keys() == expected["forecast"].keys()
    for name, values in expected["forecast"].items():
        np.testing.assert_allclose(answer["forecast"][name], values, atol=0.005)
    probability = expected["congestion"]["probability"]
    assert answer["congestion"]["probability"] == pytest.approx(probability, abs=1e-3)
