"""The FLSP paper's own networks: a recursive forecaster, and a burst detector that reads it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, relu

from models.rach.inputs import SLOTTED
from models.rach.layout import DEMAND_WINDOWS, KNOTS
from models.rach.training.network import SPREAD_KNOTS, Outputs, Spread

CHANNELS, STEP_SLOTS, FEATURES = SLOTTED.channels, SLOTTED.STEP_SLOTS, 16
FRESH_STEPS = 4  # the detector's chunk starts with the last 100 slots
_FRESH_FLOATS = FRESH_STEPS * CHANNELS
_SETTINGS = CHANNELS - SLOTTED.SLOTS
_DETECTOR_WIDTH = 128


def features(sums: Tensor) -> Tensor:
    """Channel sums [..., CHANNELS] to inputs [..., FEATURES]. Logarithms let one network resolve
    an almost idle cell and an almost full one."""
    mean = sums / STEP_SLOTS
    occupied, collided = mean[..., SLOTTED.OCCUPIED, None], mean[..., SLOTTED.COLLIDED, None]
    succeeded = occupied * mean[..., SLOTTED.SPLIT_KNOWN, None] - collided
    shares = torch.cat([occupied, collided, succeeded], -1)
    rest = 1 - torch.cat([occupied, mean[..., SLOTTED.BARRED, None]], -1)
    logs = torch.log(torch.cat([shares, rest], -1).clamp(min=0) + 0.005)
    return torch.cat([shares * 4 - 1, logs * 0.5 + 0.7, mean[..., SLOTTED.SLOTS :]], -1)


class Encoder(nn.Module):
    """Two recurrent layers. A state is their memory, then the last FRESH_STEPS steps."""

    def __init__(self, width: int, rnn: str) -> None:
        super().__init__()
        self.layers = {"lstm": nn.LSTM, "gru": nn.GRU}[rnn](FEATURES, width, num_layers=2)
        self.is_lstm = rnn == "lstm"
        self.memory_sizes = [width] * (4 if self.is_lstm else 2)  # both h, then both c
        with torch.no_grad():
            for layer in range(2):
                # Start with memories of many lengths. In both kinds, the second gate keeps them.
                bias = self.layers.get_parameter(f"bias_ih_l{layer}")
                keep = bias[width : 2 * width].uniform_(0, 2.5)
                if self.is_lstm:
                    bias[:width] = -keep

    def split(self, state: Tensor) -> tuple[list[Tensor], Tensor]:
        """The memory's parts [cells, width], and the last steps [cells, FRESH_STEPS, CHANNELS]."""
        *memory, fresh = torch.split(state, [*self.memory_sizes, _FRESH_FLOATS], -1)
        return memory, fresh.reshape(-1, FRESH_STEPS, CHANNELS)

    def forward(self, steps: Tensor, state: Tensor) -> Tensor:
        """Advance `state` by real `steps` [steps, cells, CHANNELS]: Algorithm 1, lines 10 to 14."""
        memory, fresh = self.split(state)
        if self.is_lstm:
            _, both = self.layers(features(steps), torch.stack(memory).chunk(2))
            after = torch.cat(both)
        else:
            _, after = self.layers(features(steps), torch.stack(memory))
        fresh = torch.cat([fresh, steps.transpose(0, 1)], 1)[:, -FRESH_STEPS:]
        return torch.cat([after.transpose(0, 1).flatten(1), fresh.flatten(1)], -1)

    def step(self, inputs: Tensor, memory: list[Tensor]) -> list[Tensor]:
        """One step of `layers`, written out: torch's own gives `c` only at a sequence's end."""
        hidden, cells = [], []
        for layer, (w_input, w_hidden, b_input, b_hidden) in enumerate(self.layers.all_weights):
            new, old = linear(inputs, w_input, b_input), linear(memory[layer], w_hidden, b_hidden)
            if self.is_lstm:
                enter, forget, value, leave = torch.split(new + old, self.memory_sizes, -1)
                cells.append(forget.sigmoid() * memory[2 + layer] + enter.sigmoid() * value.tanh())
                inputs = leave.sigmoid() * cells[-1].tanh()
            else:
                x, h = (torch.split(gates, self.memory_sizes[:1] * 3, -1) for gates in (new, old))
                value = (x[2] + (x[0] + h[0]).sigmoid() * h[2]).tanh()
                inputs = value + (x[1] + h[1]).sigmoid() * (memory[layer] - value)
            hidden.append(inputs)
        return hidden + cells


