"""A query's row as the network sees it. It is part of the exported graph.

Distances are given against two yardsticks, the cell's size and the UE's recent stride, so that
what is learned carries over to other sizes and speeds.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from models.timing_advance import queries as q
from models.timing_advance import relation as r

_LN_10 = 2.302585
_NO_EDGE_M = 1e7
_RECENT = 4
# Takes from each column the next older one; transposed, the next newer one.
_LESS_OLDER = torch.eye(q.HISTORY) - torch.ones(q.HISTORY - 1).diag(-1)


class Described(NamedTuple):
    """Each is [queries, 1] unless it says otherwise."""

    features: Tensor  # [queries, FEATURES]
    setting: Tensor  # [queries, SETTING]: the kind of question, without any RSRP or position
    held_m: Tensor
    drift_m: Tensor  # how far the UE has moved if it kept its last radial speed
    stride_m: Tensor
    size_m: Tensor
    implied_m: Tensor  # the distance that the RSRP suggests
    edge_m: Tensor  # where the cell ends, as stated or learned


FEATURES = 8 * q.HISTORY + 56
SETTING = 10


def describe(rows: Tensor) -> Described:
    rsrp, step, radius, exponent, count = torch.split(rows[:, : q.COUNT + 1], [1] * 5, dim=1)
    cell, past = rows[:, q.RELATION], rows[:, q.PAST]
    past_m, past_dbm, age = past.reshape(-1, q.HISTORY, 3).transpose(1, 2).unbind(1)
    seen, middle, level, slope, spread, strong, inner, outer, edge, band_dbm, band = torch.split(
        cell, [1] * 9 + [r.BANDS] * 2, dim=1
    )
    places = torch.arange(q.HISTORY, dtype=torch.float32)
    known, paired = (count - places).clamp(0, 1), (count - 1 - places).clamp(0, 1)
    has_past, has_pair = count.clamp(max=1), paired[:, :1]
    stated, learned = radius.clamp(max=1), seen.clamp(max=1)
    share = known / count.clamp(min=1)

    def mean(values: Tensor) -> Tensor:
        return (values * share).sum(1, keepdim=True)

    held, farthest = past_m[:, :1], past_m.amax(1, keepdim=True)
    learned_m = (edge * _LN_10).exp() * 1.02
    unstated_m = torch.where(seen > 20, learned_m, farthest * 1.2 + 1500)
    size = torch.where(radius > 0, radius, unstated_m).maximum(farthest).clamp(min=100)
    edge_m = torch.where(radius > 0, radius, torch.where(seen > 20, learned_m, _NO_EDGE_M))
    log_size = size.log()

    moves = past_m @ _LESS_OLDER * paired
    recent = paired * 0.8**places
    squares = (moves * moves * recent).sum(1, keepdim=True) + 200**2 * (1 - has_pair)
    stride = (squares / recent.sum(1, keepdim=True).clamp(min=1)).sqrt() + step / 2
    timed = (age + 1).clamp(0, 1) * known
    gaps = (age @ _LESS_OLDER.T).clamp(min=0) + 0.01  # the first is the held TA's age
    log_gaps = gaps.log()
    both_timed = timed[:, :1] * timed[:, 1:2]
    log_stretch = (log_gaps[:, :1] - log_gaps[:, 1:2]) * both_timed
    drift = moves[:, :1] * log_stretch.clamp(max=1.5).exp()

    # On a straight course with equal hops h, the squared distance's second difference is 2 h^2.
    hop = moves.abs().amax(1, keepdim=True)
    before = past_m[:, 1:2]
    bend = ((2 * (held * held + hop * hop) - before * before).relu().sqrt() - held) * has_pair

    # Each past TA says how loud the cell is: its RSRP with the usual path loss added back.
    log_past = (past_m + r.NEAR_M).log()
    per_nat = r.USUAL_DB_PER_DECADE / _LN_10
    loudness = past_dbm + per_nat * log_past
    own = mean(loudness) + (1 - has_past) * 10
    unusual, log_offset = (loudness - own) * known, log_past - mean(log_past)
    by_own = (own - rsrp) / per_nat
    cell_per_nat = slope.clamp(min=15) / _LN_10
    by_cell = middle * _LN_10 + (level - rsrp) / cell_per_nat
    residual = (past_dbm - level + slope * (log_past / _LN_10 - middle)) * known * learned
    nearness = (-(band_dbm - rsrp).abs() / 3).softmax(1)
    by_bands = (nearness * band).sum(1, keepdim=True) * _LN_10
    implied = torch.where(seen > 5, by_cell, by_own).minimum(log_size + 0.2).clamp(min=3).exp()

    log_step, log_stride, log_seen = step.log(), stride.log(), (seen + 1).log() / 4
    setting = torch.cat(
        [
            (log_size - log_step - 3.5) / 2,
            (log_stride - log_step - 1.5) * has_pair / 2,
            log_step - 4,
            stated,
            has_pair,
            count / 6,
            timed[:, :1],
            (log_gaps[:, :1] - log_step) * timed[:, :1] / 4,
            log_seen,
            (spread / slope.clamp(min=5) * 10 - 2) * learned,
        ],
        dim=1,
    )
    logs = torch.cat([by_cell, by_bands, torch.cat([middle, inner, outer, edge], 1) * _LN_10], 1)
    of_cell = [logs - log_size, band * _LN_10 - log_size, (slope - 37) / 10, spread / 4 - 2]
    of_cell += [strong * 20, mean(residual) / 8, residual[:, :1] / 8]
    each_step = [past_m / size * 2 - 1, (log_past - log_size) / 2, (past_dbm - rsrp) / 20]
    features = [
        setting,
        known,
        (torch.stack([*each_step, unusual / 10], 1) * known.unsqueeze(1)).flatten(1),
        moves / stride,
        (log_gaps - log_gaps[:, :1]) * timed / 2,
        (log_gaps - log_step) * timed / 4,
        torch.cat(of_cell, 1) * learned,
        learned,
        (rsrp + 100) / 20,
        (rsrp + per_nat * log_size - 10) / 20,
        log_size - 8,
        log_stride - log_size + 2,
        (exponent - 3.5) * exponent.clamp(max=1),
        exponent.clamp(max=1),
        by_own - log_size,
        (own - 10) / 15,
        (mean(unusual * unusual) + 1).sqrt() / 6,
        mean(unusual * log_offset) / (mean(log_offset * log_offset) + 0.2) / 8,
        (mean(past_m) + farthest) / size,
        ((edge_m - past_m[:, :_RECENT]) / stride / 3).tanh() * known[:, :_RECENT] * 3,
        ((edge_m - held) / (hop + step)).clamp(-1, 2) * 2,
        (moves[:, :_RECENT] / step / 8).clamp(-4, 4),
        hop / stride,
        (hop + step).log() * 2 - 11,
        (bend - moves[:, :1]) / stride,
        bend / stride,
        (held / stride / 3).tanh() * 2,
        drift / stride,
        log_stretch / 2,
        (edge_m / size).clamp(max=1.5),
    ]
    bounded = torch.cat(features, 1).clamp(-6, 6)
    return Described(bounded, setting.clamp(-4, 4), held, drift, stride, size, implied, edge_m)
