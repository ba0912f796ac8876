"""Fits the profiles and the predictors, and keeps the one that does best on unseen devices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models.devices.data.log import Log
from models.devices.evaluation import backtest
from models.devices.evaluation.backtest import Entrant
from models.devices.evaluation.examples import Examples
from models.devices.profiles import HIGH_LOSS, LOSS
from models.devices.training import learners
from models.devices.training.clustering import Clusters, fleet_traits
from models.errors import InputError
from models.folders.folder import ModelFolder
from models.reports import results
from models.reports.results import ResultTable

_HELD_OUT_SHARE = 0.2
_FEWEST_DEVICES = 2


@dataclass(frozen=True)
class Plan:
    methods: Sequence[str]
    steps: int
    devices: int  # to simulate
    seed: int


def _split(examples: Examples, high_error: list[bool], seed: int) -> tuple[Examples, Examples]:
    """To learn from, and to score on: a fifth of the low-error devices, and all the others."""
    usable = np.unique(examples.device[examples.exact])
    if len(usable) < _FEWEST_DEVICES:
        raise InputError(
            "training needs two or more devices with consecutive uplinks: one to learn from and "
            "one to score on. The shipped model needs no training"
        )
    reliable = [device for device in usable if not high_error[device]] or list(usable)
    held_out = round(_HELD_OUT_SHARE * len(reliable)) or int(len(reliable) == len(usable))
    teachers = np.random.default_rng(seed).permutation(reliable)[held_out:]
    learning = np.isin(examples.device, teachers)
    return examples[learning], examples[~learning]


def train(log: Log | None, plan: Plan) -> tuple[ModelFolder, Clusters, list[ResultTable]]:
    """On simulated devices, or on a user's log. There the shipped network competes too, as it is
    and tuned, and as many simulated examples are mixed in, so that rare habits are not forgotten.
    """
    simulated = backtest.training_log(plan.devices, plan.seed)
    fleet = log or simulated
    examples, traits = Examples.of(fleet), fleet_traits(fleet)
    clusters = Clusters.fit(np.array(list(traits.values())), plan.seed)
    flagged = clusters.high_error[clusters.labels] | (clusters.traits[:, LOSS] > HIGH_LOSS)
    lossy = dict(zip(traits, flagged, strict=True))
    high_error = [lossy.get(name, False) for name in fleet.devices]
    # The shipped model has to have seen lossy devices; a simulation has no shortage of gaps.
    learning, unseen = _split(examples, high_error if log else [False] * len(high_error), plan.seed)

    fits = {}
    if log:
        others = Examples.of(simulated)
        order = np.random.default_rng(plan.seed).permutation(len(others))
        learning = Examples.join([learning, others[order[: len(learning)]]])
        shipped = ModelFolder.find("devices")
        network = shipped.card.settings["method"]
        for name, steps in (("shipped", 0), ("shipped, tuned", plan.steps)):
            fits[name] = learners.fit(network, learning, steps, plan.seed, shipped)
    for method in plan.methods:
        fits[method] = learners.fit(method, learning, plan.steps, plan.seed)

    entrants = [Entrant(name, fit.load(), fit.training_cpu_s) for name, fit in fits.items()]
    tables = backtest.compare(entrants + backtest.baselines(learning), unseen)
    best = min(tables[0].rows[: len(fits)], key=lambda row: row["quantile_loss"])["method"]
    of_lossy = unseen[np.array(high_error)[unseen.device]]
    if of_lossy.exact.any():
        [timing, *_] = backtest.compare([e for e in entrants if e.name == best], of_lossy)
        tables.append(ResultTable("high_error", "On high-error devices alone", timing.rows))
    tables.append(ResultTable("kept", "Kept, for the least quantile loss", [{"method": best}]))
    tables = clusters.tables() + tables
    folder = fits[best].folder(plan.seed, clusters.pack())
    folder.card.scores = results.as_data(tables)
    return folder, clusters, tables
