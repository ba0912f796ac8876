from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.folders.folder import ModelFolder
from models.repetition import grants, scorers
from models.repetition.data import Channels
from models.repetition.evaluation.backtest import METHODS
from models.repetition.grants import ladder
from models.repetition.link import _INFORMATION, _SINR_DB, from_db
from models.repetition.predictor import Predictor, fewest

PREDICTOR = Predictor(ModelFolder.find("repetition"))
LADDERS = [
    ladder(mode, most) for mode in ("A", "B", "auto") for most in (None, *grants.maxima(mode))
]
LEVELS_DB = np.arange(-60, 60, 0.5)[:, None]

ladders = st.sampled_from(LADDERS).map(lambda each: each.repetitions)
sizes = st.integers(grants.MIN_TBS_BITS, grants.MAX_TBS_BITS)
targets = st.floats(grants.MIN_TARGET_BLER, grants.MAX_TARGET_BLER)


@st.composite
def shapes(draw):
    """A channel's shape in dB, and what each subcarrier gains."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    length = draw(st.integers(1, grants.MAX_SUBCARRIERS))
    shape_db = rng.uniform(-1, 1, length) * draw(st.floats(0, 30))
    gaining = rng.random(length) <= draw(st.floats(0, 1))
    return shape_db, gaining * rng.random(length) * draw(st.floats(0, 10))


def select(method, sinr_db, counts, tbs_bits=160, target=0.1, predictor=PREDICTOR):
    sizes = np.full(len(sinr_db), tbs_bits)
    return fewest(predictor.expected_bler(method, sinr_db, sizes, counts), target)


@pytest.mark.parametrize("method", ["auto", "lut", "svm-linear"])
@settings(max_examples=40)
@given(shapes(), ladders, sizes, targets)
def test_a_better_channel_never_gets_more_repetitions(method, shape, counts, tbs_bits, target):
    shape_db, gain_db = shape
    worse = select(method, LEVELS_DB + shape_db, counts, tbs_bits, target)
    better = select(method, LEVELS_DB + shape_db + gain_db, counts, tbs_bits, target)
    assert (better.rung <= worse.rung).all()
    assert (better.meets_target >= worse.meets_target).all()
    assert (np.diff(worse.rung) <= 0).all()


@given(shapes(), ladders, sizes, targets)
def test_a_stricter_target_never_gets_fewer(shape, counts, tbs_bits, target):
    loose, strict = (
        select("auto", LEVELS_DB + shape[0], counts, tbs_bits, each)
        for each in (target, target / 2)
    )
    assert (strict.rung >= loose.rung).all()


@given(shapes(), ladders)
def test_the_order_of_subcarriers_does_not_matter(shape, counts):
    sinr_db = LEVELS_DB + shape[0]
    forwards, backwards = (select("auto", each, counts) for each in (sinr_db, sinr_db[:, ::-1]))
    assert np.array_equal(forwards.expected_bler, backwards.expected_bler)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("length", [1, 12, 72, 288])
def test_the_best_and_worst_channels_get_the_ends_of_the_ladder(method, length):
    counts = ladder().repetitions
    chosen = select(method, np.array([[100.0], [-100.0]]).repeat(length, axis=1), counts)
    assert chosen.rung.tolist() == [0, len(counts) - 1]
    assert chosen.meets_target.tolist() == [True, False]
    assert ((chosen.expected_bler >= 0) & (chosen.expected_bler <= 1)).all()


def test_the_exponential_is_close_to_qpsk_information():
    approximate = 1 - np.exp(-from_db(_SINR_DB) / scorers.QPSK_BETA)
    assert np.abs(approximate - _INFORMATION).max() < 0.02


def test_auto_mode_joins_the_rows_and_keeps_to_the_maximum():
    assert ladder("auto", 768) == (
        (1, 2, 4, 8, 32, 128, 192, 256, 384, 512, 768),
        (*"AAAABBBBBBB",),
    )
    assert ladder("auto", 32) == ladder("A", 32) == ((1, 4, 16, 32), (*"AAAA",))


@pytest.mark.parametrize("method", METHODS)
def test_files_of_the_first_format_still_open(method):
    folder = Path(__file__).parent / "format-1"
    predictor = Predictor(ModelFolder.find("repetition", folder))
    channels = Channels.load(folder / "channels.npz")
    assert channels.sinr_db.shape == channels.reported_db.shape == (20, 12)
    counts = ladder().repetitions
    chosen = select(method, np.full((1, 12), -11.0), counts, predictor=predictor)
    assert counts[chosen.rung[0]] in (32, 64)
