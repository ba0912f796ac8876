import json
import signal
from threading import Timer

import numpy as np
import pytest

from harness.processes import SLOTCAST, Process, Service, slotcast, wait_until
from loadgen.client import Target
from loadgen.rach.sources import Replay, closed_loop
from loadgen.rach.workload import CellLoad, Pace
from loadgen.run import run
from models.rach.data.traces import CellSettings, Trace
from models.rach.evaluation.simulated import traces_of
from models.rach.simulation.closed_loop import ControlledCells, Station
from models.rach.simulation.runs import simulate
from models.rach.simulation.scenarios import draw_cells


def load(service, *options, status=0, **env):
    result = slotcast("load", "--url", service.url, "--json", *options, env=env)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def run_to_the_end(service, source, pace):
    """The report's tables by name, however long a busy machine takes."""
    workload = CellLoad(source, [f"load-{n}" for n in range(len(source.settings))], pace)
    workload.seconds = 600
    tables, _ = run(Target(service.url), workload)
    return {table.name: table.rows for table in tables}


def test_runs_on_every_route_agree_and_leave_nothing_behind(service):
    traces = traces_of(simulate("reference", 5, 4000, seed=3))
    paces = [Pace(0.1, 100, *route) for route in ((), (2,), (9, "msgpack"), (3, "columns"))]
    reports = [run_to_the_end(service, Replay(traces, 5), pace) for pace in paces]
    for report in reports:
        [rate], (ours, persistence) = report["rate"], report["accuracy"]
        assert (rate["answered"], rate["errors"]) == (100, 0)
        assert ours["mse_200"] < persistence["mse_200"]
        assert ours["mse_100"] == pytest.approx(reports[0]["accuracy"][0]["mse_100"], rel=1e-3)
    assert service.get("/cells?q=load-").json()["cells"] == []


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
    options = "--cells", 3, "--seconds", 0.5, "--columns", "--control", "forecast"
    service = start(Service(max_streams=2, api_key="key"))
    report = load(service, *options, status=1, SLOTCAST_API_KEY="key")
    assert report["errors"] == [{"error": "too_many_streams", "count": 1}]


def test_sigterm_deletes_the_runs_cells(start):
    service = start(Service())
    running = start(
        Process([*SLOTCAST, "load", "--url", service.url, "--cells", 3, "--seconds", 30])
    )
    wait_until(lambda: service.metric("slotcast_rach_updates_total", result="applied") > 3 * 21)
    assert running.stop(signal.SIGTERM) == 130
    assert service.get("/cells").json()["cells"] == []


@pytest.mark.parametrize("form", ["json", "columns"])
def test_advice_over_http_drops_fewer_devices_than_no_control(service, form):
    station = Station(max_backoff_ms=960)
    advised = closed_loop("forecast", "storm", 2, 0, station)
    [outcome] = run_to_the_end(service, advised, Pace(0.3, 100, 2, form))["control"]
    left_alone = ControlledCells(draw_cells("storm", 2, 0), 0, station)
    for _ in range(80):
        left_alone.step()
    assert outcome["dropped_percent"] < 0.7 * left_alone.outcome()["dropped_percent"]


def test_a_replay_sends_cells_of_different_time_scales_and_keeps_their_gaps():
    fast = Trace("a", CellSettings(54, 5, 50), np.array([0, 100]), np.array([1, 2, 3, 4.5]))
    slow = Trace(
        "b", CellSettings(54, 10, 50), np.array([0, 50, 100, 900, 950, 1000]), np.arange(6)
    )
    replay = Replay([fast, slow], 2)
    ticks = [replay.next_tick() for _ in range(3)]
    assert [tick.start_slots.tolist() for tick in ticks] == [[0, 0], [100, 950], [200, 1050]]
    assert ticks[1].counts.tolist() == [[[3, 4.5]], [[4, 5]]]
