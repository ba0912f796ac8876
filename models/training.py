"""The one training loop. Needs torch, from the `train` extra."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from models.progress import track


class _Muon(Optimizer):
    """Momentum, orthogonalised. torch's own does that in bfloat16, which most CPUs emulate so
    slowly that it takes a third of the training time."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        for weights in (each for each in group["params"] if each.grad is not None):
            momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
            update = weights.grad.lerp(momentum.lerp_(weights.grad, 0.05), 0.95)
            tall = len(update) > len(update.T)
            x = (update.T if tall else update) / (update.norm() + 1e-7)
            for _ in range(5):  # Newton-Schulz, with Jordan's coefficients
                gram = x @ x.T
                x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
            weights.mul_(1 - group["lr"] * group["weight_decay"])
            # As large as a step of Adam at the same rate.
            weights.add_(x.T if tall else x, alpha=-0.2 * group["lr"] * max(x.shape) ** 0.5)


def muon(network: nn.Module, rate: float, weight_decay: float) -> list[Optimizer]:
    """Muon for the matrices, where it gets further in the same time, and Adam for the rest."""
    matrices = [p for p in network.parameters() if p.ndim == 2]
    return [
        _Muon(matrices, {"lr": rate, "weight_decay": weight_decay}),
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
