"""Each command's time and peak memory."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.devices_intake import fleet, write
from harness.cells import storm_counts
from harness.logs import log_text
from harness.processes import SLOTCAST, Service, clean_environment
from models.reports.results import ResultTable

# {N} stands for N, then for ten times N. A case may read what one before it wrote.
CASES = (
    "rach simulate --cells {20} --out cells-{20}.npz",
    "rach simulate --cells 1 --slots {20000} --out long-{20000}.npz",
    "rach backtest cells-{20}.npz",
    "rach backtest cells-{20}.npz --html report.html",
    "rach backtest long-{20000}.npz",
    "rach backtest rows-{100000}.csv --preambles 54",
    "rach backtest cells-{20}.npz --study uncertainty",
    "rach backtest --study control --cells {2} --slots 10000",
    "rach backtest enb-{60}.log --preambles 52 --slot-ms 10",
    "feed enb-{60}.log --cell-id enb-{60} --preambles 52 --slot-ms 10 --url URL",
    "rach train --cells 20 --steps {50}",
    "ta simulate --ues {10000} --out ues-{10000}.npz",
    "ta simulate --movement trajectories --ues {300} --steps 30 --out drive-{300}.csv",
    "ta backtest ues-{10000}.npz",
    "ta backtest drive-{300}.csv",
    "ta train --from drive-{300}.csv --steps 50",
    "devices simulate --devices {200} --out fleet-{200}.csv",
    "devices simulate --devices 2 --frames {10000} --out pair-{10000}.csv",
    "devices import export-{10000}/chirpstack.jsonl --url URL",
    "devices backtest fleet-{200}.csv",
    "devices backtest pair-{10000}.csv",
    "devices train --from fleet-{200}.csv --methods gru --steps 50",
    "repetition simulate --channels {10000} --out channels-{10000}.npz",
    "repetition backtest channels-{10000}.npz",
    "repetition train --blocks {2000}",
)
# A child's peak starts at its parent's size, so the parent must be small.
_PEAK_KB = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def sized(case, scale):
    parts = case.replace("}", "{").split("{")
    parts[1::2] = [str(int(number) * scale) for number in parts[1::2]]
    return "".join(parts)


def write_rows(folder, rows):
    slots = np.arange(rows)
    succeeded, collided = storm_counts()[0].take(slots, axis=1, mode="wrap")
    table = pl.DataFrame({"slot": slots, "succeeded": succeeded, "collided": collided})
    table.write_csv(f"{folder}/rows-{rows}.csv")


def write_inputs(folder, scale):
    write_rows(folder, 100_000 * scale)
    seconds, uplinks = 60 * scale, 10_000 * scale
    detections = np.random.default_rng(0).poisson(3, 100 * seconds).tolist()
    (folder / f"enb-{seconds}.log").write_text(log_text(detections))
    (exported := folder / f"export-{uplinks}").mkdir()
    write(exported / "chirpstack.jsonl", fleet(uplinks, 100))


def run(command, folder):
    """Seconds and peak megabytes."""
    started = time.perf_counter()
    line = [sys.executable, "-c", _PEAK_KB, *SLOTCAST, *command.split()]
    done = subprocess.run(line, capture_output=True, text=True, cwd=folder, env=clean_environment())
    assert done.returncode == 0, (command, done.stderr[-1000:])
    return time.perf_counter() - started, int(done.stdout.split()[-1]) / 1000


def simulate_inputs(command, scale, folder):
    """Those that it reads, if `--only` has skipped the cases that write them."""
    for writer in (sized(case, scale) for case in CASES if "--out" in case):
        name = writer.split()[-1]
        if writer != command and name in command.split() and not (folder / name).exists():
            run(writer, folder)


def tables(only):
    rows = []
    with TemporaryDirectory() as folder, Service() as service:
        for scale in (1, 10):
            write_inputs(Path(folder), scale)
        for case in (case for case in CASES if only in case):
            print(case, file=sys.stderr)
            for scale in (1, 10):
                simulate_inputs(sized(case, scale), scale, Path(folder))
            (small_s, small_mb), (large_s, large_mb) = (
                run(sized(case, k).replace("URL", service.url), folder) for k in (1, 10)
            )
            times = {"small_s": small_s, "large_s": large_s}
            rows.append({"case": case, **times, "small_mb": small_mb, "large_mb": large_mb})
    return [ResultTable("commands", "Commands", rows)]
