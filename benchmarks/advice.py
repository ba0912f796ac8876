"""The advice and the timetable in closed loop over HTTP, on simulated cells that send `occupied`.

    python -m benchmarks.advice [PART ...] [--earlier-model FOLDER]

The advice was tuned on other seeds, and on clocked cells with periods of 45 to 70 s.
"""

import argparse
import sys
from dataclasses import replace
from itertools import count, product
from pathlib import Path

import numpy as np

from harness.processes import Service
from loadgen.rach.remote import AdvisedOverHttp
from models.folders.folder import ModelFolder
from models.rach import barring, layout
from models.rach.evaluation.announcements import Announcements
from models.rach.evaluation.control_study import scored_from_s
from models.rach.predictor import FreshSlots, Predictor
from models.rach.simulation import clocked
from models.rach.simulation.closed_loop import (
    ControlledCells,
    FixedFactor,
    LongestBackoff,
    Proportional,
    Station,
    no_control,
    run,
)
from models.rach.simulation.scenarios import draw_cells
from models.rach.simulation.simulator import Cell
from models.reports.results import ResultTable
from slotcast.tables import show

SEED = 7
CLOCKED_S, REFERENCE_S = 760, 200
CLOCKED_STATIONS = [Station(*pair[::-1]) for pair in product((None, 960), (1.5, 5, 10))]
REFERENCE_STATIONS = [Station(1.5), Station(None, 1920)]
# For each station, the rule that drops fewest in the control study's sweep.
CLOCKED_RULES = [
    FixedFactor(0.2, 0.12, 0.3),
    *[FixedFactor(0.2, 0.12, 0.5)] * 2,
    LongestBackoff(0.3, Proportional(0.35, 0.2)),
    *[LongestBackoff(0.3, FixedFactor(0.35, 0.27, 0.3))] * 2,
]
REFERENCE_RULES = [FixedFactor(0.35, 0.27, 0.7), LongestBackoff(0.3)]
_numbers = count()


def advised(service, cells):
    return AdvisedOverHttp(service.http, [f"cell-{next(_numbers)}" for _ in cells])


def clocked_cells():
    rng = np.random.default_rng(SEED)
    return [clocked.draw(rng, periods_s=(75, 95), seconds=CLOCKED_S) for _ in range(8)]


def outcome(cells, station, controller, seconds, name):
    controlled = run(ControlledCells(cells, SEED, station), controller, seconds)
    levers = {"delay_s": station.delay_s, "max_backoff_ms": station.max_backoff_ms}
    levers = {name: np.nan if value is None else value for name, value in levers.items()}
    return {"control": name, **levers, **controlled.outcome(scored_from_s(cells))}


def clocked_advice(service, options):
    cells = clocked_cells()
    for station in CLOCKED_STATIONS:
        watched = Announcements(advised(service, cells))
        yield outcome(cells, station, watched, CLOCKED_S, "advice") | watched.columns()


def clocked_rules(service, options):
    for station, rule in zip(CLOCKED_STATIONS, CLOCKED_RULES, strict=True):
        yield outcome(clocked_cells(), station, rule, CLOCKED_S, str(rule))


def forecast(service, options):
    """With no control: the squared error of `occupied` from 1.5 to 2 s ahead, as a mean."""
    cells = clocked_cells()
    remote = advised(service, cells)
    watched, conditions = Announcements(remote), layout.conditions([54] * len(cells), 5, False)
    folders = {"network alone": None, "earlier model": options.earlier_model}
    alone = {name: Predictor(ModelFolder.find("rach", folder)) for name, folder in folders.items()}
    memories = {name: predictor.blank(len(cells)) for name, predictor in alone.items()}
    came, guesses = [], {name: [] for name in ("served", *alone)}

    def scored(controlled):
        decision, occupied = watched(controlled), controlled.occupied
        came.append(occupied.mean(axis=1))
        guesses["served"].append([answer["forecast"]["occupied"][3] for answer in remote.answers])
        fresh = FreshSlots.of_equal_length(occupied, 0 * occupied, conditions)
        for name, predictor in alone.items():
            memories[name], told = predictor.update(memories[name], fresh)
            guesses[name].append(told.counts(400, 100)[:, 2, 3])
        return decision

    row = outcome(cells, Station(None), scored, CLOCKED_S, "none") | watched.columns()
    counted = np.arange(len(came) - 4)[:, None] / 2 >= scored_from_s(cells)
    for name, guessed in guesses.items():
        if name != "earlier model" or options.earlier_model:
            row[f"mse, {name}"] = np.square(np.subtract(guessed[:-4], came[4:]))[counted].mean()
    yield row


