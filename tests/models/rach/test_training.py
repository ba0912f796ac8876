import numpy as np
import torch

from models.rach import layout
from models.rach.simulation.runs import simulate
from models.rach.training.examples import windows
from models.rach.training.fitting import BATCH_CELLS, export, fit
from models.rach.training.losses import loss
from models.rach.training.network import Network


def trained(streams, steps):
    torch.manual_seed(0)
    network = Network(8)
    fit(network, windows(streams, BATCH_CELLS, np.random.default_rng(0)), steps)
    return network


def window_loss(network, window):
    hidden, _ = network.encoder.unroll(window.steps, torch.zeros(8, 32))
    seen = hidden[(window.steps_seen.long() - 1).clamp(min=0), torch.arange(8)[:, None]]
    return loss(network.head(seen.flatten(0, 1), window.leftover.flatten(0, 1)), window).item()


def test_training_is_seeded_and_lowers_the_loss():
    streams = simulate("reference", cells=8, slots=5400, seed=0, barred=True)
    brief, again, longer = (trained(streams, steps) for steps in (2, 2, 60))
    assert export(brief, "", 0).card.fingerprint == export(again, "", 0).card.fingerprint
    window, _ = next(windows(streams, 8, np.random.default_rng(1)))
    assert window_loss(longer, window) < window_loss(brief, window) - 0.2


def test_a_windows_targets_start_where_its_inputs_end():
    streams = simulate("quiet", cells=1, slots=5400, seed=0)
    streams.counts.succeeded[:], streams.counts.collided[:] = 0, 0
    streams.counts.succeeded[:, 2000:] = 27
    window, _ = next(windows(streams, 64, np.random.default_rng(0)))
    steps = window.steps[..., layout.OCCUPIED].T
    before = torch.cat([torch.zeros(64, 1), steps.cumsum(1)], 1).gather(1, window.steps_seen.long())
    seen = before + window.leftover[..., layout.OCCUPIED]
    still_quiet = window.slot_counts[..., 0, 0] == 0
    assert still_quiet.any()
    assert (seen[still_quiet] == 0).all()
    assert (window.step_shares[~still_quiet][:, 0] == 0.5).all()
