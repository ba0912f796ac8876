"""Answers the selections that arrive together, with one model call for each kind."""

from collections import defaultdict
from itertools import count
from typing import Any

import numpy as np

from models.repetition.grants import ladder
from models.repetition.predictor import Predictor, fewest
from service.repetition.schemas import RepetitionRequest
from service.state.rounds import Rounds

Answer = dict[str, Any]

# In RACH updates, so that a round of slow methods does not hold up the event loop.
_COST = {"auto": 1, "lut": 1, "svm-linear": 1, "svm-rbf": 2, "knn": 8}


class Selector:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._rounds: Rounds[RepetitionRequest, Answer] = Rounds(self._run)
        self._tickets = count()

    async def select(self, request: RepetitionRequest) -> Answer:
        key = str(next(self._tickets))  # requests share no state, so any may share a round
        [answer] = await self._rounds.submit([key], [request], [_COST[request.method]])
        return answer

    async def _run(self, _keys: list[str], requests: list[RepetitionRequest]) -> list[Answer]:
        kinds: dict[tuple[str, int], list[int]] = defaultdict(list)
        for place, request in enumerate(requests):
            kinds[request.method, len(request.sinr_db)].append(place)
        answers: dict[int, Answer] = {}
        for (method, _), places in kinds.items():
            alike = self._answer(method, [requests[place] for place in places])
            answers.update(zip(places, alike, strict=True))
        return [answers[place] for place in range(len(requests))]

    def _answer(self, method: str, requests: list[RepetitionRequest]) -> list[Answer]:
        ladders = [ladder(each.ce_mode, each.configured_max_repetitions) for each in requests]
        rungs = max(len(counts) for counts, _ in ladders)
        padded = [counts + counts[-1:] * (rungs - len(counts)) for counts, _ in ladders]
        bler = self._predictor.expected_bler(
            method,
            np.array([each.sinr_db for each in requests]),
            np.array([each.tbs_bits for each in requests]),
            np.array(padded),
        )
        chosen = fewest(bler, [each.target_bler for each in requests])
        answers = []
        for (counts, modes), rung, expected_bler, meets_target in zip(
            ladders, *(column.tolist() for column in chosen), strict=True
        ):
            rung = min(rung, len(counts) - 1)
            answers.append(
                {
                    "repetitions": counts[rung],
                    "ce_mode": modes[rung],
                    "expected_bler": expected_bler,
                    "meets_target": meets_target,
                    "method": method,
                    "model": self._predictor.fingerprint,
                }
            )
        return answers
