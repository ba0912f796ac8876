from dataclasses import replace

import numpy as np
import pytest
import torch

from harness.cells import storm_counts
from models.folders.folder import ModelFolder
from models.rach import layout
from models.rach.inputs import SLOTTED, TIMED
from models.rach.predictor import FreshSlots, Predictor
from models.rach.simulation.runs import simulate
from models.rach.training import corpus, fitting, losses, paper_training
from models.rach.training.examples import windows
from models.rach.training.network import Network
from models.rach.training.paper_network import PaperNetwork
from slotcast.main import main


@pytest.fixture(scope="module")
def streams():
    return list(
        corpus.streams_of(simulate("large-bursts", cells=6, slots=5400, seed=0, barred=True))
    )


def first_window(streams, steps, cells=8):
    return next(windows(streams, steps, cells, np.random.default_rng(1)))[0]


def outputs(network, window):
    state = torch.zeros(window.steps.shape[1], network.state_floats)
    return network.through(window.steps, state, window.steps_seen, window.leftover)[0]


def untrained(kind):
    torch.manual_seed(0)
    network = (Network(6) if kind == "default" else PaperNetwork(6, kind, dropout=0.4)).eval()
    with torch.no_grad():
        for weights in network.parameters():
            weights *= 2  # so that the forecast depends visibly on the inputs
    return network


def test_training_is_seeded_and_lowers_the_loss(streams):
    def trained(steps):
        torch.manual_seed(0)
        network = Network(8)
        fitting.fit(network, windows(streams, TIMED, 8, np.random.default_rng(0)), steps)
        return network

    brief, again, longer = map(trained, (2, 2, 50))
    assert all(map(torch.equal, brief.parameters(), again.parameters(), strict=True))
    window = first_window(streams, TIMED)
    before, after = (losses.terms(outputs(n, window), window, TIMED).sum() for n in (brief, longer))
    assert after < 0.8 * before


@pytest.mark.parametrize("steps", [TIMED, SLOTTED])
def test_a_windows_targets_start_where_its_inputs_end(streams, steps):
    counts = np.zeros_like(streams[0].counts)
    counts[0, 2000:] = 27
    conditions = layout.conditions(54)
    window = first_window([replace(streams[0], counts=counts, conditions=conditions)], steps, 64)
    by_step = window.steps[..., : steps.parts].sum(-1).T
    before = torch.cat([torch.zeros(64, 1), by_step.cumsum(1)], 1).gather(
        1, window.steps_seen.long()
    )
    seen = before + window.leftover[..., : steps.parts].sum(-1)
    still_quiet = window.slot_counts[..., 2, 0] == 0
    assert 0 < still_quiet.sum() < still_quiet.numel()
    assert (seen[still_quiet] == 0).all()
    assert (window.shares[~still_quiet][:, 2, :3] == 0.5).all()


