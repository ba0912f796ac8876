"""Measures timing advance over HTTP, on a service of its own, beside the targets.

    python -m benchmarks.timing_advance DATA    accuracy on the scoring sets in DATA, then cost
    python -m benchmarks.timing_advance         cost alone

The exit status is 1 if a target is missed.
"""

import sys
from argparse import ArgumentParser
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.cost import cost_s, post_all
from harness.processes import Service
from models.reports import results
from models.timing_advance import units
from models.timing_advance.data import logs
from models.timing_advance.data.tracks import Tracks
from models.timing_advance.evaluation import scoring
from models.timing_advance.simulation import simulator

# Fallback with one TA, and in a learned cell, at most; sensitivity, at least. In percent.
SCATTERED = {
    "scattered-uma-1500": (0.5, 0.5, 70),
    "scattered-uma-2500": (12, 5.5, 58),
    "scattered-uma-5000": (44, 30, 38),
}
DRIVEN = {15: 0.2, 60: 12}
OBSERVATIONS = 500


def questions(tracks, history, cell_of=None):
    setting = {"scs_khz": tracks.scs_khz, "cell_radius_m": tracks.radius_m}
    for ue, (tas, rsrps) in enumerate(zip(tracks.ta_index, tracks.rsrp_dbm, strict=True)):
        past = [{"ta_index": tas[i], "rsrp_dbm": rsrps[i]} for i in range(-1 - history, -1)]
        cell = {"cell_id": cell_of(ue)} if cell_of else {}
        yield "/ta/predict", {"rsrp_dbm": rsrps[-1], "history": past} | setting | cell


def teach(service, tracks, cell_id, ues):
    bodies = [
        {"cell_id": cell_id, "ue_id": str(ue), "scs_khz": tracks.scs_khz}
        | {"ta_index": tracks.ta_index[ue, 0], "rsrp_dbm": tracks.rsrp_dbm[ue, 0]}
        for ue in ues
    ]
    post_all(service, [("/ta/observe", body) for body in bodies])


def score(answers, true_m, scs_khz, change_db):
    def column(name):
        return np.array([answer[name] for answer in answers])

    step_m, accepted, confidence = (
        units.step_m(scs_khz),
        column("held_ta_valid"),
        column("confidence"),
    )
    used_m, held_m = (
        units.to_metres(column(name), step_m) for name in ("ta_index", "held_ta_index")
    )
    valid = scoring.within_tolerance(held_m, true_m, step_m)
    kept, verdicts = (
        scoring.prediction_scores(held_m, true_m, step_m),
        scoring.validation_scores(accepted, valid),
    )
    row = scoring.prediction_scores(used_m, true_m, step_m, confidence) | {
        "kept_fallback_percent": kept["fallback_percent"],
        "kept_error_steps": kept["mean_error_steps"],
        "specificity_percent": verdicts["specificity_percent"],
        "sensitivity_percent": verdicts["sensitivity_percent"],
        "legacy_sensitivity_percent": scoring.percent(
            scoring.legacy_matching(change_db, accepted, valid)[valid]
        ),
    }
    return row, (confidence, scoring.within_tolerance(used_m, true_m, step_m))


def walks(service, path):
    log = logs.read_log(path, {})
    queries = log.queries()
    held = np.flatnonzero(np.diff(log.stream) == 0) + 1
    requests = []
    for row in held:
        earlier = [i for i in range(max(row - 12, 0), row) if log.stream[i] == log.stream[row]]
        past = [
            {
                "ta_index": log.ta_index[i],
                "rsrp_dbm": log.rsrp_dbm[i],
                "age_s": log.time_s[row] - log.time_s[i],
            }
            for i in earlier
        ]
        requests.append(("/ta/predict", {"rsrp_dbm": log.rsrp_dbm[row], "history": past}))
    return score(post_all(service, requests), log.distance_m[held], 15, queries.loss_rise_db[held])[
        0
    ]


