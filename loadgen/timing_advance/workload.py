"""Each UE asks for its TA, transmits, and reports the TA that the base station then grants.

A UE takes a turn each second of the run, and its own clock moves on by the scenario's period.
"""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from loadgen.client import Client, Connection
from models.errors import InputError, option
from models.reports.results import ResultTable
from models.timing_advance import units
from models.timing_advance.data.tracks import UNTIMED_GAP_S
from models.timing_advance.evaluation import scoring
from models.timing_advance.evaluation.backtest import KEEP
from models.timing_advance.predictor import NEEDED_HISTORY
from models.timing_advance.simulation.simulator import Scenario, simulate

Body = dict[str, Any]

_MOST_TURNS = 5_000_000
_ATTACHED_AT_ONCE = 2000


@dataclass(frozen=True)
class Crowd:
    scenario: Scenario
    cell_ids: list[str]
    ues: int
    bulk: int  # UEs in a request; with 1, they use the single routes
    seed: int


class UeLoad:
    def __init__(self, crowd: Crowd, seconds: float, speed: float, asking: Body) -> None:
        """`asking` has the fields that every question shares, the methods among them."""
        self._crowd, scenario = crowd, crowd.scenario
        self._asking = asking | {"cell_radius_m": scenario.radius_m}
        self._turns, self._turn_s = max(1, round(seconds * speed)), 1 / speed
        self.seconds, self.offered = self._turns * self._turn_s, 2 * self._turns * crowd.ues
        self._granted = max(
            NEEDED_HISTORY.get(asking[key], 1) for key in ("predictor", "validator")
        )
        steps = self._granted + self._turns
        if crowd.ues * steps > _MOST_TURNS:
            lower = f"{option('ues')}, {option('seconds')} or {option('speed')}"
            raise InputError(f"that is over {_MOST_TURNS:,} turns; lower {lower}")
        self._tracks = simulate(scenario, crowd.ues, steps, crowd.seed)
        self._gap_s = UNTIMED_GAP_S if scenario.movement == "scattered" else scenario.period_s
        self._start_s = time.time() - steps * self._gap_s if steps * self._gap_s < 1e9 else 0
        # For each answer: the true distance, both TAs, the confidence and the verdict.
        self._outcomes: list[tuple[float, int, int, float, bool]] = []

    async def prepare(self, client: Client) -> None:
        """Every UE starts with as many granted TAs as the methods need."""

        async def attach(step: int, connection: Connection, ues: range) -> None:
            body = {"requests": self._observations(ues, step)}
            for result in (await connection.call("POST", "/ta/observe/bulk", body))["results"]:
                if "error" in result:
                    raise InputError(f"a UE was refused: {result['error']['message']}")

        for step in range(self._granted):
            await client.each(self._groups(_ATTACHED_AT_ONCE), partial(attach, step))

    async def drive(self, client: Client) -> None:
        for turn in range(self._turns):
            if client.now_s() > client.give_up_s:
                return
            await client.each(self._groups(self._crowd.bulk), partial(self._transmit, client, turn))

    async def clean_up(self, client: Client) -> None:
        cell_ids = self._crowd.cell_ids
        await client.each(cell_ids, lambda link, name: link.call("DELETE", f"/cells/{name}"))

    def tables(self) -> list[ResultTable]:
        if not self._outcomes:
            return []
        true_m, ta_index, held, confidence, accepted = map(
            np.array, zip(*self._outcomes, strict=True)
        )
        scenario, predictor = self._crowd.scenario, self._asking["predictor"]
        step_m = units.step_m(scenario.scs_khz)
        truth = scoring.Truth(true_m, step_m, self._asking["tolerance_cp"] * units.CP_STEPS)
        held_m, used_m = units.to_metres(held, step_m), units.to_metres(ta_index, step_m)
        claimed = confidence if predictor == "auto" else None
        predictors = [
            {"method": KEEP} | scoring.prediction_scores(held_m, truth),
            {"method": predictor} | scoring.prediction_scores(used_m, truth, claimed),
        ]
        verdicts = scoring.validation_scores(accepted, truth.accepts(held_m))
        validators = [{"method": self._asking["validator"]} | verdicts]
        return [
            ResultTable("predictors", f"UEs that use the predicted TA: {scenario}", predictors),
            ResultTable(
                "validators", "UEs that use their held TA if it is called valid", validators
            ),
        ]

    def _groups(self, size: int) -> list[range]:
        ues = range(self._crowd.ues)
        return [ues[start : start + size] for start in ues[::size]]

    def _readings(self, ues: range, step: int) -> list[Body]:
        cell_ids, time_s = self._crowd.cell_ids, self._start_s + step * self._gap_s
        return [
            {
                "cell_id": cell_ids[ue * len(cell_ids) // self._crowd.ues],
                "ue_id": f"ue-{ue}",
                "rsrp_dbm": rsrp_dbm,
                "scs_khz": self._crowd.scenario.scs_khz,
                "time": time_s,
            }
            for ue, rsrp_dbm in zip(ues, self._tracks.rsrp_dbm[ues, step].tolist(), strict=True)
        ]

    def _observations(self, ues: range, step: int) -> list[Body]:
        granted = zip(
            self._readings(ues, step), self._tracks.ta_index[ues, step].tolist(), strict=True
        )
        return [reading | {"ta_index": ta_index} for reading, ta_index in granted]

    async def _transmit(
        self, client: Client, turn: int, connection: Connection, ues: range
    ) -> None:
        async def post(path: str, bodies: list[Body], due_s: float) -> dict[int, Body]:
            """The answers of the UEs that got one."""
            if self._crowd.bulk == 1:
                results = [await connection.post(path, bodies[0], due_s)]
            else:
                reply = await connection.post(f"{path}/bulk", {"requests": bodies}, due_s, len(ues))
                results = reply["results"] if reply else []
            answers = {}
            for ue, result in zip(ues, results, strict=False):
                if result and "error" in result:
                    client.tally.refuse(result["error"]["code"])
                elif result:
                    answers[ue] = result
            return answers

        step, due_s = self._granted + turn, (turn + ues[0] / self._crowd.ues) * self._turn_s
        questions = [reading | self._asking for reading in self._readings(ues, step)]
        for ue, answer in (await post("/ta/predict", questions, due_s)).items():
            if answer["held_ta_index"] is not None:
                told = answer["ta_index"], answer["held_ta_index"], answer["confidence"] or 0
                true_m = self._tracks.distance_m[ue, step]
                self._outcomes.append((true_m, *told, answer["held_ta_valid"]))
        # With a fallback or without, the UE ends up with the true TA.
        receipts = await post("/ta/observe", self._observations(ues, step), client.now_s())
        client.tally.not_durable += sum(not each["durable"] for each in receipts.values())
