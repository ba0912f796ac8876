"""`auto`: a distribution over the UE's distance, and the decisions that follow from it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from models.timing_advance import queries
from models.timing_advance.training.features import FEATURES, SETTING, Described, describe
from models.timing_advance.units import MAX_TA_INDEX, TOLERANCE_STEPS

THRESHOLD_RANGE = (0.4, 0.98)
_NEAR, _FAR = 4, 4  # components placed from the held TA, and from the RSRP and the cell's size
_SEARCH_STEPS = 12  # either side of the best first guess
_EXACTNESS = 0.05  # the most confidence that is given up to be exactly right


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
        self.last = nn.Linear(width, 3 * (_NEAR + _FAR) + _NEAR + 1)
        self.threshold = nn.Sequential(
            nn.Linear(SETTING, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
        )
        with torch.no_grad():
            self.last.weight *= 0.1

    def distribution(self, seen: Described) -> Distribution:
        state = nn.functional.silu(self.first(seen.features))
        for layer in self.hidden:
            state = state + nn.functional.silu(layer(state))
        sizes = [_NEAR + _FAR, _NEAR, _NEAR, _NEAR, _FAR, _FAR, 1]
        weight, shift, carry, near, reach, far, beyond = (
            self.last(state).clamp(-12, 12).split(sizes, 1)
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

    def forward(self, rows: Tensor) -> Tensor:
        """[queries, 4]: the best TA, the probability that it is right, the probability that the
        held TA is right, and how high that must be for the held TA to be used."""
        seen = describe(rows)
        spread = self.distribution(seen)
        step_m, reach = rows[:, queries.STEP].unsqueeze(1), TOLERANCE_STEPS

        # First guesses: the held TA, the components, their mean, and the windows at both ends.
        mean_m = (spread.weight * spread.centre_m).sum(1, keepdim=True)
        ends_m = [reach * step_m, seen.size_m - reach * step_m]
        guesses_m = torch.cat([seen.held_m, spread.centre_m, mean_m, *ends_m], 1)
        guesses = (guesses_m / step_m).floor().clamp(0, MAX_TA_INDEX)
        bounds = torch.cat([guesses + (0.5 - reach), guesses + (0.5 + reach)], 1)
        lower, upper = torch.split(spread.below(bounds * step_m), _NEAR + _FAR + 4, 1)
        rough = upper - lower
        start = guesses.gather(1, rough.argmax(1, keepdim=True))
        start = start.clamp(_SEARCH_STEPS, MAX_TA_INDEX - _SEARCH_STEPS)

        # Many windows may hold nearly everything; of those, take the likeliest to be exact.
        span, width = _SEARCH_STEPS + reach, 2 * _SEARCH_STEPS + 1
        below = spread.below((start + (torch.arange(-span, span + 1) + 0.5)) * step_m)
        right = below[:, 2 * reach :] - below[:, :width]
        exact = below[:, reach + 1 : reach + 1 + width] - below[:, reach - 1 : reach - 1 + width]
        best = (right + _EXACTNESS * exact * exact).argmax(1, keepdim=True)
        chances = torch.cat([right.gather(1, best), rough[:, :1]], 1).clamp(0, 1)
        threshold = self.threshold(seen.setting).sigmoid().clamp(*THRESHOLD_RANGE)
        return torch.cat([start + (best - _SEARCH_STEPS), chances, threshold], 1)
