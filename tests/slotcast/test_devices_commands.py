import json
import secrets
import time
from datetime import datetime

import numpy as np
import pytest

from loadgen.client import Target
from loadgen.devices import bodies
from loadgen.devices.workload import DeviceLoad, Pace
from loadgen.run import run as run_load
from models.devices.data.files import read_log
from models.devices.history import History, Uplink
from models.devices.predictor import Predictor
from models.devices.simulation.fleets import LEARNERS
from models.devices.simulation.simulator import simulate
from models.devices.training.clustering import Clusters
from models.folders.folder import ModelFolder
from slotcast.main import main


def run(capsys, *arguments):
    status = main([str(argument) for argument in arguments])
    output = capsys.readouterr()
    assert status == 0, output
    return output.out


@pytest.fixture(scope="module")
def meters(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "meters.csv.gz"
    options = ["--fleet", "water-meters", "--devices", "30", "--frames", "60"]
    assert main(["devices", "simulate", *options, "--out", str(path)]) == 0
    return path


def test_a_log_reads_back_as_it_was_simulated(meters):
    read = read_log(meters).devices
    for name, uplinks in simulate("water-meters", 30, 60, 0).devices.items():
        np.testing.assert_allclose(read[name].tolist(), uplinks.tolist(), rtol=0, atol=1e-3)


def test_a_users_log_with_its_own_headers_and_flaws(tmp_path, capsys):
    path = tmp_path / "log.csv"
    path.write_text(
        "DevEUI;Heard;FCnt;Spreading Factor;SNR\n"
        "AB00000000000001;2024-03-15 10:10:00;8;0;-3,5\n"
        "ab00000000000001;2024-03-15 10:00:00;7;9;\n"
    )
    [(name, uplinks)] = read_log(path, mapping={"time": "Heard"}).devices.items()
    assert name == "ab00000000000001"
    np.testing.assert_equal(
        uplinks[["fcnt", "sf", "snr_db"]].tolist(), [(7, 9, np.nan), (8, np.nan, -3.5)]
    )
    assert main(["devices", "backtest", str(path), "--column", "time=Heard"]) == 2
    said = capsys.readouterr().err
    assert "Took 1 sf as unknown" in said
    assert "too few uplinks" in said


def test_clusters_find_the_kinds_of_device_and_name_them():
    kinds = np.array(
        [[7, 9, -70, 10, 0.01, 600], [7, 9, -70, 50, 0.01, 43200], [12, -15, -120, 10, 0.4, 600]]
    )
    traits = kinds.repeat([12, 8, 4], axis=0) * np.random.default_rng(0).normal(1, 0.002, (24, 6))
    clusters = Clusters.fit(traits, seed=0)
    assert clusters.labels.tolist() == [0] * 12 + [1] * 8 + [2] * 4
    assert clusters.high_error.tolist() == [False, False, True]
    assert clusters.tables()[1].rows[2]["description"] == (
        "weak signal (-120 dBm), SNR -15 dB, SF 12, 10 bytes, every 10 min, loses 40% of frames"
    )
    traits[:, :5] = np.nan  # a log of times alone
    assert Clusters.fit(traits, seed=0).tables()[1].rows[1]["description"] == "every 12 h"


def test_training_on_a_log_keeps_the_best_and_it_can_be_served(meters, tmp_path, capsys):
    run(
        capsys,
        "devices",
        "train",
        "--from",
        meters,
        "--steps",
        3,
        "--devices",
        20,
        "--out",
        tmp_path,
    )
    folder = ModelFolder.find("devices", tmp_path)
    losses = {row["method"]: row["quantile_loss"] for row in folder.card.scores["timing"]}
    assert set(LEARNERS) < set(losses)
    [kept] = folder.card.scores["kept"]
    assert losses[kept["method"]] == min(losses.values()) <= losses["shipped"]
    assert folder.card.scores["high_error"][0]["within_3.5%"] > 0.5
    assert (tmp_path / "devices-profiles.png").stat().st_size
    [uplinks, *_] = read_log(meters).devices.values()
    [outlook] = Predictor(folder).outlooks([History(uplinks[:40].tobytes())])
    assert 0 <= outlook["profile"] < len(folder.card.scores["profiles"])


def test_backtests_score_every_method_and_drift(meters, tmp_path, capsys):
    tables = json.loads(run(capsys, "devices", "backtest", meters, "--json", "--plots", tmp_path))
    ours, *baselines = tables["activity"]
    assert [row["method"] for row in baselines] == ["last gap", "recent median", "arima"]
    assert ours["roc_auc"] > max(row["roc_auc"] for row in baselines)
    assert tables["alarms"][0]["false_alarms"] <= tables["alarms"][1]["false_alarms"]
    assert (tmp_path / "devices-roc.png").stat().st_size
    rows = json.loads(run(capsys, "devices", "backtest", meters, "--json", "--study", "drift"))[
        "drift"
    ]
    shares = {row["drift"]: row["within_3.5%"] for row in rows if row["method"] == ours["method"]}
    assert shares[0] > shares[0.3] > 0.5


@pytest.mark.parametrize("route", ["chirpstack", "tts", "uplinks"])
def test_load_replays_a_log_and_deletes_its_devices(service, meters, capsys, route):
    options = f"--devices 5 --seconds 1 --uplinks-per-s 20 --route {route} --url {service.url}"
    command = f"load --subject devices --json {options}".split()
    tables = json.loads(run(capsys, *command, "--replay", meters))
    assert tables["rate"][0]["answered"] > 0
    assert tables["accuracy"][0]["scored"] > 0
    listed = service.get("/devices?limit=1000").json()["devices"]
    assert not [device for device in listed if device["device_id"].startswith("02")]


def test_the_fleet_of_a_load_lives_on_the_real_clock(service):
    class Watched(DeviceLoad):
        async def clean_up(self, client):
            self.ended_at = self._started_at + self.seconds
            query = {"q": self._ids[0][:10], "time": self.ended_at}
            self.seen = service.get("/devices", params=query).json()["devices"]
            await super().clean_up(client)

    logs = list(simulate("mixed", 30, 130, 0).devices.values())
    began_at = time.time()
    run_load(Target(service.url), load := Watched(logs, 30, Pace(1, 30, "uplinks")))
    assert began_at < load.ended_at < time.time() + 1
    assert sum(device["status"] == "active" for device in load.seen) >= 25
    last_at = max(datetime.fromisoformat(d["last_uplink_at"]).timestamp() for d in load.seen)
    assert began_at < last_at <= time.time()


def test_import_gives_what_the_webhook_does_and_can_be_repeated(service, tmp_path, capsys):
    imported, posted, joiner = (f"ac{secrets.token_hex(7)}" for _ in range(3))
    start = time.time() - 4.5 * 86400
    times = [start + 86400 * day + 10 * n for day in range(4) for n in range(600)]
    uplinks = [Uplink(at, n, 8, -90, 3, 12) for n, at in enumerate(times)]
    lines = [json.dumps(bodies.tts(imported, uplink)) for uplink in uplinks]
    join = {"deviceInfo": {"devEui": joiner, "deviceName": "new"}, "devAddr": "01", "time": start}
    (tmp_path / "late.ndjson").write_text("\n".join(lines[900:]))
    (tmp_path / "old.json").write_text(f"[{','.join([*lines[:900], json.dumps(join)])}]")
    for day in range(4):
        service.post("/lorawan/tts", json=bodies.tts(posted, uplinks[600 * day]))
        rest = [bodies.plain(posted, u) for u in uplinks[600 * day : 600 * (day + 1)]]
        service.post("/devices/uplinks", json={"uplinks": rest}).raise_for_status()
    expected = service.get(f"/devices/{posted}").json()
    expected |= {"device_id": imported, "name": f"eui-{imported}"}
    # Three nights have taught it to wait a day.
    assert datetime.fromisoformat(expected["overdue_at"]).timestamp() > times[-1] + 80_000
    for _ in range(2):
        said = run(capsys, "devices", "import", tmp_path, "--url", service.url)
        assert said == "Imported 2,400 uplinks of 2 devices.\n"
        assert service.get(f"/devices/{imported}").json() == expected
    assert "2,397 gaps of 1 devices" in run(capsys, "devices", "backtest", tmp_path)
    assert service.get(f"/devices/{joiner}").json()["status"] == "joining"
