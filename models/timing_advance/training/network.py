"""`auto`'s network: a distribution over the UE's distance."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu

from models.timing_advance.training.features import FEATURES, Described

_NEAR, _FAR = 4, 4  # components placed from the held TA, and from the RSRP and the cell's size
COMPONENTS = _NEAR + _FAR


class Distribution(NamedTuple):
    """A mixture of logistics, cut off at the mast and thinned by `beyond` past the cell's edge."""

    weight: Tensor  # [queries, components]
    centre_m: Tensor
    scale_m: Tensor
    edge_m: Tensor  # [queries, 1]
    beyond: Tensor  # [queries, 1]

    def below(self, distance_m: Tensor) -> Tensor:
        """The probability of being nearer than each of [queries, points]."""
        points = torch.cat([self.edge_m * 0, self.edge_m, distance_m.clamp(min=0)], 1)
        each = (points.unsqueeze(1) - self.centre_m.unsqueeze(2)) / self.scale_m.unsqueeze(2)
        raw = (self.weight.unsqueeze(1) @ each.sigmoid()).flatten(1)
        mast, edge, rest = raw[:, :1], raw[:, 1:2], raw[:, 2:]
        mass = rest.minimum(edge) - mast + self.beyond * (rest - edge).relu()
        return mass / (edge - mast + self.beyond * (1 - edge)).clamp(min=1e-9)

    def log_probability(self, low_m: Tensor, high_m: Tensor) -> Tensor:
        """Of lying in one step, [queries, 1]; exact in the tails, where `below` rounds off."""
        far_m = torch.full_like(low_m, 1e8)
        lows = torch.cat([low_m.minimum(self.edge_m), low_m.maximum(self.edge_m)], 1)
        highs = torch.cat([high_m.minimum(self.edge_m), high_m.maximum(self.edge_m)], 1)
        lows = torch.cat([lows, low_m * 0, self.edge_m], 1).unsqueeze(2)
        highs = torch.cat([highs, self.edge_m, far_m], 1).unsqueeze(2)
        centre, scale = self.centre_m.unsqueeze(1), self.scale_m.unsqueeze(1)
        low, high = (((ends - centre) / scale).clamp(-25, 25) for ends in (lows, highs))
        each = high.sigmoid() * (-low).sigmoid() * -(low - high).expm1()
        inside, outside, all_inside, all_outside = torch.split(
            (each * self.weight.unsqueeze(1)).sum(2), 1, 1
        )
        total = all_inside + self.beyond * all_outside
        return ((inside + self.beyond * outside) / (total + 1e-6) + 1e-9).log()


class Network(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Linear(FEATURES, width)
        self.hidden = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.last = nn.Linear(width, 3 * COMPONENTS + _NEAR + 1)
        with torch.no_grad():
            self.last.weight *= 0.1

    def forward(self, seen: Described) -> Distribution:
        return distribution(list(self.parameters()), seen)


def distribution(weights: Sequence[Tensor], seen: Described) -> Distribution:
    """`weights` are a `Network`'s parameters, in order."""
    first, *hidden, last = zip(weights[::2], weights[1::2], strict=True)
    state = silu(linear(seen.features, *first))
    for layer in hidden:
        state = state + silu(linear(state, *layer))
    sizes = [COMPONENTS, _NEAR, _NEAR, _NEAR, _FAR, _FAR, 1]
    weight, shift, carry, near, reach, far, beyond = torch.split(
        linear(state, *last).clamp(-12, 12), sizes, 1
    )
    near_m = seen.stride_m * (near + torch.tensor([-2.0, -1, -1, 0])).exp() + 1
    carried_m = seen.drift_m * (carry + torch.tensor([0.0, 1, 0.5, -0.5]))
    anchors_m = torch.cat([seen.implied_m, seen.implied_m, seen.size_m, seen.size_m], 1)
    reach_m = anchors_m * (reach.clamp(max=4) + torch.tensor([-0.2, 0.2, -1, -0.2])).exp()
    return Distribution(
        weight.softmax(1),
        torch.cat([seen.held_m + carried_m + shift * near_m, reach_m], 1),
        torch.cat([near_m, reach_m * (far - 1.5).exp() + 1], 1),
        seen.edge_m,
        (beyond - 2).sigmoid(),
    )
