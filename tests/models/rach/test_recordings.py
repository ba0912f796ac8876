import gzip
import json
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cells import post, storm_counts, update
from models.errors import InputError
from models.folders.folder import ModelFolder
from models.rach.data.assembly import read_traces
from models.rach.data.counter_files import FileOptions
from models.rach.data.traces import Traces
from models.rach.evaluation.backtest import compare
from models.rach.evaluation.forecasters import Flsp
from models.rach.evaluation.scoring import Truth
from models.rach.predictor import Predictor
from models.rach.simulation.runs import simulate
from models.rach.training.fine_tuning import _period
from slotcast.main import main


def rows(cell=0, slots=range(300), name="a"):
    succeeded, collided = storm_counts()[cell].take(slots, axis=1, mode="wrap")
    return pl.DataFrame(
        {"cell_id": name, "slot": slots, "succeeded": succeeded, "collided": collided}
    )


def read(*paths, **options):
    return read_traces(paths, FileOptions(**{"preambles": 54} | options))


def saved(folder, frame, name="counts.csv"):
    frame.write_csv(folder / name)
    return folder / name


def test_every_format_and_order_gives_the_same_traces(tmp_path):
    frame = pl.concat([rows(), rows(1, name="b")])
    frame.write_parquet(tmp_path / "a.parquet")
    untidy = "\ufeffExport\r\n\r\n" + frame.rename(str.title).write_csv(separator=";")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(untidy.encode()))
    np.savez(
        tmp_path / "a.npz",
        succeeded=storm_counts()[:2, 0, :300],
        collided=storm_counts()[:2, 1, :300],
    )
    timed = frame.with_columns(slot=None, time=1.7e9 + pl.col("slot") * 0.005).drop("slot")
    late, early = frame.filter(pl.col("slot") >= 140), frame.filter(pl.col("slot") < 150)
    for traces in (
        *(read(tmp_path / name) for name in ("a.parquet", "a.csv.gz", "a.npz")),
        read(saved(tmp_path, timed)),
        read(
            saved(tmp_path, late.sort("slot", "cell_id", descending=[True, False]), "1.csv"),
            saved(tmp_path, early, "2.csv"),
        ),
        read(saved(tmp_path, frame.rename({"succeeded": "ok"})), columns={"succeeded": "OK"}),
    ):
        assert np.array_equal(
            np.stack([traces.succeeded, traces.collided], 1), storm_counts()[:2, :, :300]
        )
        assert traces.start_slots.tolist() == [[0, 100, 200]] * 2


