import json

import numpy as np
import pytest

from harness.cells import post, update
from harness.processes import Service
from slotcast.main import main


def run(capsys, *arguments):
    status = main(["rach", *map(str, arguments)])
    return status, *capsys.readouterr()


def test_a_simulated_file_scores_as_the_same_simulation_does(capsys, tmp_path):
    size = ["--scenario", "random", "--cells", 4, "--slots", 6800, "--seed", 2]
    assert run(capsys, "simulate", *size, "--out", tmp_path / "cells.npz")[0] == 0
    from_file = json.loads(run(capsys, "backtest", tmp_path / "cells.npz", "--json")[1])
    direct = json.loads(run(capsys, "backtest", *size, "--json", "--plots", tmp_path)[1])
    assert from_file["filtered"] == direct["filtered"]
    assert [row["method"] for row in direct["raw"]][:3] == ["flsp", "persistence", "rolling 0"]
    assert (tmp_path / "rach-raw.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("study", "slots", "plot"),
    [
        ("counters", 6400, "counters"),
        ("uncertainty", 6400, "reliability"),
        ("control", 200, "sweep"),
    ],
)
def test_each_study_prints_its_table_and_draws_its_plot(capsys, tmp_path, study, slots, plot):
    options = ["--study", study, "--cells", 1, "--slots", slots, "--plots", tmp_path, "--json"]
    assert json.loads(run(capsys, "backtest", *options)[1])[plot]
    assert (tmp_path / f"rach-{plot}.png").exists()


def test_a_trained_folder_serves(capsys, start, tmp_path, monkeypatch):
    monkeypatch.setattr("models.rach.training.fitting.MIX", [("quiet", False, 0.1)])
    assert (
        run(capsys, "train", "--cells", 20, "--steps", 2, "--width", 4, "--out", tmp_path)[0] == 0
    )
    card = json.loads((tmp_path / "rach/card.json").read_text())
    assert card["scores"]["simulated_reference"][0]["mse_100"] > 0
    service = start(Service(model_dir=tmp_path))
    assert post(service, "a", update(0, 100))["model"] == card["fingerprint"]
    assert service.get("/models").json()["models"]["rach"] == card


ONES = np.ones((1, 7000))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"succeeded": ONES}, "both succeeded and collided"),
        ({"succeeded": ONES, "collided": ONES * 0.5}, "whole numbers"),
        ({"succeeded": ONES * np.nan, "collided": ONES}, "whole numbers"),
        ({"succeeded": ONES * 60, "collided": ONES}, "--preambles"),
        ({"succeeded": ONES, "collided": ONES[:, 1:]}, "share a shape"),
        ({"succeeded": ONES[:, :999], "collided": ONES[:, :999]}, "needs 6,000 slots"),
        ({"succeeded": np.array([{}]), "collided": ONES}, "not an npz file of numbers"),
    ],
)
def test_a_bad_file_is_explained(capsys, tmp_path, arrays, message):
    np.savez(tmp_path / "bad.npz", **arrays)
    status, _, error = run(capsys, "backtest", tmp_path / "bad.npz")
    assert (status, message in error) == (2, True), error
