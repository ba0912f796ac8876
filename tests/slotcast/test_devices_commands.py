import json

import numpy as np
import pytest

from models.devices.data.logs import read_log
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
    [(name, uplinks)] = read_log(path, {"time": "Heard"}).devices.items()
    assert name == "ab00000000000001"
    np.testing.assert_equal(
        uplinks[["fcnt", "sf", "snr_db"]].tolist(), [(7, 9, np.nan), (8, np.nan, -3.5)]
    )
    assert "took 1 sf as unknown" in capsys.readouterr().err
    assert main(["devices", "backtest", str(path), "--column", "time=Heard"]) == 2
    assert "too few uplinks" in capsys.readouterr().err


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
    [outlook] = Predictor(folder).outlooks([uplinks[:40].tobytes()], [0])
    assert 0 <= outlook["profile"] < len(folder.card.scores["profiles"])


def test_backtests_score_every_method_and_drift(meters, tmp_path, capsys):
    tables = json.loads(run(capsys, "devices", "backtest", meters, "--json", "--plots", tmp_path))
    ours, *baselines = tables["activity"]
    assert [row["method"] for row in baselines] == ["last gap", "recent median", "arima"]
    assert ours["roc_auc"] > max(row["roc_auc"] for row in baselines)
    assert (tmp_path / "devices-roc.png").stat().st_size
    rows = json.loads(run(capsys, "devices", "backtest", meters, "--json", "--study", "drift"))[
        "drift"
    ]
    shares = {row["drift"]: row["within_3.5%"] for row in rows if row["method"] == ours["method"]}
    assert shares[0] > shares[0.3] > 0.5


@pytest.mark.parametrize("route", ["chirpstack", "tts", "uplinks"])
def test_load_replays_a_log_and_deletes_its_devices(service, meters, capsys, route):
    before = service.get("/devices?limit=1000").json()["devices"]
    options = ["--replay", meters, "--devices", 5, "--seconds", 0.5, "--uplinks-per-s", 20]
    tables = json.loads(
        run(
            capsys,
            "load",
            "--subject",
            "devices",
            "--url",
            service.url,
            "--route",
            route,
            "--json",
            *options,
        )
    )
    assert tables["rate"][0]["answered"] > 0
    assert tables["accuracy"][0]["within_3.5%"] > 0.5
    assert service.get("/devices?limit=1000").json()["devices"] == before
