import gzip
import json

import numpy as np
import pytest

from harness.logs import log_text
from slotcast.main import main


def run(capsys, *arguments):
    status = main(["rach", *map(str, arguments)])
    return status, *capsys.readouterr()


def test_a_simulated_file_scores_as_the_same_simulation_does(capsys, tmp_path):
    size = ["--scenario", "4-grants", "--cells", 3, "--slots", 6800, "--seed", 2]
    assert run(capsys, "simulate", *size, "--out", tmp_path / "cells.npz")[0] == 0
    from_file = json.loads(run(capsys, "backtest", tmp_path / "cells.npz", "--json")[1])
    direct = json.loads(run(capsys, "backtest", *size, "--json", "--plots", tmp_path)[1])
    for table in ("filtered", "flag", "warnings"):
        assert from_file[table] == direct[table]
    assert "recorded attempts" in str(from_file["verdict"])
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


@pytest.fixture
def report(tmp_path, capsys):
    """Of a calm cell with a hostile name and a congestion that only its attempts show, and of one
    whose counts rise with no congestion. Both have one total a second."""
    lines = ["time,cell_id,occupied,attempts,granted"]
    for second in range(120):
        time, busy = f"2026-03-15 10:{second // 60:02}:{second % 60:02}", 80 <= second < 86
        lines.append(f"{time},<script>$x$,200,{9000 if busy else 200},200")
        lines.append(f"{time},loud,{10000 if busy else 200 + second % 3},200,200")
    (tmp_path / "a.csv").write_text("\n".join(lines))
    options = ["--preambles", 54, "--bin-slots", 200, "--timezone", "Asia/Tokyo", "--json"]
    status, output, error = run(
        capsys, "backtest", tmp_path / "a.csv", *options, "--html", tmp_path / "r.html"
    )
    assert status == 0, error
    return json.loads(output), tmp_path / "r.html"


def test_the_report_gives_a_verdict_and_the_files_own_times_and_fits_a_phone(report, browser):
    tables, path = report
    missed, false_alarm = tables["incidents"][:2]
    assert (missed["what"], missed["cell"]) == ("missed", "<script>$x$")
    assert (missed["time"], missed["lasted_s"]) == ("2026-03-15 10:01:20.0", 6)
    assert (false_alarm["what"], false_alarm["cell"]) == ("false alarm", "loud")
    assert false_alarm["time"].startswith("2026-03-15 10:01:2")
    assert {row["cell"] for row in tables["cells"]} == {"<script>$x$", "loud"}
    with browser.new_page(viewport={"width": 360, "height": 700}) as page:
        page.goto(path.as_uri())
        assert page.locator("p").first.inner_text().startswith("The model flagged 0 of 1 episode")
        assert page.locator("script").count() == 0
        assert page.locator("img").count() == 4
        assert "persistence" in page.locator("dt").all_inner_texts()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_log_is_backtested_as_it_is(capsys, tmp_path):
    (tmp_path / "enb.log").write_text(log_text([1, 0, 0, 0, 0, 0, 0] * 600))
    _, output, error = run(capsys, "backtest", tmp_path / "enb.log", "--preambles", 52)
    assert "4,150 slots, 0 gaps; 52 preambles, 10 ms a slot" in error
    assert "estimated from the counts" in output
    assert "goes blind" in output
    paper = ["backtest", tmp_path / "enb.log", "--preambles", 52, "--rach-model", "paper"]
    status, _, error = run(capsys, *paper, "--detectable", 14)
    assert (status, "detectable cannot be used" in error) == (2, True)
    status, _, error = run(capsys, *paper, "--study", "uncertainty")
    assert (status, "takes no grants or detectable" in error) == (0, True)


def test_a_file_that_expands_hugely_gets_one_line(capsys, tmp_path):
    line = log_text([1]).splitlines(keepends=True)[1].encode()
    (tmp_path / "a.log.gz").write_bytes(gzip.compress(line * 100_000) * 30)
    status, _, error = run(capsys, "backtest", tmp_path / "a.log.gz", "--preambles", 52)
    assert (status, error.count("\n"), "expands" in error) == (2, 1, True), error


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
