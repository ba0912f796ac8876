"""The LSTM, the DenseNet head and the burst detector."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from models.rach import layout
from models.rach.layout import DEMAND_WINDOWS, KNOTS, STEP_SLOTS

FEATURES = 16
SPREAD_KNOTS = 5


def features(sums: Tensor) -> Tensor:
    """Channel sums [..., CHANNELS] to inputs [..., FEATURES], scaled down for a partial step.

    Logarithms let one network resolve an almost idle cell and an almost full one.
    """
    slots = sums[..., layout.SLOTS, None]
    mean = sums / slots.clamp(min=1)
    occupied, collided = mean[..., layout.OCCUPIED, None], mean[..., layout.COLLIDED, None]
    succeeded = occupied * mean[..., layout.SPLIT_KNOWN, None] - collided
    shares = torch.cat([occupied, collided, succeeded], -1)
    rest = 1 - torch.cat([occupied, mean[..., layout.BARRED, None]], -1)
    logs = torch.log(torch.cat([shares, rest], -1).clamp(min=0) + 0.005)
    inputs = torch.cat([shares * 4 - 1, logs * 0.5 + 0.7, mean[..., layout.SLOTS :]], -1)
    return inputs * torch.sqrt(slots / STEP_SLOTS)


class Encoder(nn.Module):
    """Two LSTM layers, one step per 25 slots. Its state is all that FLSP keeps of a cell."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lower = nn.LSTM(FEATURES, width)
        self.upper = nn.LSTM(width, width)
        with torch.no_grad():
            for layer in (self.lower, self.upper):
                # Start with memories of many lengths (chrono initialisation).
                forget = torch.empty(width).uniform_(0, 3.5)
                layer.get_parameter("bias_ih_l0")[: 2 * width] = torch.cat([-forget, forget])

    def unroll(self, steps: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Both layers' outputs at each step [steps, cells, 2 * width], and the last state."""
        h_lower, h_upper, c_lower, c_upper = state[None].chunk(4, dim=-1)
        lower, (h_lower, c_lower) = self.lower(features(steps), (h_lower, c_lower))
        upper, (h_upper, c_upper) = self.upper(lower, (h_upper, c_upper))
        return torch.cat([lower, upper], -1), torch.cat([h_lower, h_upper, c_lower, c_upper], -1)[0]

    def forward(self, steps: Tensor, state: Tensor) -> Tensor:
        """Advance `state` [cells, 4 * width] by `steps` [steps, cells, CHANNELS]."""
        return self.unroll(steps, state)[1]


class Outputs(NamedTuple):
    shares: Tensor  # [cells, 3, KNOTS]: succeeded, collided and occupied, of the preambles
    hazard_logits: Tensor  # [cells, KNOTS]: first congested slot falls by this knot, if not before
    correlation: Tensor  # [cells, 3, KNOTS]: beta-binomial overdispersion of each series
    log_demand: Tensor  # [cells, 2, DEMAND_WINDOWS]: quantiles of log(demand / capacity + 0.5)


class Head(nn.Module):
    """Emits the whole horizon at once, from the LSTM and the slots that do not yet fill a step."""

    spread_to_knots: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        inputs, growth = 2 * width + FEATURES, width * 3 // 2
        self.dense = nn.ModuleList(nn.Linear(inputs + i * growth, growth) for i in range(2))
        self.sizes = [KNOTS, KNOTS, 3 * SPREAD_KNOTS, 2 * DEMAND_WINDOWS]
        self.forecaster = nn.Linear(inputs + 2 * growth, sum(self.sizes))
        self.detector = nn.Sequential(
            nn.Linear(inputs + 2 * growth, width // 2), nn.SiLU(), nn.Linear(width // 2, KNOTS)
        )
        spread = layout.interpolation(np.linspace(0, 1, SPREAD_KNOTS), np.linspace(0, 1, KNOTS))
        self.register_buffer("spread_to_knots", torch.from_numpy(spread))

    def forward(self, hidden: Tensor, leftover: Tensor) -> Outputs:
        """`hidden` is [cells, 2 * width]; `leftover` is channel sums, [cells, CHANNELS]."""
        x = torch.cat([hidden, features(leftover)], -1)
        for layer in self.dense:
            x = torch.cat([x, silu(layer(x))], -1)
        busy, clash, spread, demand = self.forecaster(x).split(self.sizes, -1)
        occupied = torch.sigmoid(busy - 1)
        collided = occupied * torch.sigmoid(clash - 1)
        spread = spread.reshape(-1, 3, SPREAD_KNOTS) @ self.spread_to_knots
        return Outputs(
            shares=torch.stack([occupied - collided, collided, occupied], 1),
            hazard_logits=self.detector(x) * 2 - 5,
            correlation=torch.sigmoid(spread - 4) * 0.98 + 1e-4,
            log_demand=demand.reshape(-1, 2, DEMAND_WINDOWS),
        )


class Network(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.encoder = Encoder(width)
        self.head = Head(width)
        self.state_floats = 4 * width

    def through(
        self, steps: Tensor, state: Tensor, steps_seen: Tensor, leftover: Tensor
    ) -> tuple[Outputs, Tensor]:
        """A training window's forecasts, cell by cell, and the state at its end."""
        hidden, after = self.encoder.unroll(steps, state)
        hidden = torch.cat([state[None, :, : 2 * self.width], hidden])
        seen = hidden[steps_seen.long(), torch.arange(len(state))[:, None]]
        return self.head(seen.flatten(0, 1), leftover.flatten(0, 1)), after
