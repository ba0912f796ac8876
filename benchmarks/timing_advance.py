"""Measures timing advance over HTTP, on a service of its own, beside the targets.

    python -m benchmarks.timing_advance DATA    accuracy on the scoring sets in DATA
    python -m benchmarks.timing_advance         the service's CPU time for each kind of request

The exit status is 1 if a target is missed.
"""

import sys
from argparse import ArgumentParser
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.cost import cost_s, post_all
from harness.processes import Service
from models.reports.results import ResultTable
from models.timing_advance import units
from models.timing_advance.data import logs
from models.timing_advance.data.tracks import UNTIMED_GAP_S, Tracks
from models.timing_advance.evaluation import scoring
from models.timing_advance.simulation import simulator
from slotcast.tables import show

# By tolerance: the most fallback in percent, with one TA and in a learned cell.
FALLBACK = {
    "scattered-uma-1500": {0.5: (16, 11.5), 1: (0.5, 0.5)},
    "scattered-uma-2500": {0.5: (36, 29.5), 1: (9, 5.2)},
    "scattered-uma-5000": {0.5: (58, 54.5), 1: (35.5, 28.8)},
}
OBSERVATIONS = 500
BULK = 500
START_S = 1.7e9


def in_bulk(path, bodies):
    starts = range(0, len(bodies), BULK)
    return [(f"{path}/bulk", {"requests": bodies[start : start + BULK]}) for start in starts]


def post(service, path, bodies):
    answers = post_all(service, in_bulk(path, bodies), 1)
    return [result for answer in answers for result in answer["results"]]


def questions(tracks, history, **more):
    setting = {"scs_khz": tracks.scs_khz, "cell_radius_m": tracks.radius_m} | more
    return [
        {
            "rsrp_dbm": rsrps[-1],
            "history": [
                {"ta_index": tas[i], "rsrp_dbm": rsrps[i]} for i in range(-1 - history, -1)
            ],
        }
        | setting
        for tas, rsrps in zip(tracks.ta_index.tolist(), tracks.rsrp_dbm.tolist(), strict=True)
    ]


def teach(service, tracks, name, steps=1):
    """Two cells, each from half of the UEs. Gives for each UE the cell that it did not teach."""
    bodies = [
        {"cell_id": f"{name}-{ue % 2}", "ue_id": str(ue), "scs_khz": tracks.scs_khz}
        | {"ta_index": tracks.ta_index[ue, step], "rsrp_dbm": tracks.rsrp_dbm[ue, step]}
        | {"time": START_S + step * UNTIMED_GAP_S}
        for step in range(steps)
        for ue in range(2 * OBSERVATIONS)
    ]
    post(service, "/ta/observe", bodies)
    return [{"cell_id": f"{name}-{1 - ue % 2}"} for ue in range(len(tracks.ta_index))]


def score(service, bodies, true_m, cells=None):
    if cells:
        bodies = [body | cell for body, cell in zip(bodies, cells, strict=True)]
    answers = post(service, "/ta/predict", bodies)

    def column(name):
        return np.array([answer[name] for answer in answers])

    step_m, accepted = units.step_m(answers[0]["scs_khz"]), column("held_ta_valid")
    truth = scoring.Truth(true_m, step_m, bodies[0]["tolerance_cp"] * units.CP_STEPS)
    used_m, held_m = (units.to_metres(column(key), step_m) for key in ("ta_index", "held_ta_index"))
    valid = truth.accepts(held_m)
    change_db = np.array([body["rsrp_dbm"] - body["history"][-1]["rsrp_dbm"] for body in bodies])
    return {
        "tolerance_cp": bodies[0]["tolerance_cp"],
        "invalid": np.count_nonzero(~valid),
        "kept_fallback_percent": scoring.percent(~valid),
        **scoring.prediction_scores(used_m, truth, column("confidence")),
        "specificity_percent": scoring.percent(~accepted[~valid]),
        "sensitivity_percent": scoring.percent(accepted[valid]),
        "legacy_sensitivity_percent": scoring.percent(
            scoring.legacy_matching(change_db, accepted, valid)[valid]
        ),
    }


def simulated(service, path, check):
    tracks, name = Tracks.load(path), path.stem
    cells, history = teach(service, tracks, name), 9 if name.startswith("driven") else 1
    for tolerance_cp in (0.5, 1):
        bodies = questions(tracks, history, tolerance_cp=tolerance_cp)
        for learned in (False, True):
            row = score(service, bodies, tracks.distance_m[:, -1], cells if learned else None)
            label = name + ", learned" * learned
            what = f"{label}, {tolerance_cp} CP"
            if name in FALLBACK:
                most = FALLBACK[name][tolerance_cp][learned]
                check(f"{what}: fallback %", row["fallback_percent"], "<=", most)
            if row["invalid"]:
                check(f"{what}: specificity %", row["specificity_percent"], ">=", 90)
            yield {"set": label} | row


