import json

import pytest

from models.errors import InputError
from models.folders.folder import ModelFolder


@pytest.fixture
def saved(tmp_path):
    return ModelFolder.new("rach", {"a.onnx": b"weights"}, "command", 0, {}).save(tmp_path)


def test_a_model_is_found_in_its_folder_or_the_one_above(saved):
    assert ModelFolder.find("rach", saved).card == ModelFolder.find("rach", saved.parent).card
    assert (
        ModelFolder.find("rach", saved).card.fingerprint
        != ModelFolder.find("rach").card.fingerprint
    )


def test_a_folder_of_another_subject_leaves_the_shipped_model(tmp_path):
    ModelFolder.new("other", {}, "command", 0, {}).save(tmp_path)
    assert ModelFolder.find("rach", tmp_path).card == ModelFolder.find("rach").card


def newer(path):
    card = json.loads((path / "card.json").read_text())
    (path / "card.json").write_text(json.dumps(card | {"format_version": 99}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: (path / "a.onnx").write_bytes(b"cut"), "a.onnx is damaged"),
        (lambda path: (path / "a.onnx").unlink(), "cannot read .*a.onnx"),
        (lambda path: (path / "card.json").write_text("{"), "not a model card"),
        (lambda path: (path / "card.json").unlink(), "holds no card.json"),
        (newer, "newer slotcast"),
    ],
)
def test_a_broken_folder_says_why(saved, spoil, message):
    spoil(saved)
    with pytest.raises(InputError, match=message):
        ModelFolder.find("rach", saved.parent)
