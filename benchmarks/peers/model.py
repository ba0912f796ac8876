"""The shipped ONNX model with the least around it: 100 slots in, 200 out, state in a dict.

The peers check nothing, keep no order and store nothing, all of which favours them.
"""

import numpy as np

from models.folders.folder import ModelFolder
from models.rach import layout


class BareModel:
    def __init__(self):
        bytes(16 * 2**20)  # the allocator setting that slotcast gives itself
        folder = ModelFolder.find("rach")
        self.encoder, self.head = folder.session("encoder.onnx"), folder.session("head.onnx")
        self.blank = np.zeros(4 * folder.card.settings["width"], np.float32)
        self.step = layout.describe(54) * layout.STEP_SLOTS
        self.to_slots = layout.interpolation(np.arange(17) * 25, np.arange(200) + 0.5) * 54
        self.states = {}

    def __call__(self, updates):
        cells = len(updates)
        counts = b"".join([bytes(u[name]) for u in updates for name in ("succeeded", "collided")])
        shares = np.frombuffer(counts, np.uint8).reshape(cells, 2, 4, 25).sum(axis=3) / 54
        succeeded, collided = shares.transpose(1, 2, 0)
        steps = np.tile(self.step, (4, cells, 1))
        steps[..., layout.OCCUPIED], steps[..., layout.COLLIDED] = succeeded + collided, collided
        state = np.array([self.states.get(u["cell_id"], self.blank) for u in updates])
        [state] = self.encoder.run(None, {"steps": steps, "state": state})
        leftover = np.zeros((cells, layout.CHANNELS), np.float32)
        knots, congested_by = self.head.run(
            ["shares", "congested_by"], {"state": state, "leftover": leftover}
        )
        forecasts = (knots[:, :2].reshape(-1, 17) @ self.to_slots).round(3).reshape(cells, 2, -1)
        self.states.update(zip([u["cell_id"] for u in updates], state, strict=True))
        return [
            {
                "cell_id": update["cell_id"],
                "next_slot": update["start_slot"] + 100,
                "forecast": {"succeeded": forecast[0], "collided": forecast[1]},
                "congestion": {"flag": probability >= 0.5, "probability": probability},
            }
            for update, forecast, probability in zip(
                updates, forecasts, congested_by[:, 8].tolist(), strict=True
            )
        ]