@pytest.mark.parametrize(
    ("kind", "slot_ms", "bin_slots"),
    [("default", 5, 1), ("default", 10, 30), ("default", 160, 1), ("lstm", 5, 1), ("gru", 5, 10)],
)
def test_the_graphs_give_what_training_computes(kind, slot_ms, bin_slots):
    """Each of a window's forecasts, against the predictor fed the same slots piecemeal."""
    network = untrained(kind)
    succeeded, collided = np.tile(storm_counts()[0, :, 6000:9000], 2)
    counts = np.stack([succeeded + collided, collided]).reshape(2, -1, bin_slots).sum(-1)
    conditions = layout.conditions(54, slot_ms, bin_slots=bin_slots)
    facts = np.full((corpus.FACTS, counts.shape[1]), np.nan, np.float16)

    class FromTheStart:
        def __getattr__(self, name):
            return getattr(np.random.default_rng(0), name)

        def integers(self, high, size=None):
            return 0 * high if size is None else np.random.default_rng(0).integers(high, size=size)

    stream = corpus.Stream(conditions, counts, facts, bin_slots, recorded=True)
    window, _ = next(windows([stream], network.steps, 1, FromTheStart()))
    with torch.no_grad():
        out = outputs(network, window)
    step_slots = int(network.steps.slots(slot_ms))
    moments = (
        window.steps_seen[0] * step_slots + window.leftover[0, :, 2 * network.steps.parts]
    ).long()
    assert (moments % step_slots).any() or step_slots == 1

    export = fitting.export if kind == "default" else paper_training.export
    predictor = Predictor(export(network, 0))
    states, fed = predictor.blank(1), 0
    for index, now in enumerate(moments.tolist()):
        fresh = FreshSlots(
            counts, np.array([now // bin_slots]), np.array([now - fed]), conditions[None]
        )
        (states, forecast), fed = predictor.update(states, fresh), now
        for name in ("shares", "correlation", "log_demand"):
            np.testing.assert_allclose(
                getattr(forecast, name)[0], getattr(out, name)[index], atol=1e-3
            )
        never = torch.sigmoid(-out.hazard_logits[index]).cumprod(0)
        np.testing.assert_allclose(forecast.congested_by[0], 1 - never, atol=1e-3)


@pytest.mark.parametrize("rnn", ["lstm", "gru"])
def test_the_papers_network_feeds_each_forecast_step_back_as_if_it_had_happened(rnn):
    network = untrained(rnn)
    described = SLOTTED.describe(layout.conditions([54]))
    slot = torch.from_numpy(SLOTTED.rows(np.zeros((1, 2)), np.ones(1), described))
    state = torch.rand(1, network.state_floats)
    with torch.no_grad():
        memory, _ = network.encoder.split(state)
        for shares in network.recurse(memory, 0 * slot, slot[:, SLOTTED.SLOTS :]).unbind(1):
            torch.testing.assert_close(
                network.dense_net(network.encoder.split(state)[0][1]), shares
            )
            slot[:, :2] = shares
            state = network.encoder(25 * slot[None], state)


def test_the_papers_detector_does_not_train_its_forecaster(streams):
    network, window = untrained("lstm"), first_window(streams, SLOTTED, 2)
    out = outputs(network, window)
    losses.terms(out._replace(shares=out.shares.detach()), window, SLOTTED).sum().backward()
    reached = {name: p.grad for name, p in network.named_parameters() if p.grad is not None}
    assert {name.split(".")[0] for name, grad in reached.items() if grad.any()} == {"detector"}


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("", {"width": 4, "step_ms": 500}),
        (
            "--preset paper --rnn gru --dropout 0",
            {"preset": "paper", "width": 4, "rnn": "gru", "dropout": 0},
        ),
    ],
)
def test_the_command_writes_a_model_that_predicts(tmp_path, monkeypatch, options, settings):
    monkeypatch.setattr(corpus, "MIX", (("quiet", False, 0.1), ("nb-iot", True, 0.1)))
    monkeypatch.setattr(corpus, "STREAM_STEPS", 50)
    monkeypatch.setattr("models.rach.evaluation.backtest.for_card", lambda folder, cells: [])
    small = f"--cells 20 --steps 2 --width 4 --seed 3 {options}".split()
    assert main(["rach", "train", *small, "--out", str(tmp_path)]) == 0
    folder = ModelFolder.find("rach", tmp_path)
    assert folder.card.settings == settings
    predictor = Predictor(folder)
    assert np.isfinite(
        predictor.forecast(predictor.blank(1), layout.conditions([54])).counts(9)
    ).all()


@pytest.mark.parametrize("options", ["--rnn gru", "--width 513", "--preset paper --from a.csv"])
def test_options_that_do_not_fit_the_preset_are_refused(options, tmp_path, capsys):
    assert main(["rach", "train", *options.split(), "--out", str(tmp_path / "out")]) == 2
    assert "--preset paper" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
