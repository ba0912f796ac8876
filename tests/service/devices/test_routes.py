import math
import secrets
from datetime import datetime
from pathlib import Path

import msgspec
import pytest

from harness.processes import Service, wait_until
from loadgen.devices import bodies
from loadgen.devices.workload import WEBHOOKS
from models.devices.history import Uplink, pack
from models.devices.predictor import Predictor
from models.folders.folder import ModelFolder
from service.devices.record import DeviceKind
from service.devices.schemas import DeviceAnswer, FleetProfiles, Load
from service.settings import Settings

START = 1_700_000_000


def frame(number, sf=9):
    return Uplink(START + 600 * number, number, sf, -100, 0, 10)


def send(service, device_id, uplinks):
    body = {"uplinks": [bodies.plain(device_id, uplink) for uplink in uplinks]}
    return service.post("/devices/uplinks", json=body).raise_for_status().json()


def read(service, device_id, **query):
    return service.get(f"/devices/{device_id}", params=query).raise_for_status().json()


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture
def eui():
    return f"ab{secrets.token_hex(7)}"


@pytest.mark.parametrize("route", WEBHOOKS)
def test_a_webhook_shuffled_and_repeated_gives_what_the_plain_route_does(
    service, eui, new_id, route
):
    path, build = WEBHOOKS[route]
    numbers = [4, 0, 1, 9, 2, 4, 3, 8, 7, 0]
    receipts = [service.post(path, json=build(eui, frame(n))).json() for n in numbers]
    assert [receipt["duplicates"] for receipt in receipts] == [0] * 5 + [1, 0, 0, 0, 1]
    send(service, plain := new_id(), map(frame, sorted(set(numbers))))
    answer = read(service, eui.upper(), time=START + 5500, within_s=600)
    own = {name: answer[name] for name in ("name", "application")} | {"device_id": eui}
    assert answer == read(service, plain, time=START + 5500, within_s=600) | own
    assert set(answer) == set(DeviceAnswer.model_fields)
    assert seconds(answer["next_uplink"]["time"]) == pytest.approx(START + 6000, abs=1)
    assert answer["loss_rate"] == pytest.approx(2 / 9, abs=1e-4)
    assert (answer["airtime_s"], answer["snr_db"], answer["overdue"]) == (0.205824, 0, False)
    assert answer["send_probability"] > 0.9


def test_numbers_as_strings_nanoseconds_and_the_best_gateway(service, eui):
    message = {
        "received_at": "2024-03-15T10:00:00.123456789Z",
        "f_cnt": "7",
        "rx_metadata": [{"rssi": -110, "snr": -3}, {"channel_rssi": "-80", "snr": "7.5"}, {}],
        "settings": {
            "data_rate": {"lora": {"bandwidth": "250000", "spreading_factor": "7"}},
            "coding_rate": "4/8",
        },
    }
    ids = {"device_id": eui, "application_ids": {"application_id": "app"}}
    service.post("/lorawan/tts", json={"end_device_ids": ids, "uplink_message": message})
    answer = read(service, f"{eui}@app")
    assert answer["last_uplink_at"] == "2024-03-15T10:00:00.123456+00:00"
    assert (answer["rssi_dbm"], answer["snr_db"], answer["airtime_s"]) == (-80, 7.5, 0.030848)
    assert answer["next_uplink"] is answer["profile"] is None


@pytest.mark.parametrize("path", ["", "/", "/up", "/app/uplink?token=1"])
def test_the_things_stack_may_append_a_path(service, eui, path):
    assert (
        service.post(f"/lorawan/tts{path}", json=bodies.tts(eui, frame(1))).json()["accepted"] == 1
    )


def test_an_uplink_may_give_its_bandwidth_or_airtime(service, new_id):
    for given, airtime_s in (({"bandwidth_khz": 250}, 0.102912), ({"airtime_s": 1.5}, 1.5)):
        uplink = bodies.plain(device_id := new_id(), frame(1)) | given
        service.post("/devices/uplinks", json={"uplinks": [uplink]}).raise_for_status()
        assert read(service, device_id)["airtime_s"] == airtime_s


