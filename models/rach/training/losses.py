"""What training minimises: one term for each of the head's outputs."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from models.rach.layout import DEMAND_QUANTILES, STEP_SLOTS
from models.rach.training.examples import Window
from models.rach.training.network import Outputs


def _forecast(out: Outputs, step_shares: Tensor, preambles: Tensor) -> Tensor:
    """Squared error over the error that the network itself expects.

    The weight depends on the past alone, so the optimum is still the mean, but sudden bursts
    that nothing could foresee no longer drown the rest.
    """
    with torch.no_grad():
        variance = out.shares * (1 - out.shares) * (out.correlation + 1 / (preambles * STEP_SLOTS))
        weight = torch.rsqrt(variance[..., 1:] + 1e-5)
    step_means = (out.shares[..., 1:] + out.shares[..., :-1]) / 2
    # Step means cannot see knots that zigzag.
    zigzag = out.shares.diff(n=2).square().mean()
    return ((step_means - step_shares).square() * weight).mean() + 5 * zigzag


def _spread(out: Outputs, slot_counts: Tensor, preambles: Tensor) -> Tensor:
    """Beta-binomial negative log-likelihood of raw counts at every fourth knot, less a constant."""
    counts, share = slot_counts[..., ::4], out.shares[..., ::4].clamp(1e-5, 1 - 1e-5)
    total = 1 / out.correlation[..., ::4] - 1
    alpha, beta = share * total, (1 - share) * total
    log_likelihood = (
        (counts + alpha).lgamma()
        - alpha.lgamma()
        + (preambles - counts + beta).lgamma()
        - beta.lgamma()
        - (preambles + total).lgamma()
        + total.lgamma()
    )
    return -log_likelihood.mean()


def _congestion(out: Outputs, congested_by: Tensor) -> Tensor:
    """Discrete-time survival: each knot's hazard counts until congestion has begun."""
    at_risk = torch.cat([torch.ones_like(congested_by[:, :1]), 1 - congested_by[:, :-1]], 1)
    loss = binary_cross_entropy_with_logits(
        out.hazard_logits, congested_by, at_risk, reduction="sum"
    )
    return loss / len(congested_by)


def _demand(out: Outputs, demand: Tensor) -> Tensor:
    """Pinball loss; windows of unknown demand count for nothing."""
    error = torch.log(demand.nan_to_num().clamp(max=10) + 0.5)[:, None] - out.log_demand
    level = error.new_tensor(DEMAND_QUANTILES)[:, None]
    return (torch.maximum(level * error, (level - 1) * error) * ~demand.isnan()[:, None]).mean()


def loss(out: Outputs, window: Window) -> Tensor:
    """`out` has a row for each of the window's forecasts, cell by cell."""
    preambles = window.preambles.reshape(-1, 1, 1)
    return (
        10 * _forecast(out, window.step_shares.flatten(0, 1), preambles)
        + 0.3 * _spread(out, window.slot_counts.flatten(0, 1), preambles)
        + 0.5 * _congestion(out, window.congested_by.flatten(0, 1))
        + 1.0 * _demand(out, window.demand.flatten(0, 1))
    )
