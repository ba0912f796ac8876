"""Feeds a base station's log to a running service, and scores its flag against the truth.

    python -m benchmarks.fed_log enb.log.gz truth.csv.gz --preambles 52 --slot-ms 10

The truth has a row an occasion from the log's slot 0, with `attempts` and `dropped`. Other options
go to `slotcast feed`. Without --url, a service is started.
"""

import argparse
import json
import secrets
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np

from harness.processes import Service, slotcast
from models.rach.data.congestion import window_sums
from models.rach.data.file_options import FileOptions
from models.rach.data.logs import LogReader
from models.rach.data.reading import open_file, read_traces
from models.rach.evaluation.forecasters import persistence_flag
from models.rach.evaluation.scoring import share
from models.rach.evaluation.truth import congestion_of, runs
from models.reports.results import ResultTable
from slotcast.tables import show

NEAR_S = 2


def fed_flags(log: Path, url: str, options: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The slot at which each answer came, and its flag."""
    cell_id = f"fed-log-{secrets.token_hex(4)}"
    with tempfile.TemporaryDirectory() as state:
        arguments = log, "--url", url, "--cell-id", cell_id, "--json", *options
        done = slotcast("feed", *arguments, env={"XDG_STATE_HOME": state})
    if done.returncode:
        raise SystemExit(done.stderr)
    httpx.delete(f"{url}/cells/{cell_id}", trust_env=False)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    return np.array([a["next_slot"] for a in answers]), np.array(
        [a["congestion"]["flag"] for a in answers]
    )


def plain_flags(updates: list, preambles: int) -> tuple[np.ndarray, np.ndarray]:
    flags = [
        persistence_flag(np.array([each.occupied]) / each.settings.bin_slots, preambles)[0]
        for each in updates
    ]
    return np.array([each.end_slot for each in updates]), np.array(flags)


def tuned_rule(updates: list, truth, most_calm_percent: float) -> dict:
    """Flag a count above some level, and hold the flag. Both are tuned on this very log, for the
    most drops with no more calm updates flagged than the service's."""
    made_at = np.array([each.end_slot for each in updates])
    counts = np.array([np.mean(each.occupied) / each.settings.bin_slots for each in updates])
    rows = [
        {"method": f"over {level:.1f} a slot, held {held} updates"}
        | scores(truth, made_at, window_sums(counts > level, held, 0) > 0)
        for level in np.linspace(0, counts.max(), 40)
        for held in range(13)
    ]
    allowed = [row for row in rows if row["calm_flagged_percent"] <= most_calm_percent]
    return max(
        allowed, key=lambda row: (row["drops_flagged_percent"], -row["calm_flagged_percent"])
    )


def scores(truth, made_at: np.ndarray, flags: np.ndarray) -> dict:
    """A drop counts if the last answer before it had the flag up."""
    last = made_at.searchsorted(np.arange(len(truth.dropped)), "right") - 1
    up = flags[last] & (last >= 0)
    storms, near = runs(congestion_of(truth)), NEAR_S * 1000 / truth.settings.slot_ms
    at = made_at[:, None]
    far = ((at < storms[:, 0] - near) | (at > storms[:, 1] + near)).all(axis=1)
    return {
        "storms": len(storms),
        "storms_flagged": sum(bool(up[start:end].any()) for start, end in storms),
        "drops_flagged_percent": 100 * share(truth.dropped[up].sum(), truth.dropped.sum()),
        "calm_flagged_percent": 100 * share(flags[far].sum(), far.sum()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("truth", type=Path)
    parser.add_argument("--preambles", type=int, required=True)
    parser.add_argument("--slot-ms", type=float, required=True)
    parser.add_argument("--url")
    given, others = parser.parse_known_args()
    options = FileOptions(given.preambles, given.slot_ms)
    [truth] = read_traces([given.truth], options)
    if truth.dropped is None or truth.start_slots[0] or truth.gaps().any():
        raise SystemExit("the truth needs `dropped`, for every occasion from 0")
    with ExitStack() as stack:
        url = given.url or stack.enter_context(Service()).url
        cell = ["--preambles", given.preambles, "--slot-ms", given.slot_ms]
        methods = {"service": fed_flags(given.log, url, [*cell, *others])}
    updates = list(open_file(given.log, LogReader(given.log, options), options))
    methods["over 55% occupied"] = plain_flags(updates, given.preambles)
    rows = [{"method": name, **scores(truth, *flags)} for name, flags in methods.items()]
    rows.append(tuned_rule(updates, truth, rows[0]["calm_flagged_percent"]))
    title = f"Drops with the flag up, and updates flagged over {NEAR_S} s from a storm"
    show([ResultTable("fed_log", title, rows)])


if __name__ == "__main__":
    main()
