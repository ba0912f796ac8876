import json

import numpy as np
import pytest

from harness.processes import Service
from slotcast.main import main


def run(*arguments):
    return main(["repetition", *map(str, arguments)])


def test_simulate_train_backtest_and_serve(tmp_path, capsys, start):
    channels, model_dir = tmp_path / "channels.npz", tmp_path / "model"
    assert run("simulate", "--out", channels, "--channels", 300) == 0
    assert run("train", "--out", model_dir, "--blocks", 200) == 0
    capsys.readouterr()
    assert run("backtest", channels, "--model-dir", model_dir, "--plots", tmp_path, "--json") == 0
    rows = {row["method"]: row for row in json.loads(capsys.readouterr().out)["methods"]}
    for row in rows.values():
        assert row["success"] > 0.85
        airtime_ms = row["mean_repetitions"] / row["success"]
        assert row["prb_ms_per_block"] == pytest.approx(6 * airtime_ms, rel=1e-4)
        assert row["energy_mj_per_block"] == pytest.approx(0.31 * airtime_ms, rel=1e-4)
    assert (tmp_path / "repetition.png").read_bytes().startswith(b"\x89PNG")

    card = json.loads((model_dir / "repetition" / "card.json").read_text())
    answer = start(Service(model_dir=model_dir)).post("/repetition/select", json={"sinr_db": [0]})
    assert answer.json()["model"] == card["fingerprint"]


def test_the_scenario_study_has_a_row_for_each(capsys):
    assert run("backtest", "--study", "scenarios", "--channels", 50, "--json") == 0
    assert len(json.loads(capsys.readouterr().out)["scenarios"]) == 8


@pytest.mark.parametrize(
    ("reported_db", "message"),
    [
        (None, "no array named reported_db"),
        (np.zeros(12), "shaped [channels, 1 to 288]"),
        (np.zeros((3, 12)), "the same channels"),
        (np.full((2, 12), np.nan), "nan at channel 0, subcarrier 0"),
        (np.full((2, 12), -90), "no channel can meet the target"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, capsys, reported_db, message):
    arrays = {} if reported_db is None else {"reported_db": reported_db}
    np.savez(tmp_path / "bad.npz", sinr_db=np.zeros((2, 12)), **arrays)
    assert run("backtest", tmp_path / "bad.npz") == 2
    assert message in capsys.readouterr().err


def test_a_maximum_of_the_other_mode_is_explained(capsys):
    assert run("backtest", "--ce-mode", "A", "--configured-max-repetitions", 2048) == 2
    assert "should be one of 8, 16, 32" in capsys.readouterr().err
