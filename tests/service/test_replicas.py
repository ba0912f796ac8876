import random
from concurrent.futures import ThreadPoolExecutor

from harness.cells import assert_same_forecast, post, update
from harness.processes import Service


def test_any_replica_answers_as_a_lone_service_would(cluster, start, service, new_id):
    replicas = [start(Service(redis_url=cluster.url)) for _ in range(2)]

    def stream(cell):
        rng, cell_id, position = random.Random(cell), new_id(), 5500
        for _ in range(15):
            event = rng.random()
            if event < 0.1:
                for each in (service, rng.choice(replicas)):
                    assert each.delete(f"/cells/{cell_id}").status_code == 204
                assert [r.get(f"/cells/{cell_id}").status_code for r in replicas] == [404, 404]
            first = 5500 if event > 0.9 else position + rng.choice([0, 0, 0, -20, 50])
            position = first + rng.randint(30, 200)
            body = update(first, position, cell, reset=event > 0.9)
            expected = post(service, cell_id, body)

            targets = [rng.choice(replicas) for _ in range(rng.randint(1, 3))]
            with ThreadPoolExecutor(rng.choice([1, 3])) as pool:
                answers = list(pool.map(lambda target, b=body: post(target, cell_id, b), targets))
            assert sum(not answer["replayed"] for answer in answers) == 1
            for answer in [*answers, rng.choice(replicas).get(f"/cells/{cell_id}").json()]:
                assert_same_forecast(answer, expected)
                for field in ("durable", "gap_slots", "overlap_slots"):
                    assert answer[field] == expected[field]
        return cell_id

    with ThreadPoolExecutor(4) as cells:
        ids = set(cells.map(stream, range(4)))
    for replica in replicas:
        assert ids <= {cell["cell_id"] for cell in replica.get("/cells").json()["cells"]}