def test_names_are_kept_searched_and_not_undone_by_old_history(service, new_id):
    def post(device_id, number, **names):
        uplink = bodies.plain(device_id, frame(number)) | names
        service.post("/devices/uplinks", json={"uplinks": [uplink]}).raise_for_status()

    def listed(**query):
        return [d["device_id"] for d in service.get("/devices", params=query).json()["devices"]]

    first, second, application = f"{new_id()}-A", new_id(), new_id()
    post(first, 5, name="<Großer> Kessel", application=application)
    post(first, 6)
    post(first, 1, name="old")
    post(second, 1, name="pump", application=application)
    assert read(service, first)["name"] == "<Großer> Kessel"
    assert listed(application=application) == sorted([first, second])
    assert listed(q="GROSSER> k") == listed(q=first[3:].swapcase()) == [first]
    assert listed(q="pump", application=application[:-1]) == []


def test_a_join_loop_is_listed_as_such_until_an_uplink_comes(service, eui):
    for minute in range(6):
        body = {"deviceInfo": {"devEui": eui}, "devAddr": "01020304", "time": START + 60 * minute}
        service.post("/lorawan/chirpstack", json=body).raise_for_status()
    query = {"q": eui, "status": "joining", "overdue": True, "time": START + 400}
    [device] = service.get("/devices", params=query).json()["devices"]
    assert seconds(device["last_join_at"]) == START + 300
    send(service, eui, [frame(1)])
    assert read(service, eui, time=START + 700)["status"] == "warming"


def test_an_uplink_dated_ahead_counts_only_for_a_clock_that_has_reached_it(service, new_id):
    wild = frame(12)._replace(time=5e9)
    send(service, device_id := new_id(), [*map(frame, range(12)), wild])
    answer = read(service, device_id)
    assert (answer["overdue"], seconds(answer["last_uplink_at"])) == (True, frame(11).time)
    assert seconds(read(service, device_id, time=5e9)["last_uplink_at"]) == 5e9


@pytest.mark.parametrize("route", WEBHOOKS)
def test_a_join_separates_sessions_and_other_events_are_ignored(service, eui, route):
    def event(name, key):
        if route == "tts":
            body = {"end_device_ids": {"dev_eui": eui}, "received_at": START + 5000, key: {}}
        else:
            body = {"deviceInfo": {"devEui": eui}, "time": START + 5000}
        assert service.post(f"/lorawan/{route}?event={name}", json=body).status_code == 200

    event("status", "downlink_ack")
    assert service.get(f"/devices/{eui}").json()["error"]["code"] == "unknown_device"
    event("join", "join_accept")
    assert read(service, eui)["last_uplink_at"] is None
    send(service, eui, [*map(frame, range(3)), frame(50)._replace(fcnt=5)])
    answer = read(service, eui)
    assert (answer["loss_rate"], answer["mean_gap_s"]) == (0, 600)


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"time": "2024-03-15T10:00:00"}, 422),
        ({"time": 1.7e12}, 422),
        ({"time": 10**400}, 422),
        ({"time": True}, 422),
        ({"fcnt": -1}, 422),
        ({"sf": 13}, 422),
        ({"rssi": -90}, 422),
        ({"fcnt": "1"}, 422),
        ({"bandwidth_khz": 125_000}, 422),
        ({"name": 7}, 422),
        ({"device_id": "x" * 129}, 413),
    ],
)
def test_a_bad_uplink_is_named_and_nothing_is_taken(service, new_id, change, status):
    good = {"device_id": new_id()}
    response = service.post("/devices/uplinks", json={"uplinks": [good, good | change]})
    assert response.status_code == status
    assert response.json()["error"]["message"].startswith(f"uplinks[1].{next(iter(change))}")
    assert service.get(f"/devices/{good['device_id']}").status_code == 404


def test_bad_webhooks_and_queries_are_refused_by_name(service):
    for response, field in (
        (
            service.post("/lorawan/chirpstack?event=up", json={"deviceInfo": {"devEui": "x"}}),
            "deviceInfo.devEui",
        ),
        (service.post("/lorawan/chirpstack?event=up", json=[]), "body"),
        (service.post("/lorawan/chirpstack", json={"devEUI": "AQ=="}), "this is ChirpStack v3"),
        (service.post("/lorawan/tts", json={"end_device_ids": {}}), "end_device_ids"),
        (
            service.post("/devices/uplinks", json={"uplinks": [{"device_id": "a"}] * 2001}),
            "uplinks:",
        ),
        (service.get("/devices?within_s=nan"), "within_s"),
        (service.get("/lorawan/load?time=soon"), "time"),
    ):
        assert response.is_client_error
        assert response.json()["error"]["message"].startswith(field)


