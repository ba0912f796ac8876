"""What follows from the network's distribution: the TA to use, and the verdict on the held one."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from models.timing_advance import queries as q
from models.timing_advance.predictor import SURE
from models.timing_advance.training.features import SETTING, Described, describe
from models.timing_advance.training.network import COMPONENTS, Distribution, distribution
from models.timing_advance.units import MAX_TA_INDEX

_LOWEST_THRESHOLD = 0.2  # in a vast cell, even the likeliest TAs are not worth a try
_SEARCH_STEPS = 12  # either side of the best first guess
_EXACTNESS = 0.05  # the most confidence that is given up to be exactly right
_EVEN_SHARE = 1e-4  # spread over what is in reach, in case the network puts nothing there
QUESTION = SETTING + 2


class Chances(NamedTuple):
    """Each is [queries, 1] unless it says otherwise."""

    ta_index: Tensor  # the likeliest to be right
    confidence: Tensor
    held: Tensor  # the probability that the held TA is right
    question: Tensor  # [queries, QUESTION]: its kind, without any RSRP or position


def chances(network: Callable[[Described], Distribution], rows: Tensor) -> Chances:
    seen = describe(rows)
    spread = network(seen)
    step_m, tolerance, travel_m = (rows[:, i : i + 1] for i in (q.STEP, q.TOLERANCE, q.TRAVEL))
    reach_m = travel_m + step_m / 2
    nearest_m, farthest_m = (seen.held_m - reach_m).relu(), seen.held_m + reach_m

    def below(steps: Tensor) -> Tensor:
        """[queries, points], given that the UE is within reach."""
        points_m = (steps * step_m).maximum(nearest_m).minimum(farthest_m)
        points_m = torch.cat([nearest_m, farthest_m, points_m], 1)
        mass = spread.below(points_m) + (points_m - nearest_m) * (_EVEN_SHARE / (2 * reach_m))
        return (mass[:, 2:] - mass[:, :1]) / (mass[:, 1:2] - mass[:, :1])

    # First guesses: the held TA, the components, their mean, and the windows at both ends.
    mean_m = (spread.weight * spread.centre_m).sum(1, keepdim=True)
    ends_m = [tolerance * step_m, seen.size_m - tolerance * step_m]
    guesses = (torch.cat([seen.held_m, spread.centre_m, mean_m, *ends_m], 1) / step_m).floor()
    held, travel = guesses[:, :1], (travel_m / step_m).floor()
    lowest, highest = (held - travel).relu(), (held + travel).clamp(max=MAX_TA_INDEX)
    middles = guesses.maximum(lowest).minimum(highest) + 0.5
    bounds = below(torch.cat([middles - tolerance, middles + tolerance], 1))
    lower, upper = torch.split(bounds, COMPONENTS + 4, 1)
    rough = upper - lower
    start = middles.gather(1, rough.argmax(1, keepdim=True))
    start = start.clamp(_SEARCH_STEPS + 0.5, MAX_TA_INDEX - _SEARCH_STEPS + 0.5)

    # Many windows may hold nearly everything; of those, take the likeliest to be exact.
    width = 2 * _SEARCH_STEPS + 1
    around = start + torch.arange(-_SEARCH_STEPS - 1, _SEARCH_STEPS + 2)
    middles = around[:, 1:-1]
    bounds = below(torch.cat([middles - tolerance, middles + tolerance, around], 1))
    lower, upper, near = torch.split(bounds, [width, width, width + 2], 1)
    right, exact = upper - lower, near[:, 2:] - near[:, :-2]
    out_of_reach = (lowest - middles).relu() + (middles - 1 - highest).relu()
    best = (right + _EXACTNESS * exact * exact - 4 * out_of_reach).argmax(1, keepdim=True)

    freedom = (reach_m / (tolerance * step_m)).log().clamp(0, 3) - 3
    question = torch.cat([seen.setting, tolerance.log() - 1.8, freedom], 1)
    confidence, held = right.gather(1, best).clamp(0, 1), rough[:, :1].clamp(0, 1)
    return Chances(middles.gather(1, best) - 0.5, confidence, held, question)


def threshold_network() -> nn.Module:
    """From the kind of question to the logit of how probable a held TA must be to be used."""
    layers = nn.Linear(QUESTION, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
    return nn.Sequential(*layers)


class Decisions(nn.Module):
    """The served graph. It takes the network's weights as inputs, so it serves any folder's."""

    def __init__(self, threshold: nn.Module) -> None:
        super().__init__()
        self.threshold = threshold

    def forward(self, rows: Tensor, *weights: Tensor) -> Tensor:
        """[queries, 4]: as `predictor.Auto`."""
        *answers, question = chances(partial(distribution, weights), rows)
        threshold = self.threshold(question).sigmoid().clamp(_LOWEST_THRESHOLD, SURE)
        return torch.cat([*answers, threshold], 1)
