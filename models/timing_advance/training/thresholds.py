"""How probable a held TA must be before `auto` calls it valid.

At least 90% of invalid TAs are to be refused. No one number does that well both in small cells,
where most TAs are valid, and in large ones, where few are; so it depends on the kind of question.
"""

import numpy as np
import torch
from torch import Tensor, nn

from models.timing_advance.queries import COUNT
from models.timing_advance.training import examples
from models.timing_advance.training.decisions import chances, threshold_network
from models.timing_advance.training.network import Network
from models.training import optimise

# The share of all the randomised cells' invalid TAs to refuse. One question cannot tell how rough
# its cell is, so this must leave 90% in the roughest.
_REFUSED = 0.945
_AT_ONCE, _BATCH = 20_000, 2048


def _invalid(network: Network, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """For the invalid TAs of so many examples: the kind of question, and the network's logit."""
    queries, distance_m = examples.draw(count, rng, limited=True)
    invalid = (abs(distance_m - queries.held_m) > queries.tolerance_m) & ~queries.cannot_be_wrong
    with torch.no_grad():
        rows = torch.from_numpy(queries.rows[invalid & (queries.rows[:, COUNT] > 0)])
        found = chances(network, rows)
    return found.question, found.held.logit(1e-3)


def fit(network: Network, count: int, rng: np.random.Generator) -> nn.Module:
    """Quantile regression of invalid TAs' probabilities on the kind of question."""
    parts = [_invalid(network, min(count - at, _AT_ONCE), rng) for at in range(0, count, _AT_ONCE)]
    question, logit = (torch.cat(part) for part in zip(*parts, strict=True))
    threshold = threshold_network()

    def pinball_loss() -> Tensor:
        rows = torch.randint(len(logit), (_BATCH,))
        above: Tensor = logit[rows] - threshold(question[rows])
        return (_REFUSED * above + (-above).relu()).mean()

    adam = torch.optim.Adam(threshold.parameters(), 0.01, fused=True)
    optimise(
        threshold, pinball_loss, [adam], count // 150, warm_up_steps=1, description="thresholds"
    )
    return threshold
