import json

import pytest

from harness.processes import Service, wait_until
from slotcast.main import main


def test_bulk_and_single_runs_agree_and_leave_nothing_behind(start, capsys):
    service = start(Service())
    fallbacks = []
    for bulk in ("", "--bulk 1"):
        size = f"--cells 2 --ues 40 --seconds 2 {bulk}"
        assert main(f"load --subject ta --url {service.url} {size} --json".split()) == 0
        tables = json.loads(capsys.readouterr().out)
        kept, auto = (row["fallback_percent"] for row in tables["predictors"])
        assert auto < 0.7 * kept
        fallbacks.append(auto)
    assert fallbacks[0] == pytest.approx(fallbacks[1], abs=15)
    assert service.metric("slotcast_ta_checked_predictions_total", result="right") > 40

    def stored():
        return sum(service.metric("slotcast_stored_streams", kind=k) for k in ("ta_ue", "ta_cell"))

    # The gauge lags, so first see it count something else.
    body = {"cell_id": "a", "ue_id": "u", "ta_index": 1, "rsrp_dbm": -90}
    service.post("/ta/observe", json=body).raise_for_status()
    wait_until(lambda: stored() == 2, what="only that cell and its UE to be stored")
