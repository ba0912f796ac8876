"""The one training loop. Needs torch, from the `train` extra."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from models.progress import track


def muon(network: nn.Module, rate: float, weight_decay: float) -> list[Optimizer]:
    """Muon for the matrices, where it gets further in the same time, and Adam for the rest."""
    matrices = [p for p in network.parameters() if p.ndim == 2]
    return [
        torch.optim.Muon(matrices, rate, weight_decay, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam([p for p in network.parameters() if p.ndim != 2], rate),
    ]


def optimise(
    network: nn.Module,
    next_loss: Callable[[], Tensor],
    optimisers: Sequence[Optimizer],
    steps: int,
    *,
    warm_up_steps: float = 100,
    decay_share: float = 1,
    description: str = "training",
    stop: Callable[[int], bool] = lambda step: False,
) -> None:
    """Each rate rises to its own value, and falls to zero over the last `decay_share` of the steps.

    `next_loss` draws a batch and scores it. `stop` is asked after each step, counted from 1.
    """
    rates = [(group, group["lr"]) for each in optimisers for group in each.param_groups]
    torch.set_num_threads(1)  # a second thread gains little at these sizes
    torch.set_flush_denormal(True)
    try:
        for step in track(range(steps), description):
            pace = min((step + 1) / warm_up_steps, 1, (1 - step / steps) / decay_share)
            for group, rate in rates:
                group["lr"] = rate * pace
            network.zero_grad()
            torch.autograd.backward(next_loss())
            nn.utils.clip_grad_norm_(network.parameters(), 1, foreach=True)
            for optimiser in optimisers:
                optimiser.step()
            if stop(step + 1):
                break
    finally:
        torch.set_flush_denormal(False)
