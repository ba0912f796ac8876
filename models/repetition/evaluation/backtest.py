"""Scores the served predictor beside mean-SINR tables and an oracle, under the link model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, get_args

import numpy as np

from models.errors import InputError
from models.folders.folder import ModelFolder
from models.repetition.data import Channels
from models.repetition.evaluation import baselines
from models.repetition.grants import DEFAULT_TARGET_BLER, DEFAULT_TBS_BITS, Method, ladder
from models.repetition.link import Floats, emtc_code, prbs
from models.repetition.predictor import Predictor, Selection, fewest
from models.repetition.simulation.scenarios import SCENARIOS
from models.repetition.simulation.simulator import simulate
from models.reports.results import ResultTable

METHODS = get_args(Method)
TRANSMIT_MW = 100 / 0.4 + 60  # 20 dBm from an amplifier of 40% efficiency, and the circuits
_PROBED = 5000
_CHUNK = 256  # channels at a time, which bounds memory


@dataclass(frozen=True)
class Grant:
    repetitions: tuple[int, ...] = ladder().repetitions
    tbs_bits: int = DEFAULT_TBS_BITS
    target_bler: float = DEFAULT_TARGET_BLER
    report_error_db: float | None = None  # as the request says it


def _chunks(sinr_db: Floats) -> list[Floats]:
    return np.array_split(sinr_db, 1 + len(sinr_db) // _CHUNK)


class Trial:
    """Every chooser's counts, on the channels for which `auto` says that it meets the target.

    On the others it gives the largest count and no promise, so there is nothing to compare.
    """

    def __init__(
        self, predictor: Predictor, channels: Channels, grant: Grant, methods: Sequence[str]
    ) -> None:
        subcarriers, target = channels.sinr_db.shape[1], grant.target_bler
        self._predictor, self.grant, self.prbs = predictor, grant, prbs(subcarriers)
        code = emtc_code(grant.tbs_bits, grant.repetitions, subcarriers)
        auto = self.select("auto", channels.reported_db)
        served = auto.meets_target
        if not served.any():
            raise InputError("no channel can meet the target; allow more repetitions")
        bler = np.concatenate([code.bler(chunk) for chunk in _chunks(channels.sinr_db)])
        self.served_share = served.mean()
        self.success_of_all = 1 - baselines.at(bler, auto.rung).mean()
        self.bler, self.reported_db = bler[served], channels.reported_db[served]
        self.expected_bler = auto.expected_bler[served]

        self.rungs = {name: self.select(name, self.reported_db).rung for name in methods}
        curve_db = np.where(code.decodable, code.flat_threshold_db, np.inf)[0]
        wanted = self.failed("auto").mean()
        self.tables = dict(
            baselines.baselines(self.reported_db, curve_db, self.bler, target, wanted)
        )
        self.rungs |= self.tables | {"oracle": fewest(self.bler, target).rung}

    def select(self, method: str, reported_db: Floats) -> Selection:
        grant, expected = self.grant, self._predictor.expected_bler
        told = grant.repetitions, grant.report_error_db
        bler = [
            expected(method, chunk, np.full(len(chunk), grant.tbs_bits), *told)
            for chunk in _chunks(reported_db)
        ]
        return fewest(np.concatenate(bler), grant.target_bler)

    def failed(self, name: str) -> Floats:
        return baselines.at(self.bler, self.rungs[name])

    def repetitions(self, name: str) -> Floats:
        return np.asarray(np.take(self.grant.repetitions, self.rungs[name]), float)

    def saving(self, name: str) -> float:
        return float(1 - self.repetitions("auto").mean() / self.repetitions(name).mean())

    def over_oracle(self, name: str) -> float:
        return float(self.repetitions(name).mean() / self.repetitions("oracle").mean() - 1)


def _costs(trial: Trial, name: str) -> dict[str, Any]:
    success, repetitions = 1 - trial.failed(name).mean(), trial.repetitions(name).mean()
    return {
        "method": name,
        "success": success,
        "mean_repetitions": repetitions,
        "prb_ms_per_block": trial.prbs * repetitions / success,
        "energy_mj_per_block": TRANSMIT_MW * 1e-3 * repetitions / success,
        "auto_saves": trial.saving(name),
        "over_oracle": trial.over_oracle(name),
    }


def _reversals(trial: Trial, method: str) -> dict[str, Any]:
    """Each subcarrier gains up to 1 dB, which should never add repetitions."""
    reported_db = trial.reported_db[:_PROBED]
    better_db = reported_db + np.random.default_rng(0).random(reported_db.shape)
    more = trial.select(method, better_db).rung > trial.rungs[method][:_PROBED]
    return {"method": method, "channels": len(more), "reversals": more.sum()}


def against_baselines(trial: Trial) -> list[ResultTable]:
    failed, calibration = trial.failed("auto"), []
    for low, high in pairwise(trial.grant.target_bler * np.array([0, 0.1, 0.3, 0.6, 1])):
        inside = (low < trial.expected_bler) & (trial.expected_bler <= high)
        if inside.any():
            expected, met = trial.expected_bler[inside].mean(), failed[inside].mean()
            calibration.append({"channels": inside.sum(), "expected_bler": expected, "bler": met})
    coverage = {"served_share": trial.served_share, "success_of_all": trial.success_of_all}
    return [
        ResultTable(
            "coverage", "Channels for which auto says that it meets the target", [coverage]
        ),
        ResultTable(
            "methods",
            "On those channels; costs are for a delivered block, and tables match auto's BLER",
            [_costs(trial, name) for name in trial.rungs],
        ),
        ResultTable(
            "calibration", "The BLER that auto expects, and the BLER that it gets", calibration
        ),
        ResultTable(
            "order",
            "Channels that got more repetitions once they were made better",
            [_reversals(trial, method) for method in METHODS],
        ),
    ]


def across_scenarios(
    predictor: Predictor, grant: Grant, count: int, error_db: float, seed: int
) -> list[ResultTable]:
    rows = []
    for name, scenario in SCENARIOS.items():
        channels = simulate(scenario, count, error_db, np.random.default_rng(seed))
        trial = Trial(predictor, channels, grant, ["auto"])
        rows.append(
            {
                "scenario": name,
                "served_share": trial.served_share,
                "bler": trial.failed("auto").mean(),
                "mean_repetitions": trial.repetitions("auto").mean(),
                **{table.replace(" ", "_").lower(): trial.saving(table) for table in trial.tables},
                "over_oracle": trial.over_oracle("auto"),
            }
        )
    return [
        ResultTable("scenarios", "auto, and the share of each table's repetitions it saves", rows)
    ]


def for_card(folder: ModelFolder, count: int) -> list[ResultTable]:
    rng = np.random.default_rng([folder.card.seed, 2])
    channels = simulate(SCENARIOS["urban"], count, folder.card.settings["report_error_db"], rng)
    return against_baselines(Trial(Predictor(folder), channels, Grant(), METHODS))
