"""A backtest's plot."""

from pathlib import Path

import numpy as np

from models.repetition.evaluation.backtest import Trial
from models.reports.plots import figure

_BINS = 12


def draw(trial: Trial, folder: Path) -> None:
    mean_db = trial.reported_db.mean(axis=1)
    bins = np.array_split(np.argsort(mean_db), min(_BINS, len(mean_db)))
    centres_db = [mean_db[rows].mean() for rows in bins]
    title = "Repetitions by reported SINR, under the link model"
    with figure(folder / "repetition.png", title, panels=2) as (counts, errors):
        for name in ("auto", "power table", "dB table", "oracle"):
            for axes, values in ((counts, trial.repetitions(name)), (errors, trial.failed(name))):
                axes.plot(centres_db, [values[rows].mean() for rows in bins], ".-", label=name)
        errors.axhline(trial.grant.target_bler, color="grey", linestyle="--")
        counts.set(xlabel="mean of the report (dB)", ylabel="mean repetitions", yscale="log")
        errors.set(xlabel="mean of the report (dB)", ylabel="BLER (dashed: the target)")
        counts.legend()
