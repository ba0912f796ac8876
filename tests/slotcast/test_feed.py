import json
import os

import numpy as np
import pytest

from harness.cells import storm_counts
from harness.logs import BANNER, START_S, TABLE_HEADER, log_text, metrics_text, stamp
from harness.processes import SLOTCAST, Process, Service, free_port, slotcast, wait_until
from loadgen.feed.inputs import FollowedFile
from slotcast.main import main

CELL = ["--preambles", "54", "--slot-ms", "10"]


@pytest.fixture(autouse=True)
def bookmarks(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def feed(service, new_id, tmp_path, capsys):
    """Feeds this text to one cell, and gives the status and what was printed."""

    def run(text, *options, name="enb.log", cell=CELL, url=service.url):
        (tmp_path / name).write_text(text)
        target = ["--url", url, "--cell-id", run.cell_id]
        return main(["feed", str(tmp_path / name), *target, *cell, *options]), *capsys.readouterr()

    run.cell_id = new_id()
    return run


def next_slots(output):
    return [json.loads(line)["next_slot"] for line in output.splitlines()]


def test_a_person_is_told_when_the_flag_rises_and_falls(feed):
    counts = np.r_[storm_counts()[0].sum(axis=0)[5000:7500], np.ones(1500, np.uint8)].tolist()
    text = log_text(counts, ["ocudu-phy"], slot_ms=5)
    status, output, _ = feed(text, cell=["--preambles", "54", "--slot-ms", "5"])
    rose, fell, summary = output.splitlines()
    assert status == 0
    assert rose.startswith("2026-03-15 10:00:0")
    assert "FLAG UP" in rose
    assert "flag down" in fell
    assert "posted 40 updates over 20.0 s. The flag rose 1 time" in summary


def test_the_answers_are_those_of_the_same_counts_posted_by_hand(feed, service, new_id):
    counts = np.random.default_rng(0).poisson(3, 150).tolist()
    answers = [json.loads(line) for line in feed(log_text(counts), "--json")[1].splitlines()]
    body = {"start_slot": 0, "preambles": 54, "slot_ms": 10, "detectable": 14, "occupied": counts}
    by_hand = service.post(f"/cells/{new_id()}/slots", json=body).json()
    assert [answer["next_slot"] for answer in answers] == [50, 100, 150]
    np.testing.assert_allclose(
        answers[-1]["forecast"]["occupied"], by_hand["forecast"]["occupied"], atol=0.005
    )


def test_a_cell_gets_only_what_is_new_to_it(feed):
    assert next_slots(feed(log_text([1] * 70), "--json")[1]) == [50, 70]
    assert next_slots(feed(log_text([1] * 150), "--json")[1]) == [100, 150]
    status, output, remarks = feed(log_text([1] * 150), "--json")
    assert (status, output, "--reset" in remarks) == (0, "", True)
    another = log_text([1] * 100, start_s=START_S + 9000)
    assert next_slots(feed(another, "--json")[1]) == [200, 250]
    assert next_slots(
        feed(another + log_text([1] * 50, first=100, start_s=START_S + 9000), "--json")[1]
    ) == [300]
    assert next_slots(feed(another, "--json", "--reset")[1]) == [50, 100]


@pytest.mark.parametrize(("wrong_ms", "end"), [("5", 199), ("20", 51)])
def test_a_log_is_fed_whole_once_its_slot_ms_is_corrected(feed, wrong_ms, end):
    text, wrong = log_text([1] * 100), ["--preambles", "54", "--slot-ms", wrong_ms]
    assert next_slots(feed(text, "--json", cell=wrong)[1])[-1] == end
    assert next_slots(feed(text, "--json")[1]) == [end + 50, end + 100]
    assert feed(text, "--json")[1] == ""


def test_a_log_is_taken_up_again_in_the_format_that_it_was_begun_in(feed):
    assert next_slots(feed(metrics_text([0] * 3), "--json")[1]) == [100, 200, 300]
    grown = metrics_text([0, 0, 0, 50]) + log_text([1] * 50, ["ocudu-phy"], first=300)
    assert next_slots(feed(grown, "--json")[1]) == [400]


def test_a_clock_that_leaps_costs_the_cell_nothing_that_it_has_learned(feed):
    text = log_text([1] * 1100) + log_text([1] * 100, first=10**9)
    _, output, remarks = feed(text, "--json")
    assert next_slots(output) == list(range(50, 1201, 50))
    assert json.loads(output.splitlines()[-1])["status"] == "ready"
    assert "leaps" in remarks
    assert next_slots(feed(text + log_text([1] * 50, first=10**9 + 100), "--json")[1]) == [1250]


def test_a_log_fed_to_one_service_is_new_to_another_but_not_to_another_name(feed, service, start):
    other, text = start(Service()), log_text([1] * 100)
    body = {"start_slot": 7000, "preambles": 54, "slot_ms": 10, "occupied": [1] * 50}
    other.post(f"/cells/{feed.cell_id}/slots", json=body).raise_for_status()
    assert next_slots(feed(text, "--json")[1]) == [50, 100]
    assert next_slots(feed(text, "--json", url=other.url)[1]) == [7100, 7150]
    alias = service.url.replace("127.0.0.1", "localhost")
    assert next_slots(feed(log_text([1] * 150), "--json", url=alias)[1]) == [150]
    assert next_slots(feed(log_text([1] * 200), "--json")[1]) == [200]


def test_each_pci_is_a_cell(feed, service):
    assert feed(metrics_text([10, 20, 30], cells=(1, 2)))[0] == 0
    for pci in (1, 2):
        assert service.get(f"/cells/{feed.cell_id}-pci{pci}").json()["next_slot"] == 300


def test_a_table_of_counts_is_fed_with_its_gaps(feed):
    rows = "".join(f"{slot},2,1\n" for slot in [*range(100), *range(200, 250)])
    output = feed("slot,succeeded,collided\n" + rows, "--json", name="counts.csv")[1]
    assert next_slots(output) == [50, 100, 250]


def test_a_tables_cells_keep_their_names_and_an_npz_files_are_numbered(feed, tmp_path, service):
    rows = "".join(f"{cell},{slot},2\n" for cell in ("a[1]", "[a]1") for slot in range(50))
    output = feed("cell_id,slot,occupied\n" + rows, "--json", name="counts.csv")[1]
    np.savez(path := tmp_path / "cells.npz", occupied=np.ones((2, 50)))
    assert main(["feed", str(path), "--url", service.url, "--cell-id", feed.cell_id, *CELL]) == 0
    fed = [json.loads(line)["cell_id"] for line in output.splitlines()]
    assert fed == [f"{feed.cell_id}-a[1]", f"{feed.cell_id}-[a]1"]
    assert service.get(f"/cells/{feed.cell_id}-1").json()["next_slot"] == 50


def test_standard_input_may_be_a_table(service, new_id):
    text = TABLE_HEADER + log_text([1] * 100, ["table"])
    done = slotcast(
        "feed", "-", "--url", service.url, "--cell-id", new_id(), *CELL, "--json", input=text
    )
    assert next_slots(done.stdout) == [50, 100], done.stderr


def test_a_model_that_cannot_use_what_a_format_implies_is_fed_without_it(feed, start):
    paper = ["--url", start(Service(rach_model="paper")).url, "--json"]
    status, output, remarks = feed(log_text([1] * 100), *paper)
    assert (status, next_slots(output), remarks.count("without detectable")) == (0, [50, 100], 1)
    status, _, remarks = feed(log_text([1] * 100), *paper, "--reset", "--detectable", "14")
    assert (status, "detectable: the model" in remarks) == (2, True)


def test_what_cannot_be_fed_gets_one_line_and_status_2(feed):
    for text, options, message in [
        (log_text([1]), ["--url", f"http://127.0.0.1:{free_port()}"], "cannot reach"),
        (log_text([1]), ["--cell-id", "x" * 200], "128"),
        (
            "[NR_PHY] [RAPROC] 854.4 Initiating RA procedure with preamble 49\n",
            [],
            "OpenAirInterface",
        ),
    ]:
        status, _, remarks = feed(text, *options)
        assert (status, message in remarks.splitlines()[-1]) == (2, True), remarks


def test_a_followed_file_is_read_once_through_every_kind_of_rotation(tmp_path):
    path = tmp_path / "enb.log"
    (tmp_path / "enb.1.log").write_text("left by an earlier run\n")
    os.utime(tmp_path / "enb.1.log", (0, 0))
    followed, clock = FollowedFile(path), iter(range(1000, 2000))

    def write(name, text, mode="w"):
        with (tmp_path / name).open(mode) as file:
            file.write(text)
        os.utime(tmp_path / name, (next(clock),) * 2)

    def drain():
        text = ""
        while any(piece := followed.read()):
            text += "|" * piece.new_file + piece.block.decode()
        return text

    assert drain() == ""
    write("enb.log", "a")
    assert drain() == "|a"
    path.rename(tmp_path / "enb.log.1")
    write("enb.log", "")
    write("enb.log.1", "b", "a")
    assert drain() == "b"
    write("enb.log.1", "c", "a")
    write("enb.log", "d")
    assert drain() == "c|d"
    write("enb.log", "cut, and longer already")
    assert drain() == "|cut, and longer already"
    write("enb.1.log", "e")
    assert drain() == "|e"
    write("enb.log", "restarted")
    assert drain() == "|restarted"
    followed.close()


def test_following_outlasts_silence_and_restarts_of_everything(start, tmp_path):
    path, service = tmp_path / "enb.log", start(Service(port=free_port(), state_dir=tmp_path))
    path.write_text(log_text([1] * 100))
    command = [*SLOTCAST, "feed", path, "--url", service.url, "--cell-id", "a", *CELL]
    feeder = start(Process([*command, "--follow", "--json"]))

    def answers():
        lines = feeder.log.splitlines(keepends=True)
        return [json.loads(line) for line in lines if line[0] == "{" and line[-1] == "\n"]

    def reach(slot):
        wait_until(lambda: any(a["next_slot"] >= slot for a in answers()), 90, f"slot {slot}")

    reach(150)  # in silence
    service.stop()
    wait_until(lambda: "away" in feeder.log)
    later_s = START_S + 200
    path.write_text(BANNER.format(stamp=stamp(later_s)) + log_text([5] * 100, start_s=later_s))
    service.start()
    reach(20_100)
    before = answers()
    assert [answer["gap_slots"] > 0 for answer in before].count(True) <= 1
    feeder.stop()

    stood_at = service.get("/cells/a").json()["next_slot"]
    feeder.start()
    reach(stood_at + 50)
    first = answers()[0]
    assert stood_at < first["next_slot"] <= stood_at + 50
    assert first["gap_slots"] == 0
    assert "has had this log" in feeder.log
