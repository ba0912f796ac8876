import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from models.folders.folder import ModelFolder
from models.rach.data.traces import TRUTH, CellSettings, Trace
from models.rach.evaluation.simulated import save_npz, traces_of
from models.rach.evaluation.truth import Truth
from models.rach.simulation.contention import Cell
from models.rach.simulation.runs import run
from models.rach.simulation.traffic import Group
from models.rach.training import fine_tuning
from slotcast.main import main


@pytest.fixture(scope="module")
def meters():
    """8,000 meters that report within 2 s, every 17 s: too briefly to count as congestion."""
    group = Group(8000, math.inf, 1 / 15, (2, 2), regular=True)
    return run([Cell((group, Group(3000, period_s=60)), 64, 10)] * 2, 13000, seed=0)


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(fine_tuning, "_SIMULATED_CELLS", 8)
    monkeypatch.setattr(fine_tuning, "_SIMULATED_STEPS", 110)


def test_it_trains_only_on_what_precedes_its_scores():
    long = [Trace.unbroken("a", CellSettings(54), np.zeros(100_000, np.uint8))]
    [training] = fine_tuning._period(long, 0, 0.7)
    assert training.start_slots.max() + 100 == 70_000
    [held_out] = fine_tuning._period(long, 0.85, 1)
    assert held_out.start_slots[Truth([held_out]).scored].min() + 100 == 85_000


def test_it_learns_short_bursts_and_still_flags_them(meters, tmp_path, capsys):
    save_npz(meters, tmp_path / "cells.npz")
    files = ["--from", str(tmp_path / "cells.npz"), "--out", str(tmp_path)]
    assert main(["rach", "train", *files, "--steps", "100"]) == 0
    assert "the MSE fell" in capsys.readouterr().out
    card = ModelFolder.find("rach", tmp_path).card
    before, after, *_ = card.scores["warning"]
    assert after["drops_flagged"] >= before["drops_flagged"] - 0.03 > 0.6
    assert str(tmp_path) not in card.command


def test_weights_that_silence_the_flag_are_not_kept(meters, monkeypatch):
    real_fit = fine_tuning.fit

    def silencing(network, batches, steps, rate, stop):
        real_fit(network, batches, steps, rate)
        with torch.no_grad():
            network.head.output.bias[34:51] = -30  # the hazards
        stop(steps)

    monkeypatch.setattr(fine_tuning, "fit", silencing)
    counts_alone = [replace(trace, **dict.fromkeys(TRUTH)) for trace in traces_of(meters)]
    tuned = fine_tuning.fine_tune(ModelFolder.find("rach"), counts_alone, 60, 0)
    assert "NO BETTER" in tuned.tables[0].title
    before, after, *_ = tuned.tables[1].rows
    assert after["overloads_flagged"] == before["overloads_flagged"] > 0.6


def test_no_model_is_written_that_warns_worse_on_the_last_part(
    meters, tmp_path, monkeypatch, capsys
):
    worse = fine_tuning.Tuned(ModelFolder.find("rach"), [], "drops flagged went from 90% to 0%")
    monkeypatch.setattr(fine_tuning, "fine_tune", lambda *_: worse)
    save_npz(meters, tmp_path / "cells.npz")
    assert (
        main(["rach", "train", "--from", str(tmp_path / "cells.npz"), "--out", str(tmp_path)]) == 2
    )
    assert "90% to 0%" in capsys.readouterr().err
    assert not (tmp_path / "rach").exists()
