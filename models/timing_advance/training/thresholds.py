"""How probable a held TA must be before `auto` calls it valid.

At least 90% of invalid TAs are to be refused. No one number does that well both in small cells,
where most TAs are valid, and in large ones, where few are; so it depends on the kind of question.
"""

import numpy as np
import torch
from torch import Tensor, nn

from models.timing_advance.queries import COUNT, Queries
from models.timing_advance.training import examples
from models.timing_advance.training.decisions import chances, threshold_network
from models.timing_advance.training.network import Network
from models.timing_advance.units import Floats
from models.training import optimise

_AT_ONCE, _BATCH = 20_000, 2048


def _refused_share(queries: Queries) -> Floats:
    """Of the randomised cells' invalid TAs, so as to leave 90% in the roughest of them.

    Short moves are the hardest to notice. They are more of the invalid TAs when the tolerance is
    narrow, and when there is an age or a history.
    """
    by_tolerance = (0.945 - 0.02 * np.log2(queries.tolerance_m / 350)).clip(0.935, 0.965)
    of_one_ta = np.where(queries.held_age_s < 0, by_tolerance, 0.98)
    return np.where(queries.rows[:, COUNT] == 1, of_one_ta, 0.96)


def _invalid(network: Network, count: int, rng: np.random.Generator) -> list[Tensor]:
    """For the invalid TAs of so many examples: the kind of question, the network's logit, and
    the share to refuse."""
    queries, distance_m = examples.draw(count, rng, limited=True)
    invalid = (abs(distance_m - queries.held_m) > queries.tolerance_m) & ~queries.cannot_be_wrong
    queries = queries[invalid & (queries.rows[:, COUNT] > 0)]
    with torch.no_grad():
        found = chances(network, torch.from_numpy(queries.rows))
    return [found.question, found.held.logit(1e-3), torch.tensor(_refused_share(queries))[:, None]]


def fit(network: Network, count: int, rng: np.random.Generator) -> nn.Module:
    """Quantile regression of invalid TAs' probabilities on the kind of question."""
    parts = [_invalid(network, min(count - at, _AT_ONCE), rng) for at in range(0, count, _AT_ONCE)]
    question, logit, refused = (torch.cat(part) for part in zip(*parts, strict=True))
    threshold = threshold_network()

    def pinball_loss() -> Tensor:
        rows = torch.randint(len(logit), (_BATCH,))
        above: Tensor = logit[rows] - threshold(question[rows])
        return (refused[rows] * above + (-above).relu()).mean()

    adam = torch.optim.Adam(threshold.parameters(), 0.01, fused=True)
    optimise(
        threshold, pinball_loss, [adam], count // 150, warm_up_steps=1, description="thresholds"
    )
    return threshold
