import gzip
import logging
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.logs import BANNER, SHAPES, START_S, TABLE_HEADER, log_text, metrics_text, stamp
from models.errors import InputError
from models.rach.data.file_options import FileOptions
from models.rach.data.logs import Lines, LogReader
from models.rach.data.reading import read_traces

COUNTS = np.random.default_rng(0).poisson(0.5, 1500)  # 15 s, so the frame count wraps
COUNTS[[0, -1]] = 1
OPTIONS = FileOptions(52, 10)


@pytest.fixture
def read(tmp_path, caplog):
    caplog.set_level(logging.INFO)

    def traces(text, name="enb.log", **options):
        content = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
        return read_traces([tmp_path / name], FileOptions(**vars(OPTIONS) | options))

    return traces


def by_slot(updates):
    """The counts that are not zero."""
    return {
        update.start_slot + index: count
        for update in updates
        for index, count in enumerate(update.occupied)
        if count
    }


@pytest.mark.parametrize("shape", SHAPES)
def test_every_format_gives_each_occasions_count(read, caplog, shape):
    header = TABLE_HEADER * (shape == "table")
    [trace] = read(header + log_text(COUNTS, [shape]), "enb.log.gz")
    assert trace.occupied.tolist() == COUNTS.tolist()
    assert trace.start_slots.tolist() == list(range(0, 1500, 50))
    assert (trace.settings.detectable == 14) == shape.startswith("srsran-4g")
    assert "contradicts" not in caplog.text


@pytest.mark.parametrize(
    "shapes",
    [
        ["srsran-4g", "srsran-4g-mac", "srsran-4g-console"],
        ["srsran-4g-mac", "srsran-4g-console"],
        ["ocudu-phy", "ocudu-scheduler"],
    ],
)
def test_a_detection_that_is_logged_twice_counts_once(read, shapes):
    [trace] = read(log_text(COUNTS[:200], shapes).replace("\n", "\r\n"))
    assert trace.occupied[:150].tolist() == COUNTS[:150].tolist()


def test_the_format_that_names_cells_wins(read):
    text = log_text([2] * 100, ["ocudu-phy", "ocudu-scheduler"], cells=(1, 7))
    traces = read(text + metrics_text([200]))
    assert [(t.name, t.occupied.sum()) for t in traces] == [
        ("enb.log[pci1]", 200),
        ("enb.log[pci7]", 200),
    ]


def test_only_one_occasions_lines_of_one_cell_are_read_together(read):
    one, other = (log_text([3], cells=[cell]).splitlines(keepends=True)[:3] for cell in (1, 12))
    a_wrap_later = log_text([2, *[0] * 24, 1], first=1024, cells=[1])  # to an update's end
    first, second = read("".join([one[0], *other[:2], one[1], other[2], one[2], a_wrap_later]))
    assert first.occupied[[0, 1024]].tolist() == [3, 2]
    assert (first.occupied.sum(), second.occupied[0], second.occupied.sum()) == (6, 3, 3)


def test_a_logs_landmark_is_the_same_however_much_of_its_first_occasion_has_come():
    lines, found = log_text([3]).splitlines(keepends=True), []
    for come in (1, 3):
        list((reader := LogReader("log", OPTIONS)).read("".join(lines[:come])))
        found.append(reader.landmarks)
    assert found[0] == found[1] != {}


def test_dedicated_preambles_do_not_count(read, caplog):
    text = log_text([1] * 100, ["srsran-4g-console"])
    ordered = text.replace("RACH:  tti=101,", "PDCCH order RACH:  tti=101,")
    [trace] = read(
        ordered.replace("=201, cc=0, pci=1, preamble=0", "=201, cc=0, pci=1, preamble=52")
    )
    assert np.flatnonzero(trace.occupied == 0).tolist() == [10, 20]
    assert "Left out 1 detection numbered 52 or more" in caplog.text


@pytest.mark.parametrize("pace", [0.3, 1, 1.7])
@pytest.mark.parametrize("shape", ["srsran-4g", "amarisoft"])
def test_silence_of_many_wraps_is_zeros_though_the_clock_drifts_past_midnight(read, shape, pace):
    counts = np.r_[COUNTS, np.zeros(4500, int), COUNTS[:99], 1]
    [trace] = read(log_text(counts, [shape], start_s=START_S + 14 * 3600 - 20, pace=pace))
    assert trace.occupied.tolist() == counts.tolist()


@pytest.mark.parametrize("banner", ["", BANNER.format(stamp=stamp(START_S + 7))])
def test_time_goes_on_when_the_base_station_restarts(read, banner):
    again = log_text([3] * 100, start_s=START_S + 5.5 if not banner else START_S + 60)
    [trace] = read(log_text([1] * 500) + banner + again)
    first = trace.locate(int(np.argmax(trace.occupied == 3)))[0]
    assert first == pytest.approx(6000 if banner else 550, abs=1)
    assert np.count_nonzero(trace.gaps()) == 1


def test_a_day_of_silence_is_a_gap(read):
    [trace] = read(log_text([1] * 100) + log_text([1] * 100, first=8_640_000))
    assert trace.start_slots.tolist() == [0, 50, 8_640_000, 8_640_050]


def test_a_few_lines_cannot_fill_the_memory_with_zeros(read, monkeypatch):
    monkeypatch.setattr("models.rach.data.reading.MOST_VALUES", 100_000)
    with pytest.raises(InputError, match="over 100,000 occasions"):
        read("".join(log_text([1], first=300_000 * n) for n in range(1000)))


