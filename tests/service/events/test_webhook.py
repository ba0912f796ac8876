"""--webhook-url, against an endpoint that verifies with the specification's own library."""

import asyncio
import signal
import ssl
import threading

import pytest

from harness.cells import flag, post, update
from harness.listeners import Endpoint, listening
from harness.processes import Service, free_port, wait_until
from models.errors import InputError
from service.events.log import LoggedEvent
from service.events.receiver import NotDeliveredError, Receiver
from service.events.webhook import MAX_UNDELIVERED
from service.settings import Settings

EVENT = LoggedEvent("1", "2026-03-15T10:00:00.500Z", "cell.silent", "Zürich", {})
SECRET = "whsec_" + "c2VjcmV0" * 4


@pytest.fixture
def endpoint(start):
    return start(Endpoint())


def sender(endpoint, **settings):
    return Service(stale_after_s=3600, **endpoint.settings | settings)


def subjects(events):
    return [event["subject"] for event in events]


def test_retries_back_off_keep_a_subjects_order_and_hold_up_no_other(start, endpoint):
    def answer(event):
        failures = sum(attempt.status != 200 for attempt in endpoint.attempts)
        return 500 if event["subject"] == "a" and failures < 3 else 200, {}

    endpoint.answer = answer
    service = start(sender(endpoint, log_level="debug"))
    flag(service, "a")
    post(service, "a", update(0, 4000, start_slot=6700))
    flag(service, "b")
    wait_until(lambda: len(endpoint.delivered) == 3)
    started, ended, other = service.get("/events").json()["events"]
    assert endpoint.delivered == [other, started, ended]
    times = [attempt.at for attempt in endpoint.attempts if attempt.event == started]
    assert len(times) == 4
    assert times[3] - times[2] >= 1
    assert service.metric("slotcast_webhook_attempts_total", result="failed") == 3
    assert "status 500" in service.log
    shown = service.log + service.get("/metrics").text
    assert endpoint.secret[6:] not in shown
    assert "token" not in shown


def test_what_was_not_delivered_survives_a_kill_and_a_stop_repeats_nothing(start, endpoint):
    endpoint.answer = lambda _: (503, {})
    service = start(sender(endpoint))
    flag(service, "a")
    wait_until(lambda: service.metric("slotcast_webhook_lag_seconds") > 1)
    service.stop()
    endpoint.answer = lambda _: (200, {})
    service.start()
    wait_until(lambda: service.metric("slotcast_webhook_attempts_total", result="delivered"))
    assert service.stop(signal.SIGTERM) == 0
    flag(service.start(), "b")
    wait_until(lambda: "b" in subjects(endpoint.delivered))
    assert subjects(endpoint.delivered) == ["a", "b"]


def test_one_replica_sends_and_streams_for_all_and_another_takes_over(start, redis, endpoint):
    first = start(sender(endpoint, redis_url=redis.url))
    flag(first, "a")
    wait_until(lambda: endpoint.delivered)
    second = start(sender(endpoint, redis_url=redis.url))
    with listening(first) as events:
        flag(second, "b")
        assert next(events)["subject"] == "b"
        wait_until(lambda: first.metric("slotcast_webhook_attempts_total", result="delivered") == 2)
        assert first.stop(signal.SIGTERM) == 0
        assert list(events) == []
    flag(second, "c")
    wait_until(lambda: "c" in subjects(endpoint.delivered))
    assert subjects(endpoint.delivered) == ["a", "b", "c"]


def test_a_stuck_endpoint_holds_up_no_update_and_a_backlog_waits_in_the_log(start, endpoint):
    freed, status = threading.Event(), [500]
    endpoint.answer = lambda _: (freed.wait(60) and status[0], {})
    service = start(sender(endpoint))
    cell_ids = [f"cell-{n}" for n in range(MAX_UNDELIVERED + 20)]
    flag(service, *cell_ids)
    assert post(service, "calm", update(0, 100))["durable"]
    freed.set()
    wait_until(lambda: len(endpoint.attempts) > len(cell_ids), timeout_s=60)
    assert len({attempt.event["id"] for attempt in endpoint.attempts}) <= MAX_UNDELIVERED
    status[0] = 200
    wait_until(lambda: set(subjects(endpoint.delivered)) == set(cell_ids), timeout_s=90)


def attempts(settings, count):
    """The outcome of each attempt, with None for one that was held back."""

    async def attempt_all():
        outcomes = []
        receiver = Receiver(Settings(**settings), connections=1)
        async with receiver.connected():
            for _ in range(count):
                try:
                    await asyncio.wait_for(receiver.post(EVENT), 2 if outcomes else 30)
                    outcomes.append("delivered")
                except NotDeliveredError as error:
                    outcomes.append(str(error))
                except TimeoutError:
                    outcomes.append(None)
        return outcomes

    return asyncio.run(attempt_all())


@pytest.mark.parametrize(("status", "headers"), [(429, {"retry-after": 60}), (410, {})])
def test_an_endpoint_that_asks_for_a_pause_gets_one(endpoint, status, headers):
    endpoint.answer = lambda _: (status, headers)
    refused, held_back = attempts(endpoint.settings, 2)
    assert (refused[:10], held_back) == (f"status {status}", None)


def test_a_redirect_is_a_failure_and_is_not_followed(endpoint):
    endpoint.answer = lambda _: (307, {"location": endpoint.url})
    assert attempts(endpoint.settings, 1) == ["status 307"]
    assert subjects(attempt.event for attempt in endpoint.attempts) == ["Zürich"]


def test_an_https_endpoint_must_prove_who_it_is(certificate, start):
    endpoint, tls = Endpoint(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate)
    endpoint.socket = tls.wrap_socket(endpoint.socket, server_side=True)
    settings = start(endpoint).settings | {"webhook_url": endpoint.url.replace("http", "https")}
    assert attempts(settings, 1) == ["ClientConnectorCertificateError"]


def test_a_failure_to_connect_does_not_quote_the_url():
    url = f"http://user:password@127.0.0.1:{free_port()}/token"
    assert attempts({"webhook_url": url, "webhook_secret": SECRET}, 1) == ["ClientConnectorError"]


@pytest.mark.parametrize(
    ("url", "secret", "reason"),
    [
        ("http://127.0.0.1/hidden", None, "needs a secret"),
        ("http://127.0.0.1/hidden", "whsec_hidden", "needs a secret"),
        ("http://127.0.0.1/hidden", "a hidden pass phrase that is long enough", "needs a secret"),
        ("127.0.0.1/hidden", SECRET, "should look like"),
        ("http://127.0.0.1:hidden/", SECRET, "should look like"),
    ],
)
def test_it_will_not_start_unsigned_or_with_a_bad_url(url, secret, reason):
    with pytest.raises(InputError, match=reason) as refusal:
        Receiver(Settings(webhook_url=url, webhook_secret=secret), connections=1)
    assert "hidden" not in str(refusal.value)
