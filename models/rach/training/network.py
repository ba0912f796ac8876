"""The served network: an LSTM that takes one step each half second, and a head that reads it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import relu, silu

from models.rach.inputs import TIMED
from models.rach.knots import interpolation
from models.rach.layout import DEMAND_WINDOWS, KNOTS, STEP_MS

SPREAD_KNOTS = 5
_PARTS = TIMED.parts
_SHARES = 2 * _PARTS


class Outputs(NamedTuple):
    shares: Tensor  # [cells, 3, KNOTS]: succeeded, collided and occupied, of the preambles
    hazard_logits: Tensor  # [cells, KNOTS]: first congested slot falls by this knot, if not before
    correlation: Tensor  # [cells, 3, KNOTS]: beta-binomial overdispersion of each series
    log_demand: Tensor  # [cells, 2, DEMAND_WINDOWS]: quantiles of log(demand / capacity + 0.5)
    log_arrivals: Tensor | None = None  # [cells]: the same, of the last step's new devices


class Spread(nn.Module):
    """From a few values for each series [cells, 3 x SPREAD_KNOTS] to `Outputs.correlation`."""

    to_knots: Tensor

    def __init__(self) -> None:
        super().__init__()
        one = interpolation(np.linspace(0, 1, SPREAD_KNOTS), np.linspace(0, 1, KNOTS))
        self.register_buffer("to_knots", torch.kron(torch.eye(3), torch.from_numpy(one)), False)

    def forward(self, spread: Tensor) -> Tensor:
        return (torch.sigmoid(spread @ self.to_knots - 4) * 0.98 + 1e-4).reshape(-1, 3, KNOTS)


class Features(nn.Module):
    """A step's counts, levers and settings as a layer's inputs, each with a range of about one.

    Logarithms let one network resolve an almost idle cell and an almost full one.
    """

    size = 40
    to_logs: Tensor
    floors: Tensor
    centres: Tensor
    scales: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Of each part's occupied and idle shares; of the step's occupied, collided and succeeded
        # shares; and of the pass probability.
        to_logs = torch.zeros(_SHARES + 2, _SHARES + 4)
        to_logs[:_PARTS, :_SHARES] = torch.cat([torch.eye(_PARTS), -torch.eye(_PARTS)], 1)
        to_logs[:_PARTS, _SHARES : _SHARES + 3] = torch.tensor([1, 0, 1]) / _PARTS
        to_logs[_PARTS:_SHARES, _SHARES : _SHARES + 3] = torch.tensor([0, 1, -1]) / _PARTS
        to_logs[_SHARES, -1] = -1
        floors = [0.003] * _PARTS + [1.002] * _PARTS + [1e-4, 1e-3, 3e-3, 1.03]
        centres_and_scales = (
            [(0.25, 4)] * _PARTS + [(0.1, 4)] * _PARTS + [(0, 2), (0, 0.4)]  # shares, levers
            + [(-2, 0.7)] * _PARTS + [(-0.5, 0.7)] * _PARTS + [(-2.5, 0.5), (-4, 0.5), (-2.5, 0.6)]
            + [(0, 1)] + [(0.5, 3)] * _PARTS  # the pass probability; loads
            + [(3, 0.05), (3.7, 1), (2.3, 0.5), (3.7, 0.7), (4.4, 0.8), (0, 0.6), (0, 0.5)]
            + [(0.5, 1)] * 5 + [(0, 2)] * 2
        )  # fmt: skip
        centres, scales = zip(*centres_and_scales, strict=True)
        constants = {"to_logs": to_logs, "floors": floors, "centres": centres, "scales": scales}
        for name, values in constants.items():
            self.register_buffer(name, torch.as_tensor(values, dtype=torch.float32), False)

    def forward(self, shares: Tensor, levers: Tensor, settings: Tensor, extra: Tensor) -> Tensor:
        """`shares` is [..., 2 x parts]; `settings` are a row's channels from PER_CAPACITY on."""
        means = torch.cat([shares, levers], -1)
        logs = torch.log((means @ self.to_logs + self.floors).clamp(min=1e-4))
        loads = torch.tanh(shares[..., :_PARTS] * settings[..., :1] * 0.7)
        return (torch.cat([means, logs, loads, settings, extra], -1) - self.centres) * self.scales


def _split(rows: Tensor) -> tuple[Tensor, ...]:
    """Rows of channels as each part's shares, the step's fill, its levers (all three over a whole
    step's slots), the last update's levers, and the settings."""
    sizes = [TIMED.summed_channels, 1, 2, TIMED.channels - TIMED.PER_CAPACITY]
    summed, step_slots, last_levers, settings = torch.split(rows, sizes, -1)
    shares, fill, levers = torch.split(summed / step_slots, [_SHARES, 1, 2], -1)
    return (shares * _PARTS).clamp(0, 1), fill, levers, last_levers, settings


