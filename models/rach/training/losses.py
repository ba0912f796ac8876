"""What training minimises: a term for each of the head's outputs. A NaN target is left out."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from models.rach.inputs import Steps
from models.rach.knots import interpolation
from models.rach.layout import DEMAND_QUANTILES
from models.rach.training.examples import SAMPLED_KNOTS, Window, span_edges
from models.rach.training.network import Outputs

_IDLE_SHARE = 0.003  # of the preambles; well above it, no error is capped


@cache
def _spans(steps: Steps) -> tuple[Tensor, Tensor, Tensor]:
    """The matrix from knots to the means of the spans around them, and each span's length in
    steps and weight. Spans that no fast cell asks for count less."""
    edges = span_edges(steps)
    lengths = np.diff(edges)
    inside = edges[:-1, None] + lengths[:, None] * (np.arange(100) + 0.5) / 100
    means = interpolation(steps.knots.steps, inside.ravel()).reshape(-1, *inside.shape).mean(-1)
    usual = np.median(lengths[:10])
    weights = np.where(lengths > 3 * usual, 0.25, np.minimum(lengths / usual, 1))
    matrix, length, weight = (
        torch.tensor(a, dtype=torch.float32) for a in (means, lengths, weights)
    )
    return matrix, length, weight


def _forecast(out: Outputs, window: Window, steps: Steps, median_from_steps: float) -> Tensor:
    """Squared error over the error that the network itself expects.

    The weight depends on the past alone, so the optimum is still the mean, but sudden bursts
    that nothing could foresee no longer drown the rest. An almost idle cell counts for more, and
    its error is capped, so that the chance of such a burst does not put traffic in its forecast.
    Far knots can be capped in every cell, for the same reason; they then lie near the median.
    """
    to_means, lengths, weights = (each.to(out.shares.device) for each in _spans(steps))
    means = out.shares @ to_means
    with torch.no_grad():
        trials = window.preambles * (window.step_slots * lengths).clamp(min=1)
        variance = means * (1 - means) * (out.correlation + 1 / trials)
        level = means[:, 2:, :1]
        idle = (level < _IDLE_SHARE) * 0.003 * trials / (means[:, 2:] + 1e-6)
        weight = (torch.rsqrt(variance + 1e-7) + idle) * weights * ~window.shares.isnan()
        most = level * (2 + (level / _IDLE_SHARE).square()) + 2 / trials
        far = torch.from_numpy(steps.knots.steps >= median_from_steps).to(means.device)
        most = torch.where(
            far, torch.minimum(most, 0.15 * level + 2 * (level / trials).sqrt()), most
        )
    error = (means - window.shares.nan_to_num()).abs()
    capped = torch.minimum(error, most)
    return (capped * (2 * error - capped) * weight).mean()


def _spread(out: Outputs, window: Window) -> Tensor:
    """Beta-binomial negative log-likelihood of raw counts, less a constant.

    It also trains the present level, which squared error is slow to learn in a quiet cell.
    """
    counts, preambles = window.slot_counts.nan_to_num(), window.preambles
    shares = torch.cat([out.shares[..., :1], out.shares[..., 1:].detach()], -1)
    share = shares[..., SAMPLED_KNOTS].clamp(1e-6, 1 - 1e-5)
    total = 1 / out.correlation[..., SAMPLED_KNOTS] - 1
    alpha, beta = share * total, (1 - share) * total
    log_likelihood = (
        (counts + alpha).lgamma()
        - alpha.lgamma()
        + (preambles - counts + beta).lgamma()
        - beta.lgamma()
        - (preambles + total).lgamma()
        + total.lgamma()
    )
    return -(log_likelihood * ~window.slot_counts.isnan()).mean()


def _congestion(out: Outputs, window: Window) -> Tensor:
    """Discrete-time survival: each knot's hazard counts until congestion has begun."""
    begun = window.congested_by.nan_to_num()
    at_risk = torch.cat([torch.ones_like(begun[:, :1]), 1 - begun[:, :-1]], 1)
    weight = at_risk * ~window.congested_by.isnan()
    loss = binary_cross_entropy_with_logits(out.hazard_logits, begun, weight, reduction="sum")
    return loss / len(begun)


def _log_load(load: Tensor) -> Tensor:
    return torch.log(load.nan_to_num().clamp(max=10) + 0.5)


def _demand(out: Outputs, window: Window) -> Tensor:
    """Pinball loss."""
    error = _log_load(window.demand)[:, None] - out.log_demand
    level = error.new_tensor(DEMAND_QUANTILES)[:, None]
    known = ~window.demand.isnan()[:, None]
    return (torch.maximum(level * error, (level - 1) * error) * known).mean()


def _arrivals(out: Outputs, window: Window) -> Tensor:
    if out.log_arrivals is None:
        return out.shares.new_zeros(())
    errors = smooth_l1_loss(
        out.log_arrivals, _log_load(window.arrivals), reduction="none", beta=0.05
    )
    return (errors * ~window.arrivals.isnan()).mean()


def terms(
    out: Outputs, window: Window, steps: Steps, median_from_steps: float = math.inf
) -> Tensor:
    """The weighted terms; their sum is the loss. `out` has the window's forecasts, cell by cell."""
    rows = Window(window.steps, *(each.flatten(0, 1) for each in window[1:]))
    rows = rows._replace(
        preambles=rows.preambles[:, None, None], step_slots=rows.step_slots[:, None, None]
    )
    return torch.stack(
        [
            16 * _forecast(out, rows, steps, median_from_steps),
            0.3 * _spread(out, rows),
            0.6 * _congestion(out, rows),
            1.0 * _demand(out, rows),
            0.6 * _arrivals(out, rows),
        ]
    )
