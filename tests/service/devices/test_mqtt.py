import json
import signal
from datetime import UTC, datetime

import pytest

from harness.mosquitto import Mosquitto
from harness.processes import Service, wait_until
from loadgen.devices import bodies
from models.devices.history import Uplink
from models.errors import InputError
from service.devices.broker import TOPICS, Broker
from service.settings import Settings

CHIRPSTACK, TTS = "00000000000000c1", "00000000000000c2"


@pytest.fixture
def broker(need, start, tmp_path):
    return start(Mosquitto(tmp_path, need("mosquitto")))


def frames(numbers):
    for number in numbers:
        uplink = Uplink(1_700_000_000 + 600 * number, number, 9, -100, 5, 10)
        topic = f"application/1/device/{CHIRPSTACK}/event/up"
        yield topic, json.dumps(bodies.chirpstack(CHIRPSTACK, uplink))
        yield "v3/app@ttn/devices/meter/up", json.dumps(bodies.tts(TTS, uplink))


def wait_for_frames(replica, count):
    def progress():
        found = replica.get("/devices").json().get("devices", [])
        return [(d["last_uplink_at"], d["loss_rate"]) for d in found]

    last_at = datetime.fromtimestamp(1_700_000_000 + 600 * (count - 1), UTC).isoformat()
    wait_until(lambda: progress() == [(last_at, 0)] * 2, 60, f"{count} frames")


def subscribed(replica):
    wait_until(lambda: replica.metric("slotcast_mqtt_connected"), 60, "the subscription")
    return replica


def test_nothing_is_lost_when_a_replica_the_store_or_the_broker_goes(start, broker, redis):
    settings = {"redis_url": redis.url, "log_level": "debug", **broker.settings}
    one, other = (subscribed(start(Service(**settings))) for _ in range(2))
    broker.publish([("v3/app/devices/meter/up", b"\x08\x01"), *frames(range(5))], qos=0)
    wait_for_frames(one, 5)

    def counted(result):
        name = "slotcast_devices_events_total"
        return sum(each.metric(name, source="mqtt", result=result) for each in (one, other))

    wait_until(lambda: counted("duplicate") == 10)
    assert (counted("accepted"), counted("invalid")) == (10, 2)
    other.stop()

    # Taken in, but not stored: the broker must bring them again.
    redis.stop()
    broker.publish(frames(range(5, 9)))
    wait_until(lambda: one.metric("slotcast_unsaved_streams"))
    logs = other.log + one.log
    one.stop()
    broker.publish(frames(range(9, 30)))
    redis.start()
    one.start()
    wait_for_frames(one, 30)

    broker.stop(signal.SIGTERM)
    wait_until(lambda: not one.metric("slotcast_mqtt_connected"))
    broker.start()
    broker.publish(frames(range(30, 40)))
    wait_for_frames(one, 40)
    assert one.stop(signal.SIGTERM) == 0
    assert "s3cret" not in logs + one.log


@pytest.mark.parametrize(
    ("change", "told"),
    [({"mqtt_password": "s3cret"}, "Not authorized"), ({"mqtt_ca": None}, "certificate verify")],
)
def test_a_broker_that_refuses_or_is_not_trusted_is_named_in_the_log(start, broker, change, told):
    replica = start(Service(**broker.settings | change))
    wait_until(lambda: told in replica.log)
    assert replica.metric("slotcast_mqtt_connected") == 0
    assert "s3cret" not in replica.log


def test_a_url_may_name_the_password_the_topics_and_the_client():
    url = "mqtt://me:s3%2Fcret@example.org?topic=$share/a/eu/+/up&topic=us/#&client_id=one"
    broker = Broker.of(Settings(mqtt_url=url))
    assert (broker.port, broker.password, broker.client_id) == (1883, "s3/cret", "one")
    assert broker.topics == ("$share/a/eu/+/up", "us/#")
    assert "cret" not in repr(broker)
    one, other = (Broker.of(Settings(mqtt_url="mqtts://example.org", port=n)) for n in (1, 2))
    assert (one.topics, one.port) == (TOPICS, 8883)
    assert one.client_id != other.client_id


@pytest.mark.parametrize(
    "url",
    [
        "http://me:s3cret@example.org",
        "http://me:s3cret@example.org:80",
        "mqtt://me:s3cret/x@example.org",
        "mqtt://me:12/s3cret@example.org",
        "mqtt://me:12?s3cret@example.org",
        "mqtt://:s3cret@example.org",
        "mqtt://me:s3cret@example.org?topic=a/#/b",
        "s3cret",
    ],
)
def test_a_wrong_url_is_refused_without_being_repeated(url):
    with pytest.raises(InputError, match="mqtt_url") as refusal:
        Broker.of(Settings(mqtt_url=url))
    assert "s3cret" not in str(refusal.value)