def random_bursts(service, options):
    """Bursts as large as the clocked ones, at random. Slots of 40 ms let the cells run long."""
    rng, plain = np.random.default_rng(SEED + 1), Cell((), slot_ms=40, backoff_ms=120)
    cells = []
    for _ in range(24):
        burst = clocked.burst(plain, rng.uniform(1.1, 2.2), rng.uniform(6, 14))
        bursts = replace(burst, events_per_s=1 / rng.uniform(15, 150))
        cells.append(replace(plain, groups=(clocked.steady(plain, rng.uniform(0.1, 0.3)), bursts)))
    watched = Announcements(advised(service, cells))
    yield outcome(cells, Station(None, None, 25), watched, 1500, "none") | watched.columns()


def steady(service, options):
    """Each kind of cell at 60 to 90% of what it can hold, with both levers, for 240 updates."""
    for slot_ms, bin_slots in ((1, 1), (5, 1), (10, 100), (40, 1), (160, 1), (640, 1)):
        plain = Cell((), slot_ms=slot_ms, backoff_ms=max(20, 2 * slot_ms))
        limits = [{}, {"preambles": 12}, {"grants_per_slot": 4}, {"detectable": 14}]
        cells = []
        for limit, load in product(limits, (0.6, 0.7, 0.8, 0.9)):
            cell = replace(plain, **limit)
            told = layout.conditions(54, detectable=limit.get("detectable", np.nan))
            _, safe = barring.capacity_and_safe_share(told)
            cells.append(replace(cell, groups=(clocked.steady(cell, load * safe),)))
        station = Station(1.5, 960 if slot_ms < 100 else 65536, bin_slots)
        helped, free = (ControlledCells(cells, SEED, station) for _ in range(2))
        seconds = (60 if slot_ms == 1 else 240) * free.update_slots * free.slot_s
        run(helped, advised(service, cells), seconds)
        touched = [one for one in np.eye(len(cells), dtype=bool) if changes(helped, one)]
        row = {"slot_ms": slot_ms, "bin_slots": bin_slots, "cells": len(cells)}
        row["advised_to_act"] = len(touched)
        run(free, no_control, seconds if touched else 0)
        for name in ("dropped_percent", "mean_delay_s"):
            added = [helped.outcome(0, one)[name] - free.outcome(0, one)[name] for one in touched]
            row[f"most added {name}"] = max(added, default=0)
        yield row


def changes(controlled, cells):
    return controlled.outcome(0, cells)["changes_per_minute"]


def reference_advice(service, options):
    cells = draw_cells("reference", 40, SEED)
    for station in REFERENCE_STATIONS:
        yield outcome(cells, station, advised(service, cells), REFERENCE_S, "advice")


def reference_rules(service, options):
    cells = draw_cells("reference", 40, SEED)
    yield outcome(cells, Station(None), no_control, REFERENCE_S, "none")
    for station, rule in zip(REFERENCE_STATIONS, REFERENCE_RULES, strict=True):
        yield outcome(cells, station, rule, REFERENCE_S, str(rule))


PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (
        *(forecast, clocked_advice, clocked_rules),
        *(random_bursts, steady, reference_advice, reference_rules),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="all by default")
    parser.add_argument("--earlier-model", type=Path, help="to score beside the forecast")
    options = parser.parse_args()
    with Service() as service:
        for name in options.parts or PARTS:
            show([ResultTable(name, name, list(PARTS[name](service, options)))])
            sys.stdout.flush()