def test_jittery_totals_of_occupied_are_read_as_bins(tmp_path):
    seconds = [0, 1.02, 1.99, 3.01, 6.03, 7.0]
    times = [datetime.fromtimestamp(1.7e9 + second, UTC).isoformat() for second in seconds]
    path = saved(
        tmp_path,
        pl.DataFrame({"time": times, "occupied": [1000.5, 200, 0, 400, 600, 800]}, strict=False),
    )
    traces = read(path, bin_slots=200)
    assert traces.start_slots.tolist() == [[0, 200, 400, 600, 1200, 1400]]
    np.testing.assert_allclose(traces.succeeded[0, ::200], [5.0025, 1, 0, 2, 3, 4])
    with pytest.raises(InputError, match="--bin-slots"):
        read(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slot,succeeded,collided\n0,1,1\n1,-1,1", "line 3: succeeded is -1"),
        ("slot,succeeded,collided\n0,1,1\n1,50,5", "line 3: succeeded . collided is 55"),
        (
            "slot,succeeded,collided\n0,1,1\n1,1,1\n0,2,1",
            "line 4 covers the same slots as .*line 2",
        ),
        ("slot,succeeded,collided\n0.5,1,1", "line 2: slot is 0.5"),
        ("slot,occupied\n0,1\n100,1\n200,1", "100 slots of 5 ms apart"),
        ("slot,occupied,bin_slots\n0,1,100\n120,1,100", "120 slots of 5 ms apart"),
        ("time,occupied,bin_slots\n1700000000,1,100\n1700000000.6,1,100", "120 slots of 5 ms"),
        ("slot,occupied,preambles\n0,1,54\n1,1,20", "line 3: preambles is 20; it was 54"),
        ("slot,succeeded\n0,1", "both succeeded and collided"),
        ("when,occupied\n0,1", "no slot or time column"),
        ("slot,occupied\n0,1\n1,1", "100 slots in a row"),
        ("slot,occupied\n0,\n1,", "no row"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_line(tmp_path, text, message):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "bad.csv")


@given(st.lists(st.tuples(st.integers(1, 900), st.integers(100, 450)), min_size=1, max_size=5))
def test_a_missing_slot_is_never_filled_in(tmp_path_factory, stretches):
    ends = np.cumsum(np.ravel(stretches)).reshape(-1, 2)
    slots = np.concatenate([np.arange(*pair) for pair in ends])
    traces = read(saved(tmp_path_factory.mktemp("gaps"), rows(slots=slots)))
    kept = (traces.start_slots[0, :, None] + np.arange(100)).ravel()
    assert set(kept) <= set(slots)
    assert len(kept) == sum(length // 100 * 100 for _, length in stretches)
    assert np.array_equal(traces.succeeded[0], storm_counts()[0, 0, kept])


def test_a_backtest_meets_gaps_as_the_service_does(tmp_path, service, new_id):
    slots = np.r_[0:500, 1000:4000, 4300:8300, 8400:9000]
    traces = read(saved(tmp_path, rows(slots=slots)))
    cell_id = new_id()
    for start in traces.start_slots[0].tolist():
        answer = post(service, cell_id, update(start, start + 100))
    ours = Flsp(traces, Predictor(ModelFolder.find("rach"))).predict(len(slots))
    np.testing.assert_allclose(ours.counts[0, 0, :200], answer["forecast"]["succeeded"], atol=0.005)
    truth = Truth(traces)
    made_at = slots[truth.forecast_slots[truth.scored[0]]]
    assert made_at.tolist() == [*range(7300, 8000, 100), 8500, 8600]


def test_cells_of_unequal_length_score_as_they_do_apart(tmp_path):
    predictor = Predictor(ModelFolder.find("rach"))
    long, short = (
        saved(tmp_path, rows(0, range(8300)), "a.csv"),
        saved(tmp_path, rows(1, range(7300), "b"), "b.csv"),
    )
    both, first, second = (
        compare(predictor, read(*paths))["flsp"].mse for paths in ((long, short), (long,), (short,))
    )
    np.testing.assert_allclose(both, (20 * first + 10 * second) / 30, rtol=1e-4)


def test_the_report_keeps_ids_as_text(tmp_path, capsys):
    path = saved(tmp_path, rows(slots=range(8000), name="<script>$x$"))
    assert main(["rach", "backtest", str(path), "--json"]) == 2
    assert "--preambles" in capsys.readouterr().err
    assert (
        main(
            [
                "rach",
                "backtest",
                str(path),
                "--preambles",
                "54",
                "--json",
                "--html",
                str(tmp_path / "r.html"),
            ]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)["worst"][0]["cell"] == "<script>$x$"
    html = (tmp_path / "r.html").read_text()
    assert "<script>" not in html
    assert html.count("data:image/png") == 3


@pytest.mark.parametrize("binned", [False, True])
def test_a_recording_replays_with_its_gaps(tmp_path, start, capsys, service, binned):
    frame = rows(slots=np.r_[0:2400, 2600:4000])
    if binned:
        total = (pl.col("succeeded") + pl.col("collided")).cast(int).sum()
        frame = frame.group_by(pl.col("slot") // 200 * 200).agg(occupied=total, bin_slots=200)
    before = service.metric("slotcast_rach_gap_slots_total")
    options = [
        "--url",
        service.url,
        "--preambles",
        "54",
        "--seconds",
        "1",
        "--speed",
        "6",
        "--json",
    ]
    assert main(["load", "--replay", str(saved(tmp_path, frame)), *options]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"][0]["mse_200"] < 6
    assert service.metric("slotcast_rach_gap_slots_total") == before + 200


def test_fine_tuning_trains_only_on_what_precedes_its_scores():
    traces = Traces.of(simulate("quiet", 1, 100, 0))
    long = Traces(*np.zeros((2, 1, 100_000), np.uint8), traces.preambles, traces.slot_ms)
    assert _period(long, 0, 0.7).start_slots.max() + 100 == 70_000
    held_out = _period(long, 0.85, 1)
    truth = Truth(held_out)
    assert held_out.start_slots[0, truth.forecast_slots[truth.scored[0]] // 100].min() == 85_000


def test_fine_tuning_learns_a_new_kind_of_cell(tmp_path, capsys):
    Traces.of(simulate("clockwork", 8, 22000, 0)).save(tmp_path / "cells.npz")
    assert (
        main(
            [
                "rach",
                "train",
                "--from",
                str(tmp_path / "cells.npz"),
                "--steps",
                "100",
                "--out",
                str(tmp_path),
            ]
        )
        == 0
    )
    assert "the MSE fell" in capsys.readouterr().out
    _, before, after = ModelFolder.find("rach", tmp_path).card.scores["held_out"]
    assert after["above_noise"] < 0.95 * before["above_noise"]
