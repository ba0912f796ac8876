import json
from pathlib import Path

import pytest

from models.folders.folder import ModelFolder
from models.timing_advance.predictor import SUBJECT
from models.timing_advance.simulation import mobility, pathloss, simulator
from slotcast import ta
from slotcast.main import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        assert main(command.split()) == status
        return capsys.readouterr()

    return run


def test_the_options_offer_what_the_simulator_has():
    known = tuple(pathloss.ENVIRONMENTS), simulator.MOVEMENTS, tuple(mobility.SPEEDS_KMH)
    assert known == (ta.ENVIRONMENTS, ta.MOVEMENTS, ta.SPEEDS)


def test_simulated_files_are_scored_by_every_method_with_plots(run):
    for name in ("a.npz", "b.csv"):
        run(f"ta simulate --ues 40 --movement trajectories --out {name}")
    printed = run("ta backtest a.npz b.csv --json --plots plots")
    tables = json.loads(printed.out)
    asked = {(row["set"], row["method"]): row["asked"] for rows in tables.values() for row in rows}
    assert len(asked) == 2 * 11
    assert (asked["a", "auto"], asked["b", "auto"], asked["b", "lstm"]) == (40, 360, 40)
    assert "Kept 400 of 400 rows" in printed.err
    assert [path.read_bytes()[1:4] for path in Path("plots").iterdir()] == [b"PNG"] * 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("ta backtest bad.npz", "not an npz"),
        ("ta backtest short.csv --column rsrp=level", "no column for rsrp"),
        ("ta backtest short.csv --environment umi", "--environment describes a simulation"),
        ("ta backtest modem.csv", "--ta-unit ts"),
        ("ta train --from short.csv", "needs at least 200"),
        ("ta simulate --out a.npz --scs-khz 120 --radius-m 50000", "past the largest TA"),
    ],
)
def test_bad_input_ends_in_one_message(run, command, message):
    Path("bad.npz").write_text("no")
    Path("short.csv").write_text("ta,rsrp\n1,-90\n2,-91\n")
    Path("modem.csv").write_text("ta,rsrp\n32,-90\n48,-91\n")
    assert message in run(command, status=2).err


def test_a_trained_model_opens_and_can_be_scored_on_another_environment(run):
    run("ta train --steps 3 --width 4 --samples 200 --out own")
    card = ModelFolder.find(SUBJECT, Path("own")).card
    assert card.command.startswith("slotcast ta train --steps 3 --width 4")
    assert card.scores["predictors"]
    scored = "ta backtest --model-dir own --environment rma --ues 200 --json"
    assert run(scored).out != run(f"{scored} --trained-on umi --samples 200").out


def test_fine_tuning_scores_later_rows_and_says_when_it_is_no_better(run):
    run("ta simulate --ues 20 --steps 21 --movement trajectories --out log.csv")
    assert "NO BETTER" in run("ta train --from log.csv --steps 1 --out own").out
    card = ModelFolder.find(SUBJECT, Path("own")).card
    assert "log.csv" not in card.model_dump_json()
    rows = card.scores["held_out"]
    assert [(row["model"], row["asked"]) for row in rows[1:]] == [("before", 100), ("after", 100)]


def test_a_score_that_rests_on_nothing_says_so_in_the_result(run):
    Path("stuck.csv").write_text("0,-70\n0,-90\n0,-120\n")
    tables = json.loads(run("ta backtest stuck.csv --column ta=1 --column rsrp=2 --json").out)
    assert "reports no TA" in tables["caveats"][0]["caveat"]
