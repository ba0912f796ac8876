import time

from harness.processes import Service, wait_until
from models.devices.history import Uplink
from models.devices.messages.heard import Heard
from models.devices.predictor import Predictor
from models.folders.folder import ModelFolder
from service.devices.record import DeviceKind, Report
from service.settings import Settings

KIND = DeviceKind(Predictor(ModelFolder.find("devices")), Settings())
NOW = 1_800_000_000


def applied(device, numbers, now, backfill=False):
    """Frame 0 is at NOW, and one follows each minute."""
    report = Report(backfill)
    for number in numbers:
        report.add(Heard("meter", Uplink(NOW + 60 * number, 100 + number), "Boiler"))
    return KIND.apply([device], [report], now)


def told(result):
    return [(event.type, event.data["silent_s"]) for _, event in result.events]


def test_a_silence_is_announced_once_and_so_is_its_end():
    fed = applied(None, range(-9, 1), NOW)
    assert 120 < fed.due_at[0] - NOW < 180
    assert KIND.wake(fed.states, NOW + 120).states[0] is fed.states[0]
    silent = KIND.wake(fed.states, NOW + 180)
    assert (told(silent), silent.marks) == ([("device.overdue", 180)], ["overdue"])
    assert not KIND.wake(silent.states, NOW + 9000).events
    late = applied(silent.states[0], [-20, 1], NOW + 9000)  # old news is no sign of life
    assert not late.events
    assert not KIND.wake(late.states, NOW + 9100).events
    back = applied(silent.states[0], [150], NOW + 9000)
    assert (told(back), back.marks) == ([("device.back", 9000)], [""])


def test_history_raises_no_alarm_that_is_past_but_arms_the_next():
    for now, backfill in ((NOW + 3600, True), (NOW + 3 * 86400, False)):
        old = applied(None, range(-9, 1), now, backfill)
        assert not KIND.wake(old.states, now + 100).events
        live = applied(old.states[0], [(now - NOW) // 60], now)
        assert not live.events
        assert told(KIND.wake(live.states, now + 600)) == [("device.overdue", 600)]


def test_a_backlog_is_given_a_moment_to_catch_up():
    behind = applied(None, range(-9, 1), NOW + 3600)
    assert not KIND.wake(behind.states, NOW + 3601).events
    assert told(KIND.wake(behind.states, NOW + 3610)) == [("device.overdue", 3610)]


def test_uplinks_of_an_outage_are_merged_and_end_the_alarm(start, redis):
    def post(numbers, at, **names):
        uplinks = [{"device_id": "m", "time": at + 60 * n, "fcnt": n} | names for n in numbers]
        return replica.post("/devices/uplinks", json={"uplinks": uplinks}).json()

    def events():
        return [(e["type"], e["data"]["name"]) for e in replica.get("/events").json()["events"]]

    replica = start(Service(redis_url=redis.url))
    first_at = time.time() - 60 * 30
    assert post(range(10), first_at, name="Boiler")["durable"]
    wait_until(events)
    redis.stop()
    replica.stop()
    replica.start()  # with nothing in its memory
    assert not post([29, 30], first_at)["durable"]
    redis.start()
    wait_until(lambda: replica.get("/events").is_success and len(events()) > 1)
    assert events() == [("device.overdue", "Boiler"), ("device.back", "Boiler")]
    device = replica.get("/devices/m").json()
    assert (device["status"], device["name"], device["mean_gap_s"]) == ("active", "Boiler", 60)
    assert post(range(10), first_at)["duplicates"] == 10
