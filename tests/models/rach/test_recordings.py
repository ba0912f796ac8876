import gzip
import json
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cells import storm_counts
from models.errors import InputError
from models.rach.data.file_options import FileOptions
from models.rach.data.reading import read_traces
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
        counts = [[trace.occupied - trace.collided, trace.collided] for trace in traces]
        assert np.array_equal(counts, storm_counts()[:2, :, :300])
        assert [trace.start_slots.tolist() for trace in traces] == [[0, 100, 200]] * 2


def test_jittery_totals_of_occupied_are_read_as_bins(tmp_path):
    seconds = [0, 1.02, 1.99, 3.01, 6.03, 7.0]
    times = [datetime.fromtimestamp(1.7e9 + second, UTC).isoformat() for second in seconds]
    path = saved(
        tmp_path,
        pl.DataFrame({"time": times, "occupied": [1000.5, 200, 0, 400, 600, 800]}, strict=False),
    )
    [trace] = read(path, bin_slots=200)
    assert trace.start_slots.tolist() == [0, 200, 400, 600, 1200, 1400]
    assert trace.occupied.tolist() == [1000.5, 200, 0, 400, 600, 800]
    assert trace.locate(900) == (1300, "2023-11-14 22:13:26.5")
    with pytest.raises(InputError, match="bin_slots"):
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
        ("slot,occupied\n0,1\n1,1", "half a second of slots in a row"),
        ("slot,occupied\n0,\n1,", "no row"),
        ("slot,occupied,attempts\n0,1,-2", "line 2: attempts is -2"),
        ("slot,occupied,grants\n0,1,0", "line 2: grants is 0"),
        ("slot,occupied,bin_slots\n0,1,180000", "15-minute counters cannot show a burst"),
        (
            "Result Time,Object Name,pmRaAttCbra\n"
            + "".join(f"2026-03-15 10:{minute:02},a,1350\n" for minute in (0, 5, 10)),
            "5-minute counters cannot show a burst",
        ),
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
    [trace] = read(saved(tmp_path_factory.mktemp("gaps"), rows(slots=slots)))
    kept = (trace.start_slots[:, None] + np.arange(100)).ravel()
    assert set(kept) <= set(slots)
    assert len(kept) == sum(length // 100 * 100 for _, length in stretches)
    assert np.array_equal(trace.collided, storm_counts()[0, 1, kept])


def test_a_running_total_is_refused_and_then_read_across_a_reset_and_a_gap(tmp_path):
    rises = np.random.default_rng(0).poisson(5, 60)
    totals = np.r_[0, rises].cumsum() + 10**9
    totals[40:] -= totals[40]
    frame = pl.DataFrame({"time": 1.7e9 + np.arange(61), "occupied": totals})
    path = saved(tmp_path, frame.filter(pl.col("time") != 1.7e9 + 10).reverse())
    with pytest.raises(InputError, match=r"running total; give .cumulative"):
        read(path, bin_slots=200)
    [trace] = read(path, bin_slots=200, cumulative=True)
    known = np.delete(np.arange(60), [9, 10, 39])
    assert trace.start_slots.tolist() == (known * 200).tolist()
    assert trace.occupied.tolist() == rises[known].tolist()


def test_counts_that_really_only_rise_can_be_read_as_they_are(tmp_path):
    path = saved(tmp_path, pl.DataFrame({"slot": range(0, 4000, 200), "occupied": range(20)}))
    assert read(path, bin_slots=200, cumulative=False)[0].occupied.tolist() == list(range(20))


def test_cells_keep_their_own_settings_levers_and_truth(tmp_path):
    lines = ["cell,occasion,detected,succeeded,attempts,dropped,slot_ms,grants,pass_probability"]
    lines += [f"fast,{n},3,2,9,,10,,{0.5 if n < 50 else 1}" for n in range(100)]
    lines += [f"slow,{n},3,2,9,1,640,4," for n in range(7)]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    fast, slow = read(tmp_path / "a.csv", detectable=14)
    assert (len(fast), len(slow)) == (2, 7)
    assert (slow.settings.grants, slow.settings.detectable) == (4, 14)
    assert np.isnan(fast.settings.grants)
    assert fast.levers[:, 0].tolist() == [0.5, 1]
    assert (fast.dropped, slow.dropped.sum(), slow.granted.sum()) == (None, 7, 14)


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
