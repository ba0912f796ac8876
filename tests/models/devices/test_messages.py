import gzip
import json
import logging
import math
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from loadgen.devices import bodies
from models.devices.data.files import read_log
from models.devices.history import Uplink
from models.devices.messages import chirpstack, formats
from models.errors import InputError

EUI, AT, NOW = "00000000000000c7", 1_700_000_000, 1_800_000_000
FRAME = Uplink(AT, 5, 9, -100, 4, 10)


def chirp(**changes):
    return bodies.chirpstack(EUI, FRAME) | changes


def tts(**changes):
    body = bodies.tts(EUI, FRAME)
    return body | {"uplink_message": body["uplink_message"] | changes}


def uplink(body):
    [heard] = formats.read(body, NOW)
    return heard.uplink


@pytest.mark.parametrize(
    "gps", ["1980-01-06T00:00:09Z", "2023-11-14T22:43:20Z", "2310-01-01T00:00:00Z"]
)
def test_the_network_servers_time_wins_over_a_gateways(gps):
    assert uplink(chirp(time=gps)).time == AT


def test_without_the_servers_time_a_gateway_with_no_fix_is_not_believed():
    assert (
        uplink(chirp(rxInfo=[{"timeSinceGpsEpoch": "9s"}], time="1980-01-06T00:00:09Z")).time == NOW
    )
    assert uplink(chirp(rxInfo=[], time="1980-01-06T00:00:09Z")).time == 315964809  # simulated
    assert uplink(tts(received_at="0001-01-01T00:00:00Z")).time == AT
    with pytest.raises(ValueError, match="RFC 3339"):
        uplink(chirp(time="yesterday"))


@pytest.mark.parametrize(
    ("fields", "is_join"),
    [
        ({"devAddr": "01020304", "fCnt": 0}, False),
        ({"devAddr": "01020304", "rxInfo": []}, False),
        ({"devAddr": "01020304"}, True),
        ({"margin": 3, "batteryLevel": 50}, None),
        ({"queueItemId": "x", "acknowledged": True, "fCntDown": 2}, None),
        ({"downlinkId": 7, "gatewayId": "aa", "txInfo": {}}, None),
        ({"level": "WARNING", "code": "UPLINK_F_CNT_RETRANSMISSION"}, None),
        ({"location": {"latitude": 1}}, None),
    ],
)
def test_an_events_kind_is_told_by_its_fields(fields, is_join):
    heard = chirpstack.read({"deviceInfo": {"devEui": EUI}} | fields, NOW)
    assert (heard and heard.is_join) == is_join


def test_simulated_messages_are_ignored_and_wrapped_ones_are_read():
    assert formats.read(tts(f_cnt=-1) | {"simulated": True}, NOW) == []
    assert uplink({"result": tts()}) == uplink({"name": "as.up", "data": tts()}) == uplink(tts())


@pytest.mark.parametrize("snr", [None, "NaN", math.nan, 1e9])
def test_an_snr_that_was_not_measured_is_unknown(snr):
    for body in (
        chirp(rxInfo=[{"rssi": -90, "snr": snr}]),
        tts(rx_metadata=[{"rssi": -90, "snr": snr}]),
    ):
        np.testing.assert_equal(uplink(body)[3:5], (-90, math.nan))


def test_a_relayed_frame_has_the_devices_own_signal_and_rate():
    relayed = uplink(chirp(dr=3, relayRxInfo={"dr": 1, "rssi": -131, "snr": -9}))
    assert relayed[2:] == (11, -131, -9, 10, pytest.approx(0.823296))


def lora(sf, bandwidth, code_rate):
    return {"lora": {"spreadingFactor": sf, "bandwidth": bandwidth, "codeRate": code_rate}}


@pytest.mark.parametrize(
    ("modulation", "airtime_s"),
    [
        (lora(8, 500_000, "CR_4_5"), 0.113152 / 4),
        # 12.25 + 8 symbols, and (23 bytes + CRC - 16 bits beside the header) * 8 / 40 more
        (lora(12, 812_000, "CR_LI_4_8"), 57.25 * 4096 / 812_000),
        (lora(7, 812_000, "CR_LI_4_8"), 78.25 * 128 / 812_000),
        ({"fsk": {"datarate": 50_000}}, 0.00544),
        ({"lrFhss": {"codeRate": "CR_2_6"}}, 3 * 0.233472 + 13 * 0.1024),
        ({"lrFhss": {"codeRate": "CR_4_6"}}, 2 * 0.233472 + 7 * 0.1024),
        ({"lrfhss": {"coding_rate": "2/3"}}, 2 * 0.233472 + 7 * 0.1024),
        ({"lrFhss": {}}, math.nan),
    ],
)
def test_airtime_of_each_modulation(modulation, airtime_s):
    read = uplink(chirp(txInfo={"modulation": modulation}))
    assert read.airtime_s == pytest.approx(airtime_s, nan_ok=True)
    assert math.isnan(read.sf) == ("lora" not in modulation)


