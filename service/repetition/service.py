"""Repetitions as an object that knows no transport. It keeps no state."""

from collections import defaultdict

import numpy as np

from models.repetition.grants import ladder
from models.repetition.predictor import Predictor, fewest
from service.errors import ApiError
from service.repetition.metrics import RepetitionMetrics
from service.repetition.schemas import Answer, RepetitionRequest
from service.runtime import Runtime
from service.state.rounds import Batcher

# In RACH updates, so that a round of slow methods does not hold up the event loop.
_COST = {"auto": 1, "lut": 1, "svm-linear": 1, "svm-rbf": 2, "knn": 8}


class RepetitionService:
    """Selections that arrive together get one model call for each method and list length."""

    def __init__(self, runtime: Runtime) -> None:
        self._predictor = Predictor(runtime.model_folder("repetition"))
        self._metrics = RepetitionMetrics(runtime.registry)
        self._batcher: Batcher[RepetitionRequest, Answer] = Batcher(self._run)

    async def select(self, request: RepetitionRequest) -> Answer:
        answer = await self._batcher.join(request, _COST[request.method])
        self._metrics.count(answer)
        return answer

    async def _run(self, requests: list[RepetitionRequest]) -> list[Answer | ApiError]:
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
        usual_db = self._predictor.usual_error_db
        bler = self._predictor.expected_bler(
            method,
            np.array([each.sinr_db for each in requests]),
            np.array([each.tbs_bits for each in requests]),
            np.array(padded),
            [
                usual_db if each.report_error_db is None else each.report_error_db
                for each in requests
            ],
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
