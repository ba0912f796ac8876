"""Each UE asks for its TA, transmits, and reports the TA that the base station then grants.

A UE takes a turn each second of the run, and its own clock moves on by the scenario's period.
"""

import time
from functools import partial
from typing import Any

import numpy as np

from loadgen.client import Client, Connection
from models.errors import InputError
from models.reports.results import ResultTable
from models.timing_advance import units
from models.timing_advance.evaluation import scoring
from models.timing_advance.evaluation.backtest import KEEP
from models.timing_advance.predictor import NEEDED_HISTORY
from models.timing_advance.simulation.simulator import Scenario, simulate

_SCATTERED_GAP_S = 3600  # long enough to be anywhere in the cell
_MOST_TURNS = 5_000_000


class UeLoad:
    def __init__(
        self,
        scenario: Scenario,
        cell_ids: list[str],
        ues: int,
        seconds: float,
        speed: float,
        methods: dict[str, str],
        seed: int,
    ) -> None:
        self._scenario, self._cell_ids, self._ues, self._methods = scenario, cell_ids, ues, methods
        self._turns, self._turn_s = max(1, round(seconds * speed)), 1 / speed
        self.seconds, self.offered = self._turns * self._turn_s, 2 * self._turns * ues
        self._granted = max(NEEDED_HISTORY.get(method, 1) for method in methods.values())
        steps = self._granted + self._turns
        if ues * steps > _MOST_TURNS:
            raise InputError(
                f"that is over {_MOST_TURNS:,} turns; lower --ues, --seconds or --speed"
            )
        self._tracks = simulate(scenario, ues, steps, seed)
        self._gap_s = _SCATTERED_GAP_S if scenario.movement == "scattered" else scenario.period_s
        self._start_s = time.time() - steps * self._gap_s if steps * self._gap_s < 1e9 else 0
        # For each answer: the true distance, both TAs, the confidence and the verdict.
        self._outcomes: list[tuple[float, int, int, float, bool]] = []

    async def prepare(self, client: Client) -> None:
        """Every UE starts with as many granted TAs as the methods need."""

        async def attach(connection: Connection, ue: int) -> None:
            for step in range(self._granted):
                await connection.call("POST", "/ta/observe", self._observation(ue, step))

        await client.each(range(self._ues), attach)

    async def drive(self, client: Client) -> None:
        for turn in range(self._turns):
            if client.now_s() > client.give_up_s:
                return
            await client.each(range(self._ues), partial(self._transmit, client, turn))

    async def clean_up(self, client: Client) -> None:
        await client.each(self._cell_ids, lambda link, name: link.call("DELETE", f"/cells/{name}"))

    def tables(self) -> list[ResultTable]:
        if not self._outcomes:
            return []
        true_m, ta_index, held, confidence, accepted = map(
            np.array, zip(*self._outcomes, strict=True)
        )
        step_m = units.step_m(self._scenario.scs_khz)
        held_m, used_m = units.to_metres(held, step_m), units.to_metres(ta_index, step_m)
        valid = scoring.within_tolerance(held_m, true_m, step_m)
        claimed = confidence if self._methods["predictor"] == "auto" else None
        predictors = [
            {"method": KEEP} | scoring.prediction_scores(held_m, true_m, step_m),
            {"method": self._methods["predictor"]}
            | scoring.prediction_scores(used_m, true_m, step_m, claimed),
        ]
        validators = [
            {"method": self._methods["validator"]} | scoring.validation_scores(accepted, valid)
        ]
        return [
            ResultTable(
                "predictors", f"UEs that use the predicted TA: {self._scenario}", predictors
            ),
            ResultTable(
                "validators", "UEs that use their held TA if it is called valid", validators
            ),
        ]

    def _reading(self, ue: int, step: int) -> dict[str, Any]:
        return {
            "cell_id": self._cell_ids[ue % len(self._cell_ids)],
            "ue_id": f"ue-{ue}",
            "rsrp_dbm": self._tracks.rsrp_dbm[ue, step],
            "scs_khz": self._scenario.scs_khz,
            "time": self._start_s + step * self._gap_s,
        }

    def _observation(self, ue: int, step: int) -> dict[str, Any]:
        return self._reading(ue, step) | {"ta_index": self._tracks.ta_index[ue, step]}

    async def _transmit(self, client: Client, turn: int, connection: Connection, ue: int) -> None:
        step, due_s = self._granted + turn, (turn + ue / self._ues) * self._turn_s
        question = (
            self._reading(ue, step) | self._methods | {"cell_radius_m": self._scenario.radius_m}
        )
        answer = await connection.post("/ta/predict", question, due_s)
        if answer and answer["held_ta_index"] is not None:
            told = answer["ta_index"], answer["held_ta_index"], answer["confidence"] or 0
            self._outcomes.append(
                (self._tracks.distance_m[ue, step], *told, answer["held_ta_valid"])
            )
        # With a fallback or without, the UE ends up with the true TA.
        observed = await connection.post("/ta/observe", self._observation(ue, step), client.now_s())
        client.tally.not_durable += bool(observed) and not observed["durable"]
