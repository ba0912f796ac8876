import numpy as np
import pytest
import torch

from models.folders.folder import ModelFolder
from models.rach import layout
from models.rach.data.traces import Traces
from models.rach.evaluation.backtest import compare
from models.rach.evaluation.forecasters import Flsp
from models.rach.predictor import FreshSlots, Predictor
from models.rach.simulation.runs import simulate
from models.rach.training import losses
from models.rach.training.examples import windows
from models.rach.training.paper_network import PaperNetwork
from models.rach.training.paper_training import export


@pytest.fixture(scope="module")
def shipped():
    return Predictor(ModelFolder.find("rach", shipped="paper"))


@pytest.fixture(scope="module")
def streams():
    return simulate("storm", cells=4, slots=9000, seed=11)


def untrained(rnn):
    torch.manual_seed(0)
    network = PaperNetwork(6, rnn, dropout=0.4).eval()
    with torch.no_grad():
        for weights in network.parameters():
            weights *= 2  # so that the forecast depends visibly on the inputs
    return network


def channels_of(occupied, collided):
    """[slots] counts of 54 preambles to channels, [slots, CHANNELS]."""
    channels = torch.from_numpy(layout.describe(54)).repeat(len(occupied), 1)
    channels[:, :2] = torch.from_numpy(np.stack([occupied, collided], 1) / 54)
    return channels


@pytest.mark.parametrize("rnn", ["lstm", "gru"])
def test_the_graphs_fed_piecemeal_give_what_training_computes(rnn, streams):
    network = untrained(rnn)
    collided = streams.counts.collided[:1, 6000:6340]
    occupied = streams.counts.succeeded[:1, 6000:6340] + collided
    predictor = Predictor(export(network, "", 0))
    states = predictor.blank(1)
    for span in np.split(np.arange(340), [7, 37, 237]):
        fresh = FreshSlots.of_equal_length(
            occupied[:, span], collided[:, span], np.array([54]), layout.describe([54])
        )
        states, forecast = predictor.update(states, fresh)

    channels = channels_of(occupied[0], collided[0])
    with torch.no_grad():
        out, state = network.through(
            channels[:325].reshape(13, 25, 1, -1).sum(1),
            torch.zeros(1, network.state_floats),
            torch.tensor([[13]]),
            channels[325:].sum(0)[None, None],
        )
    np.testing.assert_allclose(states[:, : -layout.CHANNELS], state, atol=1e-4)
    for name in ("shares", "correlation", "log_demand"):
        np.testing.assert_allclose(getattr(forecast, name), getattr(out, name), atol=1e-4)


@pytest.mark.parametrize("rnn", ["lstm", "gru"])
def test_each_forecast_step_is_fed_back_as_if_it_had_happened(rnn):
    network = untrained(rnn)
    slot = torch.from_numpy(layout.describe([54]))
    state = torch.rand(1, network.state_floats)
    with torch.no_grad():
        memory, _ = network.encoder.split(state)
        steps = network.recurse(memory, 0 * slot, slot[:, layout.SLOTS :])
        for shares in steps.unbind(1):
            torch.testing.assert_close(
                network.dense_net(network.encoder.split(state)[0][1]), shares
            )
            slot[:, :2] = shares
            state = network.encoder(25 * slot[None], state)


def test_the_detector_does_not_train_the_forecaster(streams):
    network = untrained("lstm")
    window, _ = next(windows(streams, 2, np.random.default_rng(0)))
    state = torch.zeros(2, network.state_floats)
    out, _ = network.through(window.steps, state, window.steps_seen, window.leftover)
    losses.loss(out._replace(shares=out.shares.detach()), window).backward()
    reached = {name: p.grad for name, p in network.named_parameters() if p.grad is not None}
    assert {name.split(".")[0] for name, grad in reached.items() if grad.any()} == {"detector"}


@pytest.mark.parametrize("preambles", [4, 12, 54, 64])
@pytest.mark.parametrize(("split_known", "bin_slots"), [(True, 1), (False, 1), (False, 100)])
def test_the_shipped_one_sees_nothing_coming_in_an_empty_cell(
    shipped, preambles, split_known, bin_slots
):
    nothing = np.zeros((1, 6000), np.uint8)
    cell = Traces(nothing, nothing, np.array([preambles]), np.array([5.0]), split_known, bin_slots)
    method = Flsp(cell, shipped)
    for now in range(100, 6001, 100):
        prediction = method.predict(now)
        assert prediction.probability.max() < 0.05
    assert prediction.counts.max() < 0.02 * preambles


def test_the_shipped_one_beats_persistence_and_gains_from_its_state(shipped, streams):
    scores = compare(shipped, Traces.of(streams), buffers=[0])
    assert scores["flsp"].mse.mean() < scores["persistence"].mse.mean()
    assert scores["flsp"].mse.mean() < scores["rolling 0"].mse.mean()
    assert scores["flsp"].f1_columns()["f1_200"] > 0.8
