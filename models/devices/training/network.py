"""The papers' four networks, under one head that points at gaps the device has shown before.

A regression would average 4 h and 12 h into a gap that never occurs. Here the answer is a
mixture with a kernel on each past gap, and the network only weighs and widens the kernels.
"""

import torch
from torch import Tensor, nn

from models.devices.gaps import EXACT, SHARED, UNCOUNTED, WINDOW

RECURRENT = {"rnn": nn.RNN, "lstm": nn.LSTM, "gru": nn.GRU}
_DEPTH = 16  # gaps compared, to tell whether a past moment resembles the present
_FEATURES = 12 + _DEPTH
_ANCHORS, _FREE = 5, 2
_NARROWEST = 1e-6


def _magnitude(distance: Tensor) -> Tensor:
    """Timing noise runs from a millionth of the period to all of it."""
    return torch.log(distance.abs() + _NARROWEST) / 4 + 1.5


class Features(nn.Module):
    """Has no weights. Gives [devices, WINDOW, _FEATURES], and the anchors [devices, _ANCHORS]."""

    earlier: Tensor
    itself: Tensor
    age: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Times a row of gaps, it gives the _DEPTH gaps that came before each one.
        source = torch.arange(WINDOW)[:, None] - torch.arange(_DEPTH, 0, -1)
        earlier = torch.arange(WINDOW)[:, None] == source.flatten()
        self.register_buffer("earlier", earlier.float(), persistent=False)
        self.register_buffer("itself", 10 * torch.eye(WINDOW), persistent=False)
        self.register_buffer("age", torch.arange(WINDOW, 0, -1).log() / 2 - 1, persistent=False)

    def forward(self, x: Tensor, kind: Tensor, quartiles: Tensor) -> tuple[Tensor, Tensor]:
        known, shared = (kind >= EXACT).float(), (kind == SHARED).float()
        sure = known - shared
        before = (x @ self.earlier).view(-1, WINDOW, _DEPTH)
        comparable = (sure @ self.earlier).view(-1, WINDOW, _DEPTH) * sure[:, None, -_DEPTH:]
        unlike = (before - x[:, None, -_DEPTH:]).abs().clamp(max=0.25) * comparable
        others = (x + 100 * (1 - known))[:, :, None] + self.itself
        nearest = (others - x[:, None]).abs().amin(1)
        spread = quartiles[:, 1:] - quartiles[:, :1] + _NARROWEST
        columns = [
            known,
            shared,
            (kind == UNCOUNTED).float(),
            torch.tanh(x / 2) * 2,
            torch.tanh(x / (2 * spread)),
            _magnitude(x),
            _magnitude(x - x[:, -1:]),
            _magnitude(x - before[:, :, -1]),
            _magnitude(nearest),
            _magnitude(spread).expand_as(x),
            self.age.expand_as(x),
            comparable.mean(2),
        ]
        features = torch.cat([torch.stack(columns, 2), 6 * unlike], 2)
        return features, self._anchors(x, quartiles)

    @staticmethod
    def _anchors(x: Tensor, quartiles: Tensor) -> Tensor:
        """Gaps that may be new: the median, and those that return to a timer's schedule."""
        gaps, period = x[:, -6:].exp(), quartiles[:, 1:].exp()
        last, second = gaps[:, -1:], gaps[:, -2:-1]
        lateness = ((gaps - 1) * torch.arange(1, 7) / 7).sum(1, keepdim=True)
        rests = torch.cat([period - last, period - last - second, 2 - last, 1 - lateness], 1)
        return torch.cat([0 * last, torch.where(rests > 0.001, rests, 1.0).log()], 1)


class Tcn(nn.Module):
    """Causal convolutions of size 2, dilated by 1, 2, 4 and 8, with residual connections."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(4))

    def forward(self, hidden: Tensor) -> tuple[Tensor, None]:
        for level, layer in enumerate(self.layers):
            start = torch.zeros_like(hidden[:, : 2**level])
            delayed = torch.cat([start, hidden[:, : -(2**level)]], 1)
            hidden = hidden + layer(torch.cat([hidden, delayed], 2)).relu()
        return hidden, None


class Network(nn.Module):
    def __init__(self, method: str, width: int = 24) -> None:
        super().__init__()
        self.features = Features()
        self.embed = nn.Linear(_FEATURES, width)
        self.encoder = (
            Tcn(width) if method == "tcn" else RECURRENT[method](width, width, batch_first=True)
        )
        self.summarise = nn.Sequential(
            nn.Linear(2 * width + _ANCHORS, 3 * width),
            nn.ReLU(),
            nn.Linear(3 * width, 3 * width),
            nn.ReLU(),
        )
        self.query = nn.Linear(3 * width, width)
        self.key = nn.Linear(width, width)
        self.on_gaps = nn.Linear(width, 2)
        self.on_anchors = nn.Linear(3 * width, 2 * _ANCHORS + 3 * _FREE + 1)

    def kernels(self, x: Tensor, kind: Tensor, quartiles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Centres, widths and logits, each [devices, kernels]."""
        features, anchors = self.features(x, kind, quartiles)
        known = features[:, :, 0]
        embedded = self.embed(features).relu()
        hidden = self.encoder(embedded)[0]
        mean = (known[:, None] @ hidden)[:, 0] / known.sum(1, keepdim=True).clamp(min=1)
        summary = self.summarise(torch.cat([hidden[:, -1], mean, _magnitude(anchors)], 1))
        mixed = (self.key(hidden + embedded) + self.query(summary)[:, None]).relu()
        on_gaps = self.on_gaps(mixed)
        extra = _ANCHORS + _FREE
        logits, sizes, free, size = self.on_anchors(summary).split([extra, extra, _FREE, 1], 1)
        sizes = (
            torch.cat([on_gaps[:, :, 1] + size, sizes[:, :_ANCHORS] + size], 1),
            sizes[:, _ANCHORS:],
        )
        log_widths = torch.cat([2 * sizes[0] - 4, sizes[1] - 1], 1).clamp(max=1)
        return (
            torch.cat([x, anchors, 12 * torch.tanh(free / 6)], 1),
            log_widths.exp() + _NARROWEST,
            torch.cat([3 * on_gaps[:, :, 0] + 50 * (known - 1), 2 * logits], 1),
        )

    def forward(self, x: Tensor, kind: Tensor, quartiles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        centres, widths, logits = self.kernels(x, kind, quartiles)
        return centres, widths, logits.softmax(1)


def loss(centres: Tensor, widths: Tensor, logits: Tensor, target: Tensor) -> Tensor:
    """Log loss, plus the same with blurred kernels: being within a few percent matters most."""
    error, log_weights = (target[:, None] - centres).abs(), logits.log_softmax(1)
    total = torch.zeros(())
    for scale, share in ((widths, 1), (widths + 0.008, 2)):
        z = (error / scale).clamp(max=60)
        log_density = -z - 2 * nn.functional.softplus(-z) - scale.log()
        total = total - share * (log_weights + log_density).logsumexp(1).mean()
    return total
