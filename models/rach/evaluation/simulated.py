"""Simulated cells as traces, and as a file that the backtest reads."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from models.rach.data.traces import TRUTH, CellSettings, Trace
from models.rach.simulation.runs import Run


def traces_of(run: Run, levers_told: bool = False, limits_told: bool = True) -> list[Trace]:
    """With their truth. The levers are barring and backoff; the limits, grants and detectable."""
    counts, traces = run.counts, []
    for cell, (succeeded, collided) in enumerate(
        zip(counts.succeeded, counts.collided, strict=True)
    ):
        settings = CellSettings(int(run.preambles[cell]), float(run.slot_ms[cell]))
        if limits_told:
            settings = replace(settings, grants=run.grants[cell], detectable=run.detectable[cell])
        truth = {name: getattr(counts, name)[cell] for name in TRUTH}
        trace = Trace.unbroken(str(cell), settings, succeeded + collided, collided, **truth)
        if levers_told:
            passing, backoff_ms = (
                trace.by_update(values[cell, : len(trace.occupied)]).mean(axis=1)
                for values in (counts.pass_percent, counts.backoff_ms)
            )
            time_s = np.full(len(trace), run.barring_time_s[cell])
            trace = replace(trace, levers=np.column_stack([passing / 100, time_s, backoff_ms]))
        traces.append(trace)
    return traces


def save_npz(run: Run, path: Path) -> None:
    """Counts and truth as [cells, slots], and settings as [cells], NaN where there is no limit."""
    arrays: dict[str, Any] = {k: getattr(run.counts, k) for k in ("succeeded", "collided", *TRUTH)}
    arrays |= {k: getattr(run, k) for k in ("preambles", "slot_ms", "grants", "detectable")}
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)
