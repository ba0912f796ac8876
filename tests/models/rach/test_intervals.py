import numpy as np
import pytest
from scipy.stats import betabinom

from models.rach.intervals import bounds, exact_bounds


@pytest.mark.parametrize("coverage", [0.01, 0.5, 0.9, 0.99])
def test_the_table_gives_the_beta_binomials_quantiles(coverage):
    rng = np.random.default_rng(0)
    preambles = rng.choice([4, 54, 64], 2000)
    share = (1 / (1 + np.exp(rng.uniform(-9, 9, 2000)))).astype(np.float32)  # idle to full
    correlation = (10 ** rng.uniform(-4, -0.5, 2000)).astype(np.float32)
    total = 1 / correlation.astype(float) - 1
    below = betabinom.pmf(np.arange(65)[:, None], preambles, share * total, (1 - share) * total)
    tail = (1 - coverage) / 2
    found = bounds(coverage, preambles, share, correlation)
    summed = exact_bounds(coverage, preambles, share, correlation)
    for level, bound, own in zip((tail, 1 - tail), found, summed, strict=True):
        exact = (below.cumsum(axis=0) < level).sum(axis=0)
        assert np.mean(own == exact) > 0.999
        assert np.mean(bound == exact) > 0.88
        assert np.mean(abs(bound - exact) > 1) < 0.01


def test_the_ends_of_every_range_stay_within_the_preambles():
    share, correlation = np.float32([[0], [1]]), np.float32([0, 1])
    for coverage in (1e-9, 1):
        lower, upper = bounds(coverage, np.array([54]), share, correlation)
        assert ((lower >= 0) & (lower <= upper) & (upper <= 54)).all()
    assert bounds(0.9, np.array([54]), share, correlation)[1].tolist() == [[0, 0], [54, 54]]
