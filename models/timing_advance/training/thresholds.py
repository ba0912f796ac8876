"""How probable a held TA must be before `auto` calls it valid.

At least 90% of invalid TAs are to be refused. No one number does that well both in small cells,
where most TAs are valid, and in large ones, where few are; so it depends on the kind of question.
"""

import numpy as np
import torch

from models.timing_advance.queries import COUNT, OBSERVATIONS, Queries
from models.timing_advance.simulation.simulator import Scenario, simulate
from models.timing_advance.training import examples
from models.timing_advance.training.features import describe
from models.timing_advance.training.network import Network
from models.timing_advance.units import TOLERANCE_STEPS, Floats

# Shares of the randomised cells' invalid TAs to refuse; above 90%, as cells differ, and
# more so in cells that are many tolerances wide, where usual ones are no safer than rough ones.
_REFUSED, _REFUSED_WHEN_LEARNED = 0.915, 0.93
_LEARNED_OBSERVATIONS = 50
# The paper's question, by cell radius: as much refusal in UMa as leaves most valid TAs usable.
_REFUSED_IN_PAPERS_CASE = {1500: 0.92, 2000: 0.915, 2500: 0.906, 3000: 0.915, 5000: 0.92}
_AT_ONCE = 20_000


def _invalid_rows(queries: Queries, distance_m: Floats) -> torch.Tensor:
    invalid = abs(distance_m - queries.held_m) > TOLERANCE_STEPS * queries.step_m
    return torch.from_numpy(queries.rows[invalid & (queries.rows[:, COUNT] > 0)])


def fit_head(network: Network, count: int, rng: np.random.Generator) -> None:
    """Quantile regression of invalid TAs' probabilities on the kind of question."""
    parts = []
    for start in range(0, count, _AT_ONCE):
        rows = _invalid_rows(*examples.draw(min(count - start, _AT_ONCE), rng))
        learned = rows[:, OBSERVATIONS, None] >= _LEARNED_OBSERVATIONS
        setting = describe(rows).setting
        by_width = _REFUSED + (0.04 * setting[:, :1]).clamp(-0.01, 0.01)
        refused = torch.where(learned, _REFUSED_WHEN_LEARNED, by_width)
        with torch.no_grad():
            parts.append((setting, network(rows)[:, 2:3].logit(1e-3), refused))
    setting, logit, refused = (torch.cat(part) for part in zip(*parts, strict=True))
    steps = count // 150
    optimiser = torch.optim.Adam(network.threshold.parameters(), fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 0.01 * (1 - step / steps)
        rows = torch.randint(len(logit), (2048,))
        above = logit[rows] - network.threshold(setting[rows])
        optimiser.zero_grad()
        (refused[rows] * above + (-above).relu()).mean().backward()
        optimiser.step()


def for_papers_case(network: Network, ues: int, seed: int) -> list[tuple[int, float]]:
    """(radius, threshold) for one TA of unknown age in an unlearned cell at 15 kHz.

    So little is known there that a threshold fit for the roughest cells would refuse most valid
    TAs in the usual ones. It is set on the paper's urban macro cell instead.
    """
    table = []
    for radius_m, refused in _REFUSED_IN_PAPERS_CASE.items():
        tracks = simulate(Scenario("uma", radius_m), ues, 2, seed)
        rows = _invalid_rows(tracks.queries(1), tracks.distance_m[:, -1])
        with torch.no_grad():
            chances = torch.cat([network(part)[:, 2] for part in torch.split(rows, 4096)])
        table.append((radius_m, round(float(chances.quantile(refused)), 4)))
    return table