def accuracy(service, data, check):
    rows, pooled = [], []
    for path in sorted(data.glob("*.npz")):
        tracks, name = Tracks.load(path), path.stem
        for half in (0, 1):  # each half of the UEs is asked in a cell that the other half taught
            teach(service, tracks, f"{name}-{half}", range(1 - half, 2 * OBSERVATIONS, 2))
        driven = name.startswith("driven")
        truth = tracks.distance_m[:, -1], tracks.scs_khz, tracks.queries(1).loss_rise_db
        for history, learned in (
            [(9, False), (9, True)] if driven else [(1, False), (1, True), (9, False)]
        ):
            cell_of = (lambda ue, name=name: f"{name}-{ue % 2}") if learned else None
            row, outcomes = score(
                post_all(service, list(questions(tracks, history, cell_of))), *truth
            )
            label = f"{name}, {history} TA" + ", learned" * learned
            rows.append({"set": label} | row)
            if not np.isnan(row["specificity_percent"]):
                check(f"{label}: specificity %", row["specificity_percent"], ">=", 90)
            if learned:
                check(f"{label}: calibration error", row["calibration_error"], "<=", 0.05)
            elif driven or history == 1:
                pooled.append(outcomes)
            if driven and not learned:
                check(f"{label}: fallback %", row["fallback_percent"], "<=", DRIVEN[tracks.scs_khz])
            if name in SCATTERED and history == 1:
                check(
                    f"{label}: fallback %", row["fallback_percent"], "<=", SCATTERED[name][learned]
                )
            if name in SCATTERED and not learned:
                floor = max(SCATTERED[name][2], row["legacy_sensitivity_percent"])
                check(f"{label}: sensitivity %", row["sensitivity_percent"], ">=", floor)
    together = map(np.concatenate, zip(*pooled, strict=True))
    check("pooled calibration error", scoring.calibration_error(*together), "<=", 0.05)
    rows.append({"set": "ottawa-walks"} | (row := walks(service, data / "ottawa-walks.csv")))
    check("walks: fallback %", row["fallback_percent"], "<=", 0.5)
    check("walks: mean error, steps", row["mean_error_steps"], "<=", row["kept_error_steps"] + 0.5)
    check("walks: specificity %", row["specificity_percent"], ">=", 90)
    return results.ResultTable(
        "accuracy", "auto over HTTP; kept is the old TA, legacy is as specific as auto", rows
    )


def cost(service, check, count=640, turns=5):
    """The service's CPU time for each kind of request, the kinds taking turns."""
    tracks = simulator.simulate(simulator.Scenario(), count, 10, 0)
    teach(service, tracks, "cost", range(count))
    slots = {"preambles": 54, "succeeded": np.full(100, 9), "collided": np.full(100, 2)}
    by_ids = [{"cell_id": "cost", "ue_id": str(ue), "rsrp_dbm": -95} for ue in range(count)]
    rows = defaultdict(dict)
    for connections in (1, 32):
        spent = defaultdict(float)
        for turn in range(turns + 1):
            update = slots | {"start_slot": 100 * turn}
            kinds = {
                "RACH update": [(f"/cells/{connections}-{i}/slots", update) for i in range(count)],
                "predict, one TA": list(questions(tracks, 1)),
                "predict, nine TAs": list(questions(tracks, 9)),
                "predict, kept history": [("/ta/predict", body) for body in by_ids],
                "observe": [("/ta/observe", body | {"ta_index": 9 + turn}) for body in by_ids],
                # The dearest case: each question finds its cell changed, and fits it again.
                "observe and predict in turn": [
                    ("/ta/predict", body) if ue % 2 else ("/ta/observe", body | {"ta_index": turn})
                    for ue, body in enumerate(by_ids)
                ],
            }
            for kind, requests in kinds.items():
                seconds = cost_s(service, requests, connections)
                spent[kind] += seconds * (turn > 0)  # the first warms up
        for kind, seconds in spent.items():
            ratio = seconds / spent["RACH update"]
            rows[kind][f"us_at_{connections}"] = round(1e6 * seconds / turns / count)
            rows[kind][f"ratio_at_{connections}"] = ratio
            if kind.startswith("predict"):
                check(f"{kind}, {connections} at once: cost in RACH updates", ratio, "<=", 1)
    title = "Service CPU for one request, with 1 and 32 in flight"
    return results.ResultTable(
        "cost", title, [{"request": kind} | row for kind, row in rows.items()]
    )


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
        tables = [accuracy(service, options.data, check)] if options.data else []
        tables.append(cost(service, check))
    results.show([*tables, results.ResultTable("targets", "Targets", targets)])
    return any(row["result"] != "met" for row in targets)


if __name__ == "__main__":
    sys.exit(main())
