import json
import resource
import shutil

import pytest

from models.errors import InputError
from models.folders.folder import ModelFolder


def model(weights):
    return ModelFolder.new("rach", {"a.onnx": weights}, seed=0, settings={})


@pytest.fixture
def saved(tmp_path):
    return model(b"weights").save(tmp_path)


def test_a_model_is_found_in_its_folder_or_the_one_above(saved):
    assert ModelFolder.find("rach", saved).card == ModelFolder.find("rach", saved.parent).card
    assert (
        ModelFolder.find("rach", saved).card.fingerprint
        != ModelFolder.find("rach").card.fingerprint
    )


def test_a_folder_of_another_subject_leaves_the_shipped_model(tmp_path):
    ModelFolder.new("other", {}, seed=0, settings={}).save(tmp_path)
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


def test_a_failed_write_leaves_the_model_that_was_there(saved):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            model(bytes(2**21)).save(saved.parent)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ModelFolder.find("rach", saved.parent).content("a.onnx") == b"weights"
    assert list(saved.parent.iterdir()) == [saved]


def test_a_save_that_was_killed_between_its_renames_leaves_the_model_from_before(saved, tmp_path):
    (saved / "notes.txt").write_text("the user's own")
    shutil.move(model(b"newer").save(tmp_path / "elsewhere"), f"{saved}.slotcast-new")
    saved.rename(f"{saved}.slotcast-old")
    assert ModelFolder.find("rach", tmp_path).content("a.onnx") == b"weights"
    model(b"newest").save(tmp_path)
    assert ModelFolder.find("rach", tmp_path).content("a.onnx") == b"newest"
    assert (saved / "notes.txt").read_text() == "the user's own"
    assert not list(tmp_path.glob("*.slotcast-*"))


def test_paths_on_a_card_from_0_2_0_are_not_passed_on(saved):
    card = json.loads((saved / "card.json").read_text())
    card["command"] = "slotcast ta train --from '/home/a b/drive.csv' --out=/srv/x --steps 3"
    (saved / "card.json").write_text(json.dumps(card))
    command = ModelFolder.find("rach", saved).card.command
    assert command == "slotcast ta train --from FILE --out=FILE --steps 3"