def test_the_airtime_that_the_things_stack_reports_wins():
    assert uplink(tts(consumed_airtime="0.226304s")).airtime_s == 0.226304


FRAMES = [FRAME._replace(time=AT + 60 * n, fcnt=n) for n in range(5)]
LAYOUTS = {
    "lines": lambda found: "\r\n\r\n".join(map(json.dumps, found)),
    "array": lambda found: json.dumps(found),
    "indented": lambda found: "\ufeff\n" + json.dumps(found, indent=2),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("build", [bodies.chirpstack, bodies.tts, bodies.plain])
def test_a_file_of_messages_is_read_in_any_layout(tmp_path, build, layout):
    path = tmp_path / "export.txt.gz"
    path.write_bytes(gzip.compress(LAYOUTS[layout]([build(EUI, f) for f in FRAMES[::-1]]).encode()))
    assert [u[:6] for u in read_log(path).devices[EUI].tolist()] == [f[:6] for f in FRAMES]


def test_a_folder_is_read_whole_and_what_is_left_out_is_told(tmp_path, caplog):
    (tmp_path / "day").mkdir()
    (tmp_path / "day" / "one").write_text(json.dumps(bodies.tts(EUI, FRAMES[4]), indent=1))
    (tmp_path / "README.txt").write_text("Exported on Monday.")
    (tmp_path / "old.csv").write_text(
        f"device_id,dev_eui,time,datr,size\nboiler,{EUI.upper()},{AT},SF8BW500,10\n"
    )
    lines = [chirp(), {"deviceInfo": {"devEui": EUI}, "margin": 1}, chirp(time=None, rxInfo=[])]
    (tmp_path / "more.jsonl").write_text("\n".join(map(json.dumps, lines)) + '\n{"cut": ')
    with caplog.at_level(logging.INFO, "models"):
        log = read_log(tmp_path)
    assert sorted(log.devices[EUI]["airtime_s"]) == pytest.approx([0.028288, 0.205824, 0.205824])
    assert log.names == {EUI: (f"eui-{EUI}", "slotcast-load")}
    for told in ("Kept 2 of 5 messages", "README.txt", "have no time", "more.jsonl, line 4"):
        assert told in caplog.text


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (json.dumps({"devEUI": "AQIDBAUGBwg=", "fCnt": 1}), "line 1: this is ChirpStack v3"),
        (json.dumps([chirp(fCnt=-1)]), "item 1: fCnt"),
        ('[{"a": 1}, {', "should hold one JSON object"),
        ("[]", "found no uplink"),
        ("# a comment", "line 1: expected value"),
        (" ", "is empty"),
    ],
)
def test_a_file_with_nothing_to_read_says_why(tmp_path, text, told):
    (path := tmp_path / "export.json").write_text(text)
    with pytest.raises(InputError, match=told):
        read_log(path)


def local_table(path, header, row):
    """Every 11 minutes, through the night in which Lisbon's clocks go back."""
    times = [datetime(2025, 10, 25, 22, tzinfo=UTC) + timedelta(minutes=11 * n) for n in range(40)]
    rows = [
        row.format(t=at.astimezone(ZoneInfo("Europe/Lisbon")), n=n, us=7e8 + 6.6e8 * n % 3e9)
        for n, at in enumerate(times)
    ]
    path.write_text("\n".join([header, *rows]))
    return [at.timestamp() for at in times]


@pytest.mark.parametrize(
    ("header", "row", "timezone"),
    [
        ("DevEUI,time,fcnt", "a,{t:%F %T},{n}", "Europe/Lisbon"),
        ("DevEUI,time,fcnt", "a,{t:%F %T %Z},{n}", None),
        ("Date,Time,DevEUI", "{t:%F},{t:%T},a", "Europe/Lisbon"),
    ],
)
def test_local_times_cross_a_clock_change(tmp_path, header, row, timezone):
    times = local_table(path := tmp_path / "log.csv", header, row)
    assert read_log(path, timezone=timezone).devices["a"]["time"].tolist() == times


@pytest.mark.parametrize(
    ("header", "row", "told"),
    [
        ("DevEUI,time,fcnt", "a,{t:%F %T},{n}", "timezone"),
        ("DevEUI,Timestamp,Date Time", "a,{us:.0f},{t:%F %T%z}", "Timestamp.*Date Time"),
    ],
)
def test_times_that_could_be_misread_stop_the_reading(tmp_path, header, row, told):
    local_table(path := tmp_path / "log.csv", header, row)
    with pytest.raises(InputError, match=told):
        read_log(path)