def meters(service, path, check):
    """The set's UEs, with all or nine tenths of them held in one place."""
    for share in (1, 0.9):
        tracks = simulator.among_meters(Tracks.load(path), share, 1.5, np.random.default_rng(0))
        label = f"{path.stem}, {share:.0%} fixed"
        cells, bodies = teach(service, tracks, label, 3), questions(tracks, 1, tolerance_cp=0.5)
        row = score(service, bodies, tracks.distance_m[:, -1], cells)
        what, least = ("sensitivity", 95) if share == 1 else ("specificity", 90)
        check(f"{label}: {what} %", row[f"{what}_percent"], ">=", least)
        yield {"set": label} | row


def walks(service, path):
    log = logs.read_log(path, logs.LogFormat())
    rows = np.flatnonzero(np.diff(log.stream) == 0) + 1

    def question(row):
        past = [
            {"ta_index": log.ta_index[i], "rsrp_dbm": log.rsrp_dbm[i]}
            | {"age_s": log.time_s[row] - log.time_s[i]}
            for i in range(max(row - 12, 0), row)
            if log.stream[i] == log.stream[row]
        ]
        return {"rsrp_dbm": log.rsrp_dbm[row], "history": past}

    for tolerance_cp in (0.5, 1):
        bodies = [question(row) | {"tolerance_cp": tolerance_cp} for row in rows]
        yield {"set": path.stem} | score(service, bodies, log.distance_m[rows])


def accuracy(service, data, check):
    rows = [row for path in sorted(data.glob("*.npz")) for row in simulated(service, path, check)]
    for name in ("scattered-uma-2500", "driven-uma-1500-60khz"):
        rows += meters(service, data / f"{name}.npz", check)
    rows += walks(service, data / "ottawa-walks.csv")
    title = "auto over HTTP; kept is the old TA, and legacy is as specific as auto"
    return ResultTable("accuracy", title, rows)


def cost(service, check, count=1000, turns=3):
    """The service's CPU time for each kind of request, the kinds taking turns."""
    tracks = simulator.simulate(simulator.Scenario(), count, 10, 0)
    by_ids = [
        cell | {"ue_id": str(ue ^ 1), "rsrp_dbm": -95}
        for ue, cell in enumerate(teach(service, tracks, "cost"))
    ]
    kinds = {
        "predict, one TA": ("/ta/predict", questions(tracks, 1)),
        "predict, nine TAs": ("/ta/predict", questions(tracks, 9)),
        "predict, kept history": ("/ta/predict", by_ids),
        "observe": ("/ta/observe", [body | {"ta_index": 9} for body in by_ids]),
    }
    spent_us = defaultdict(lambda: defaultdict(float))
    for turn in range(turns + 1):
        for kind, (path, bodies) in kinds.items():
            singles = [(path, body) for body in bodies]
            for way, requests, connections in (
                ("us_alone", singles[: count // 5], 1),
                ("us_16_at_once", singles, 16),
                ("us_in_bulk", in_bulk(path, bodies), 1),
            ):
                each_s = (
                    cost_s(service, requests, connections) / count * (5 if way == "us_alone" else 1)
                )
                spent_us[kind][way] += 1e6 * each_s / turns * (turn > 0)  # the first warms up
    for kind, row in spent_us.items():
        check(
            f"{kind}: bulk's rate over one connection's",
            row["us_alone"] / row["us_in_bulk"],
            ">=",
            5,
        )
        check(
            f"{kind}: bulk's rate over 16 connections'",
            row["us_16_at_once"] / row["us_in_bulk"],
            ">=",
            5,
        )
    rows = [{"request": kind} | row for kind, row in spent_us.items()]
    return ResultTable("cost", "The service's CPU time for one question or observation", rows)


def main():
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "data", type=Path, nargs="?", help="folder of npz sets and ottawa-walks.csv"
    )
    parser.add_argument("--model-dir", type=Path)
    options, targets = parser.parse_args(), []

    def check(name, value, relation, target):
        met = value <= target if relation == "<=" else value >= target
        row = {"what": name, "measured": value, "target": f"{relation} {target:.3g}"}
        targets.append(row | {"result": "met" if met else "MISSED"})

    with Service(model_dir=options.model_dir and options.model_dir.resolve()) as service:
        table = accuracy(service, options.data, check) if options.data else cost(service, check)
    show([table, ResultTable("targets", "Targets", targets)])
    return any(row["result"] != "met" for row in targets)


if __name__ == "__main__":
    sys.exit(main())
