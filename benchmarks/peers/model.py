"""The shipped predictor with the least around it: 100 slots in, 200 out, state in a dict.

The peers check nothing, keep no order, store nothing, learn no timetable and raise no event, all
of which favours them.
"""

import numpy as np

from models.folders.folder import ModelFolder
from models.rach import layout
from models.rach.predictor import FreshSlots, Predictor

SERIES = ("succeeded", "collided")


class BareModel:
    def __init__(self):
        bytes(16 * 2**20)  # the allocator setting that slotcast gives itself
        self.predictor = Predictor(ModelFolder.find("rach"))
        [self.blank] = self.predictor.blank(1)
        self.conditions = np.tile(layout.conditions(54), (2000, 1))
        self.states = {}

    def _forecast(self, cell_ids, counts):
        """From succeeded and then collided, cell after cell, as bytes."""
        cells = len(cell_ids)
        values = np.frombuffer(counts, np.uint8).astype(np.float32).reshape(2, -1)
        values[0] += values[1]
        slots = np.full(cells, 100)
        fresh = FreshSlots(values, slots.cumsum(), slots, self.conditions[:cells])
        states = np.array([self.states.get(name, self.blank) for name in cell_ids])
        states, forecast = self.predictor.update(states, fresh)
        self.states.update(zip(cell_ids, states, strict=True))
        return forecast.counts(200, series=2), forecast.probability(200)

    def __call__(self, updates):
        counts = b"".join([bytes(update[name]) for name in SERIES for update in updates])
        forecasts, probabilities = self._forecast([each["cell_id"] for each in updates], counts)
        return [
            {
                "cell_id": update["cell_id"],
                "next_slot": update["start_slot"] + 100,
                "forecast": {"succeeded": forecast[0], "collided": forecast[1]},
                "congestion": {"flag": probability >= 0.5, "probability": probability},
            }
            for update, forecast, probability in zip(
                updates, forecasts, probabilities.tolist(), strict=True
            )
        ]

    def columns(self, body):
        cell_ids = body["cell_id"]
        forecasts, probabilities = self._forecast(cell_ids, body["succeeded"] + body["collided"])
        return {
            "cell_id": cell_ids,
            "next_slot": [body["start_slot"] + 100] * len(cell_ids),
            "forecast": {name: forecasts[:, at].tobytes() for at, name in enumerate(SERIES)},
            "congestion": {
                "flag": (probabilities >= 0.5).tolist(),
                "probability": probabilities.tolist(),
            },
        }
