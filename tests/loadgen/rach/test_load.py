import json
import signal
from threading import Timer

import pytest

from harness.processes import SLOTCAST, Process, Service, slotcast, wait_until
from models.rach.simulation import closed_loop
from models.rach.simulation.scenarios import draw_cells


def load(service, *options, status=0, **env):
    result = slotcast("load", "--url", service.url, "--json", *options, env=env)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def test_single_bulk_and_packed_runs_agree_and_leave_nothing_behind(start):
    service = start(Service(api_key="key"))
    size = ["--cells", 5, "--seconds", 2, "--speed", 5, "--seed", 3]
    reports = [
        load(service, *size, *mode, SLOTCAST_API_KEY="key")
        for mode in ([], ["--bulk", 2], ["--msgpack"])
    ]
    for report in reports:
        [rate], (ours, persistence) = report["rate"], report["accuracy"]
        assert (rate["offered_per_s"], rate["answered"], rate["errors"]) == (50, 100, 0)
        assert ours["mse_200"] < persistence["mse_200"]
        assert ours["mse_100"] == pytest.approx(reports[0]["accuracy"][0]["mse_100"], rel=1e-3)
    assert service.get("/cells").json()["cells"] == []


def test_a_stalled_service_shows_as_missed_deadlines(start):
    service = start(Service())

    def stall_once_it_is_under_way():
        wait_until(lambda: service.metric("slotcast_rach_updates_total", result="applied") > 4 * 21)
        service.send(signal.SIGSTOP)
        Timer(1.5, service.send, [signal.SIGCONT]).start()

    Timer(0, stall_once_it_is_under_way).start()
    report = load(service, "--cells", 4, "--seconds", 3)
    # Updates that could not even be sent during the stall count too.
    assert report["rate"][0]["missed_deadlines"] >= 6
    assert report["latency"][0]["max_ms"] > 1000


def test_failed_updates_give_a_non_zero_exit(start):
    report = load(start(Service(max_streams=2)), "--cells", 3, "--seconds", 0.5, "--bulk", status=1)
    assert report["errors"] == [{"error": "too_many_streams", "count": 1}]


def test_sigterm_deletes_the_runs_cells(start):
    service = start(Service())
    running = start(
        Process([*SLOTCAST, "load", "--url", service.url, "--cells", 3, "--seconds", 30])
    )
    wait_until(lambda: service.metric("slotcast_rach_updates_total", result="applied") > 3 * 21)
    assert running.stop(signal.SIGTERM) == 130
    assert service.get("/cells").json()["cells"] == []


def test_advice_over_http_drops_fewer_devices_than_no_control(service):
    options = ["--scenario", "storm", "--cells", 2, "--seconds", 5, "--speed", 8, "--bulk"]
    [advised] = load(service, *options, "--control", "forecast")["control"]
    cells = closed_loop.run(
        closed_loop.ControlledCells(draw_cells("storm", 2, 0), 0, 1.5),
        closed_loop.no_control,
        10000,
    )
    assert advised["dropped_percent"] < 0.7 * closed_loop.outcome_columns(cells)["dropped_percent"]