class DenseNet(nn.Module):
    """From the upper layer's output to the next step's occupied and collided shares."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dense = nn.ModuleList(nn.Linear(i * width, width) for i in (1, 2))
        self.output = nn.Linear(3 * width, 2)
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden: Tensor) -> Tensor:
        x = self.dropout(hidden)
        for layer in self.dense:
            x = torch.cat([x, self.dropout(relu(layer(x)))], -1)
        occupied, collided_part = torch.split(torch.sigmoid(self.output(x) - 1), [1, 1], -1)
        return torch.cat([occupied, occupied * collided_part], -1)


class Detector(nn.Module):
    """Two layers on a chunk. Beyond the paper, they also give the intervals and the demand."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.sizes = [KNOTS, 3 * SPREAD_KNOTS, 2 * DEMAND_WINDOWS]
        self.layers = nn.Sequential(
            nn.Linear(4 * (FRESH_STEPS + KNOTS) + _SETTINGS, _DETECTOR_WIDTH),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(_DETECTOR_WIDTH, sum(self.sizes)),
        )
        self.spread = Spread()

    def forward(self, chunk: Tensor, settings: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`chunk` is shares, [cells, FRESH_STEPS + KNOTS, 2]. Gives the next three `Outputs`."""
        shares = chunk.flatten(1)
        inputs = [shares * 4 - 1, torch.log(shares.clamp(min=0) + 0.005) * 0.5 + 0.7, settings]
        hazard, spread, demand = self.layers(torch.cat(inputs, -1)).split(self.sizes, -1)
        return hazard * 2 - 5, self.spread(spread), demand.reshape(-1, 2, DEMAND_WINDOWS)


def _at_knots(step_means: Tensor, held_slots: Tensor) -> Tensor:
    """Means [cells, KNOTS, 2] of steps that began `held_slots` ago, read at the knots from now."""
    index = torch.arange(KNOTS, device=step_means.device).float()
    position = (index + held_slots / STEP_SLOTS - 0.5).clamp(0, KNOTS - 1)
    return relu(1 - (position[..., None] - index).abs()) @ step_means


class PaperNetwork(nn.Module):
    steps = SLOTTED

    def __init__(self, width: int, rnn: str, dropout: float) -> None:
        super().__init__()
        self.settings = {"preset": "paper", "width": width, "rnn": rnn, "dropout": dropout}
        self.encoder = Encoder(width, rnn)
        self.dense_net = DenseNet(width, dropout)
        self.detector = Detector(dropout)
        self.state_floats = sum(self.encoder.memory_sizes) + _FRESH_FLOATS

    def recurse(self, memory: list[Tensor], leftover: Tensor, settings: Tensor) -> Tensor:
        """Each step's forecast is the next one's input: Algorithm 1, lines 15 to 17.

        The first completes the unfinished step, `leftover`. Gives shares, [cells, KNOTS, 2].
        """
        split_known = settings[:, SLOTTED.SPLIT_KNOWN - SLOTTED.SLOTS, None]
        reported = torch.cat([torch.ones_like(split_known), split_known], -1)
        shares = [self.dense_net(memory[1])]
        for step in range(KNOTS - 1):
            slot = torch.cat([shares[-1] * reported, settings], -1)
            if step == 0:
                sums = leftover + slot * (STEP_SLOTS - leftover[:, SLOTTED.SLOTS, None])
            else:
                sums = slot * STEP_SLOTS
            memory = self.encoder.step(features(sums), memory)
            shares.append(self.dense_net(memory[1]))
        return torch.stack(shares, 1)

    def forward(self, state: Tensor, leftover: Tensor) -> Outputs:
        """Forecast from a copy of `state`, so that no forecast ever enters what is kept."""
        memory, fresh = self.encoder.split(state)
        latest = fresh[:, -1] + leftover
        settings = latest[:, SLOTTED.SLOTS :] / latest[:, SLOTTED.SLOTS, None].clamp(min=1)
        knots = _at_knots(
            self.recurse(memory, leftover, settings), leftover[:, SLOTTED.SLOTS, None]
        )
        # The detector is a network apart: its errors do not train the forecaster.
        chunk = torch.cat([fresh[..., : SLOTTED.SLOTS] / STEP_SLOTS, knots.detach()], 1)
        occupied, collided = knots[..., SLOTTED.OCCUPIED], knots[..., SLOTTED.COLLIDED]
        shares = torch.stack([relu(occupied - collided), collided, occupied], 1)
        return Outputs(shares, *self.detector(chunk, settings))

    def through(
        self, steps: Tensor, state: Tensor, steps_seen: Tensor, leftover: Tensor
    ) -> tuple[Outputs, Tensor]:
        """As `Network.through`."""
        memory, fresh = self.encoder.split(state)
        memories = [memory]
        for inputs in features(steps):
            memories.append(self.encoder.step(inputs, memories[-1]))
        recent = torch.cat([fresh.transpose(0, 1), steps]).unfold(0, FRESH_STEPS, 1)
        parts = [torch.stack(part) for part in zip(*memories, strict=True)]
        states = torch.cat([*parts, recent.transpose(2, 3).flatten(2)], -1)
        seen = states[steps_seen.long(), torch.arange(len(state), device=state.device)[:, None]]
        return self(seen.flatten(0, 1), leftover.flatten(0, 1)), states[-1]