class Encoder(nn.Module):
    """Its state is all that FLSP keeps of a cell: the LSTM's, then the last step's shares."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sizes = [width, width, _SHARES]
        self.features = Features()
        self.reader = nn.Linear(Features.size, width)
        self.lstm = nn.LSTM(width, width)
        with torch.no_grad():
            # Start with memories of many lengths (chrono initialisation).
            forget = torch.empty(width).uniform_(0, 3)
            self.lstm.get_parameter("bias_ih_l0")[: 2 * width] = torch.cat([-forget, forget])

    def unroll(self, steps: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The output and the shares at each step [steps, cells, ...], and the last state."""
        shares, _, levers, _, settings = _split(steps)
        inputs = self.features(shares, levers, settings, levers[..., :1].expand_as(levers) * levers)
        hidden, cell, _ = torch.split(state[None], self.sizes, -1)
        outputs, (hidden, cell) = self.lstm(silu(self.reader(inputs)), (hidden, cell))
        return outputs, shares, torch.cat([hidden, cell, shares[-1:]], -1)[0]

    def forward(self, steps: Tensor, state: Tensor) -> Tensor:
        """Advance `state` by `steps` [steps, cells, channels]."""
        return self.unroll(steps, state)[2]


class Latest(nn.Module):
    """The shares of four parts that end now, from the last whole step and the unfinished one.

    Each overlaps two neighbours among five stored parts. The candidates are laid side by side,
    because ONNX Runtime is slow at a small matrix for each cell.
    """

    pick: Tensor
    add_up: Tensor
    offset: Tensor
    start: Tensor

    def __init__(self) -> None:
        super().__init__()
        series, part, offset = torch.cartesian_prod(*map(torch.arange, (2, _PARTS, _PARTS + 1))).T
        source = part + offset  # counted over both steps
        column = source // _PARTS * _SHARES + series * _PARTS + source % _PARTS
        constants = {
            "pick": torch.eye(2 * _SHARES)[:, column],
            "add_up": torch.eye(_SHARES)[series * _PARTS + part],
            "offset": offset,
            "start": source - _PARTS,
        }
        for name, values in constants.items():
            self.register_buffer(name, values.float(), False)

    def forward(self, before: Tensor, since: Tensor, fill: Tensor) -> Tensor:
        now = fill * _PARTS
        weights = relu(1 - (now - self.offset).abs()) / (now - self.start).clamp(1e-4, 1)
        return ((torch.cat([before, since], -1) @ self.pick * weights) @ self.add_up).clamp(max=1)


class Head(nn.Module):
    """Emits the whole horizon at once, from the LSTM and the latest half second of counts."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inputs, wide = width + Features.size, width * 5 // 3
        self.latest, self.features, self.spread = Latest(), Features(), Spread()
        self.first, self.second = nn.Linear(inputs, wide), nn.Linear(wide, wide)
        self.level = nn.Linear(inputs, KNOTS, bias=False)
        self.sizes = [KNOTS, KNOTS, KNOTS, 3 * SPREAD_KNOTS, 2 * DEMAND_WINDOWS, 1]
        self.output = nn.Linear(wide, sum(self.sizes))

    def forward(self, hidden: Tensor, before: Tensor, leftover: Tensor) -> Outputs:
        """Each argument has a row for each cell; `before` is the last whole step's shares."""
        since, fill, _, levers, settings = _split(leftover)
        phase = torch.cat([fill, fill.sqrt()], -1)
        inputs = self.features(self.latest(before, since, fill), levers, settings, phase)
        inputs = torch.cat([hidden, inputs], -1)
        x = silu(self.first(inputs))
        x = x + silu(self.second(x))
        busy, clash, hazard, spread, demand, arrivals = torch.split(self.output(x), self.sizes, -1)
        occupied = torch.sigmoid(busy + self.level(inputs))
        collided = occupied * torch.sigmoid(clash)
        return Outputs(
            shares=torch.cat([occupied - collided, collided, occupied], 1).reshape(-1, 3, KNOTS),
            hazard_logits=hazard * 2 - 5,
            correlation=self.spread(spread),
            log_demand=demand.reshape(-1, 2, DEMAND_WINDOWS),
            log_arrivals=arrivals.reshape(-1),
        )


class Network(nn.Module):
    steps = TIMED

    def __init__(self, width: int) -> None:
        super().__init__()
        self.settings = {"width": width, "step_ms": STEP_MS}
        self.encoder, self.head = Encoder(width), Head(width)
        self.state_floats = sum(self.encoder.sizes)

    def forward(self, state: Tensor, leftover: Tensor) -> Outputs:
        hidden, _, before = torch.split(state, self.encoder.sizes, -1)
        outputs: Outputs = self.head(hidden, before, leftover)
        return outputs

    def through(
        self, steps: Tensor, state: Tensor, steps_seen: Tensor, leftover: Tensor
    ) -> tuple[Outputs, Tensor]:
        """A training window's forecasts, cell by cell, and the state at its end."""
        *by_step, after = self.encoder.unroll(steps, state)
        hidden, _, before = torch.split(state[None], self.encoder.sizes, -1)
        cells = len(state)
        at = (steps_seen.long() * cells + torch.arange(cells)[:, None]).flatten()
        seen = (
            torch.cat(pair).flatten(0, 1).index_select(0, at)
            for pair in zip((hidden, before), by_step, strict=True)
        )
        return self.head(*seen, leftover.flatten(0, 1)), after