@pytest.mark.parametrize("shape", ["srsran-4g", "ocudu-phy", "table"])
@pytest.mark.parametrize(("true_ms", "said_ms"), [(10, 5), (5, 10), (160, 10), (10, 20)])
def test_a_log_that_contradicts_slot_ms_says_so(read, caplog, shape, true_ms, said_ms):
    text = TABLE_HEADER * (shape == "table") + log_text(COUNTS[:400], [shape], true_ms)
    read(text, slot_ms=said_ms)
    assert f"occasions {true_ms} ms apart" in caplog.text
    assert read(text, slot_ms=None)[0].settings.slot_ms == true_ms


@pytest.mark.parametrize("cells", [(), (1, 2)])
def test_metrics_are_bins_of_their_period_and_a_missing_one_is_a_gap(read, cells):
    traces = read(metrics_text([5, 0, 133, None, None, 7], cells=cells))
    assert len(traces) == (len(cells) or 1)
    for trace in traces:
        assert (trace.settings.bin_slots, trace.occupied.tolist()) == (100, [5, 0, 133, 7])
        assert trace.start_slots.tolist() == [0, 100, 200, 500]
        assert trace.locate(0)[1] == "2026-03-15 10:00:00.0"


def test_a_period_that_is_not_whole_occasions_keeps_the_time_and_the_load(read):
    [trace] = read(metrics_text([25] * 28), slot_ms=160)
    assert len(trace) * trace.settings.update_s == pytest.approx(28)
    np.testing.assert_allclose(trace.occupied / trace.settings.bin_slots, 4, atol=0.001)


def test_bins_that_contradict_the_reports_clock_are_pointed_out(read, caplog):
    [trace] = read(metrics_text([5] * 9, period_s=2), bin_slots=100)
    assert "a report every 2000 ms" in caplog.text
    assert trace.start_slots.tolist() == list(range(0, 900, 100))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("occasion;RAPID", "{n};{preamble}"),
        ("time_s,preamble_id", "{seconds},{preamble}"),
        ("tti,preamble", "{tti},{preamble}"),
        ("SFN\tsubframe\tpreamble", "{frame}\t1\t{preamble}"),
    ],
)
def test_a_table_of_detections_may_give_its_time_in_several_ways(read, header, row):
    rows = [
        row.format(n=n, seconds=n / 100, tti=n * 10 % 10240, frame=n % 1024, preamble=preamble)
        for n, count in enumerate(COUNTS)
        for preamble in range(count)
    ]
    [trace] = read("\n".join([header, *rows]), "detections.csv")
    assert trace.occupied.tolist() == COUNTS.tolist()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("[NR_PHY] A [RAPROC] 854.4 Initiating RA procedure with preamble 49", {}, "strongest"),
        (BANNER.format(stamp=stamp(START_S)), {}, "phy_level = info"),
        (log_text([1]), {"format": "amarisoft"}, "no PRACH detections"),
        (log_text([1]), {"preambles": None}, "how many preambles"),
        (log_text([1]), {"bin_slots": 100}, "does not apply"),
        (metrics_text([1] * 5, period_s=900), {}, "15-minute counters cannot show a burst"),
    ],
)
def test_a_log_that_cannot_be_used_says_why(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


@pytest.mark.parametrize(("plain", "saved"), [("\n", "\r"), ("\n", "\r\n"), (" ", "\xa0")])
def test_a_log_of_many_blocks_is_read_whole_however_it_was_saved(read, monkeypatch, plain, saved):
    monkeypatch.setattr("models.rach.data.logs.BLOCK_BYTES", 1000)
    [trace] = read(log_text(COUNTS).replace(plain, saved))
    assert trace.occupied.tolist() == COUNTS.tolist()


@given(
    st.lists(st.integers(0, 9000), max_size=8),
    st.sampled_from(["srsran-4g", "ocudu-phy"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_where_the_bytes_are_cut_makes_no_difference(cuts, shape, line_end):
    text = log_text(COUNTS[:120], [shape]).replace("\n", line_end).encode()
    reader, lines, edges = LogReader("log", OPTIONS), Lines(), [0, *sorted(cuts), len(text)]
    pieces = (text[first:end] for first, end in pairwise(edges))
    updates = [update for piece in pieces for update in reader.read(lines.add(piece))]
    assert by_slot([*updates, *reader.finish()]) == {n: c for n, c in enumerate(COUNTS[:120]) if c}


def after_silence(later):
    """Half a second of entries, five seconds of silence on a live log, and then this text."""
    reader = LogReader("log", OPTIONS)
    updates = [*reader.read(log_text([1] * 50)), *reader.read("", 5), *reader.fill(0)]
    assert updates[-1].end_slot == 450
    return by_slot([*reader.read(later), *reader.finish()])


def test_entries_that_a_buffer_held_back_are_not_lost_and_do_not_move_the_clock():
    late = log_text([2], first=100) + log_text([3], first=200) + log_text([4], first=540)
    assert after_silence(late) == {450: 2, 451: 3, 540: 4}


def test_a_radio_that_paused_goes_on_after_the_silence_as_it_was():
    assert after_silence(log_text([2, 0, 0, 3], first=51, start_s=START_S + 5)) == {450: 2, 453: 3}


def test_a_live_console_takes_its_wraps_from_the_silence():
    reader, console = LogReader("log", OPTIONS), ["srsran-4g-console"]
    updates = [*reader.read(log_text([1], console)), *reader.read("", 25), *reader.fill(0)]
    updates += [*reader.read(log_text([2], console, first=2500)), *reader.finish()]
    assert by_slot(updates) == {0: 1, 2500: 2}