def test_a_fleet_is_listed_summed_and_counted_after_a_restart(start, store):
    replica = start(Service(**store, max_streams=1104))
    for at in range(0, 1100, 100):  # more than two pages of a scan
        uplinks = [
            bodies.plain(f"live/{d:04}", frame(n, 7 + 5 * (d % 2)))
            for d in range(at, at + 100)
            for n in range(10, 20)
        ]
        replica.post("/devices/uplinks", json={"uplinks": uplinks}).raise_for_status()
    silent = ["a silent", "live/0600 silent", "z silent"]
    for device_id in silent:
        send(replica, device_id, map(frame, range(10)))
    send(replica, "new", [frame(19)])
    send(replica, "live/0000", [frame(19), frame(20, 7)])
    full = replica.post("/devices/uplinks", json={"uplinks": [{"device_id": "one too many"}]})
    assert full.status_code == 429
    assert replica.metric("slotcast_devices_events_total", result="duplicate") == 1
    replica.stop()
    replica.start()

    now = START + 600 * 19 + 100
    pages, cursor = [], ""
    while cursor is not None:
        page = replica.get(
            "/devices", params={"overdue": True, "time": now, "limit": 2, "cursor": cursor}
        ).json()
        pages.append([device["device_id"] for device in page["devices"]])
        cursor = page["cursor"]
    assert pages == [silent[:2], silent[2:]]
    assert len(replica.get("/devices?limit=1000&within_s=60").json()["devices"]) == 1000

    load = Load.model_validate(replica.get(f"/lorawan/load?hours=3&time={now}").json())
    assert dict(load.devices) == {"active": 1100, "overdue": 3, "warming": 1}
    assert load.uplinks == pytest.approx(1100 * 18, abs=1)
    assert {each.sf: each.airtime_s for each in load.hours[2].by_sf} == pytest.approx(
        {7: 550 * 6 * 0.061696, 12: 550 * 6 * 1.482752}, rel=1e-3
    )
    profiles = FleetProfiles.model_validate(replica.get("/lorawan/profiles").json()).profiles
    assert sum(profile.devices for profile in profiles) == 1103
    assert not replica.get("/devices?profile=999").json()["devices"]
    wait_until(lambda: replica.metric("slotcast_devices_by_status", status="overdue") == 1104)


def test_live_accuracy_counts_only_the_frame_that_was_forecast(service, new_id):
    names = [f"slotcast_devices_{n}_total" for n in ("scored_uplinks", "right_forecasts")]
    send(service, device_id := new_id(), map(frame, range(10)))
    before = [service.metric(name) for name in names]
    for uplink in (frame(10), frame(12), frame(11), frame(13)._replace(time=START + 7500)):
        send(service, device_id, [uplink])
    assert [service.metric(name) - n for name, n in zip(names, before, strict=True)] == [2, 1]


def test_a_record_of_an_earlier_release_opens_whole():
    kind = DeviceKind(Predictor(ModelFolder.find("devices")), Settings())
    stored = Path(__file__).with_name("device-v1.msgpack").read_bytes()
    uplinks, *rest = msgspec.msgpack.decode(stored)
    spoilt = msgspec.msgpack.encode([uplinks + pack(*Uplink(5e9, 6)), *rest])  # by a wild time
    for payload in (stored, spoilt):
        [outlook] = kind.outlooks([kind.decode(payload, 1)], START + 3100)
        assert (outlook["last_at"], outlook["sf"]) == (START + 3000, 9)
        assert outlook["traits"].tolist() == [9, 0, -100, 10, pytest.approx(0.2), 600]
        assert outlook["next_s"] == pytest.approx(600, abs=1)

    # Its alarm is set when it is first woken, unless it has been overdue for days.
    overdue_at = outlook["overdue_at"]
    assert kind.wake([kind.decode(stored, 1)], START + 3100).due_at == [overdue_at]
    assert kind.wake([kind.decode(stored, 1)], overdue_at + 2e5).due_at == [math.inf]
