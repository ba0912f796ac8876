"""Simulated cells that obey a real service."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from loadgen.rach.remote import AdvisedOverHttp
from models.folders.folder import ModelFolder
from models.rach.predictor import Predictor
from models.rach.simulation import clocked
from models.rach.simulation.closed_loop import Advised, ControlledCells, Station, run
from models.rach.simulation.simulator import Cell

EXAMPLE = Path(__file__).parents[3] / "examples/controller.py"


def test_the_service_advises_and_announces_as_the_studies_do(service, new_id):
    plain = Cell((), slot_ms=40, backoff_ms=120, grants_per_slot=12)
    turns = [clocked.burst(plain, 1.5, 6, start_s) for start_s in range(12, 160, 25)]
    cell = replace(plain, groups=(clocked.steady(plain, 0.2), *turns))
    local = Advised(Predictor(ModelFolder.find("rach")), 1)
    remote = AdvisedOverHttp(service.http, [new_id()])

    def both(cells):
        decision = remote(cells)
        np.testing.assert_array_equal(decision, local(cells))
        assert remote.recurring.tolist() == local.recurring.tolist()
        return decision

    cells = run(ControlledCells([cell], 0, Station(5, 960, bin_slots=25)), both, 155)
    assert remote.recurring["seen"] == 6
    assert cells.outcome()["changes_per_minute"] > 0


def test_the_example_controller_bars_ahead_of_a_burst_and_saves_its_devices(service):
    output = subprocess.run(
        [sys.executable, EXAMPLE, service.url], capture_output=True, text=True, check=True
    ).stdout
    assert re.search(r"pass +\d\d%.*burst in [3-9]\.\d s", output)
    first, *_, sixth = map(float, re.findall(r"([\d.]+)% of devices", output))
    assert sixth < 0.1 * first
