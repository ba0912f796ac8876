"""GET /events and its stream, with events that real updates raise."""

from itertools import islice

import httpx
import pytest

from harness.cells import flag, post, update
from harness.listeners import listening
from harness.processes import wait_until
from service.events.routes import MAX_LISTENERS

STARTED, ENDED = "congestion.started", "congestion.ended"


def calm_down(service, cell_id):
    post(service, cell_id, update(0, 4000, start_slot=6700))


def test_pages_follow_each_other_and_an_empty_one_gives_a_cursor_too(service, new_id):
    cell_id = new_id()

    def page(**query):
        return service.get("/events", params={"subject": cell_id, "limit": 1, **query}).json()

    empty = page()
    flag(service, cell_id)
    calm_down(service, cell_id)
    first = page(cursor=empty["cursor"])
    second = page(cursor=first["cursor"])
    assert empty["events"] == []
    assert [event["type"] for event in first["events"] + second["events"]] == [STARTED, ENDED]
    assert first["events"][0].keys() == {"id", "time", "type", "subject", "data"}
    assert page(type=ENDED)["events"] == second["events"]
    assert page(type=[STARTED, ENDED], cursor=second["cursor"])["events"] == []


@pytest.mark.parametrize("path", ["/events", "/events/stream"])
@pytest.mark.parametrize("query", [{"type": "congestion"}, {"cursor": "x"}, {"subjekt": "a"}])
def test_a_wrong_parameter_is_refused_by_name(service, path, query):
    response = service.get(path, params=query)
    assert response.status_code == 422
    assert response.json()["error"]["message"].startswith(*query)


def test_the_stream_begins_now_and_resumes_where_a_client_left_it(service, new_id):
    before, first, missed, later = (new_id() for _ in range(4))
    flag(service, before)
    with listening(service, params={"type": STARTED}) as events:
        flag(service, first)
        last = next(events)
    assert last["subject"] == first
    flag(service, missed)
    # A browser reconnects to the same address, so the header must win over the cursor in it.
    asked = {"params": {"type": STARTED, "cursor": ""}, "headers": {"Last-Event-ID": last["id"]}}
    with listening(service, **asked) as events:
        flag(service, later)
        assert [event["subject"] for event in islice(events, 2)] == [missed, later]
    with listening(service, params={"subject": before, "cursor": ""}) as events:
        assert (
            next(events) == service.get("/events", params={"subject": before}).json()["events"][0]
        )


def test_an_id_cannot_break_a_message_in_two(service, new_id):
    cell_id = f"{new_id()}\u2028data: forged"
    with listening(service, params={"subject": cell_id}) as events:
        flag(service, cell_id)
        assert next(events)["subject"] == cell_id


def test_listeners_are_bounded_and_give_their_places_back(service):
    with httpx.Client(limits=httpx.Limits(), trust_env=False) as client:
        request = client.build_request("GET", f"{service.url}/events/stream")
        streams = [client.send(request, stream=True) for _ in range(MAX_LISTENERS + 1)]
        assert [stream.status_code for stream in streams[-2:]] == [200, 503]
        assert service.get("/events").status_code == 200
    wait_until(lambda: service.metric("slotcast_event_listeners") == 0)
