import signal
from concurrent.futures import ThreadPoolExecutor, as_completed

from harness.cells import post, post_bulk, update
from harness.processes import Service


def test_streams_past_the_limit_get_429(start):
    replica = start(Service(max_streams=2))
    post_bulk(replica, [update(0, 100, cell_id=name) for name in "ab"])
    response = replica.post("/cells/c/slots", json=update(0, 100))
    assert (response.status_code, response.headers["retry-after"]) == (429, "1")
    assert post(replica, "a", update(100, 200))["durable"]


def test_a_cell_evicted_from_memory_carries_on_from_the_store(start):
    replica = start(Service(cache_streams=2))
    post_bulk(replica, [update(0, 6000, cell_id=name) for name in "abcde"])
    assert replica.metric("slotcast_cached_streams", kind="cell") == 2
    answers = post_bulk(replica, [update(6000, 6100, cell_id=name) for name in "abcde"])
    assert {(answer["status"], answer["gap_slots"]) for answer in answers} == {("ready", 0)}


def test_bulk_requests_that_wait_too_long_are_shed_untouched(start, redis):
    replica = start(Service(redis_url=redis.url, max_wait_s=0.1))

    def send(batch):
        updates = [update(0, 100, cell_id=f"{batch}-{n}") for n in range(50)]
        return batch, replica.post("/slots", json={"updates": updates})

    redis.send(signal.SIGSTOP)  # holds up the requests that got a turn
    with ThreadPoolExecutor(8) as pool:
        results = as_completed([pool.submit(send, batch) for batch in range(8)])
        shed = [next(results).result() for _ in range(5)]
        redis.send(signal.SIGCONT)
        assert [future.result()[1].status_code for future in results] == [200] * 3
    for batch, response in shed:
        assert (response.status_code, response.json()["error"]["code"]) == (503, "overloaded")
        assert replica.get(f"/cells/{batch}-0").status_code == 404
