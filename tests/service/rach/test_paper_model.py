import numpy as np
import pytest

from harness.cells import post, storm_counts, update
from harness.processes import Service
from models.errors import InputError
from models.folders.folder import ModelFolder
from models.rach.barring import FACTORS

BARRING = {"pass_probability": 1, "time_s": 4, "delay_s": 0.64}


def test_it_takes_over_stored_cells_and_serves_every_output(start, tmp_path):
    with Service(state_dir=tmp_path) as default:
        assert post(default, "kept", update(0, 3000))["status"] == "ready"
    paper = start(Service(state_dir=tmp_path, rach_model="paper"))
    answer = post(paper, "kept", update(3000, 3100))
    assert answer["status"] == "warming"
    assert answer["model"] == ModelFolder.find("rach", shipped="paper").card.fingerprint

    storm = post(paper, "storm", update(0, 6600, horizon_slots=200, coverage=0.9, barring=BARRING))
    assert storm["congestion"]["probability"] > 0.5
    assert storm["advice"]["pass_probability"] in FACTORS[1:-1]
    lower, upper = (np.array(storm["forecast"][f"collided_{end}"]) for end in ("lower", "upper"))
    happened = storm_counts()[0, 1, 6600:6800]
    assert np.mean((lower <= happened) & (happened <= upper)) > 0.7
    assert np.mean(upper - lower) < 27

    for field, value in (("grants", 4), ("detectable", 14), ("slot_ms", 160)):
        refused = paper.post("/cells/storm/slots", json=update(6600, 6700) | {field: value})
        assert refused.status_code == 422
        assert refused.json()["error"]["message"].startswith(f"{field}: ")

    idle = {"start_slot": 0, "preambles": 54, "occupied": [0] * 3000, "barring": BARRING}
    answer = post(paper, "idle", idle)
    assert answer["congestion"]["probability"] < 0.01
    assert answer["advice"]["pass_probability"] == 1


def test_naming_two_models_is_refused(tmp_path):
    ModelFolder.find("rach").save(tmp_path)
    with pytest.raises(InputError, match="leave one out"):
        ModelFolder.find("rach", tmp_path, "paper")
