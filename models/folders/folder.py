"""A trained model on disk: its files, and a card that says where they came from."""

import hashlib
import io
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError, field_validator

from models.errors import InputError, option
from models.folders.saving import folders_in, replace_files

CARD = "card.json"
FORMAT_VERSION = 1


class Card(BaseModel):
    format_version: int = FORMAT_VERSION
    subject: str
    fingerprint: str = Field(description="Changes with the files; answers give it as `model`.")
    command: str = Field(description="The command that trained it.")
    seed: int
    settings: dict[str, Any] = Field(description="What the predictor needs besides the files.")
    scores: dict[str, Any] = Field(description="On data that training never saw.")
    sha256: dict[str, str]

    @field_validator("command")
    @classmethod
    def _without_paths(cls, command: str) -> str:
        """Cards are served, and those that 0.2.0's `ta train` wrote hold the user's paths."""
        if "/" not in command:
            return command
        words = shlex.split(command)
        return shlex.join(re.sub(r"(?s)^(-[\w-]+=)?.*/.*", r"\1FILE", word) for word in words)


def _digests(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(files[name]).hexdigest() for name in sorted(files)}


def _read_card(path: Path) -> Card:
    try:
        card = Card.model_validate_json(path.read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        where = "".join(f"{part}: " for part in problem["loc"])
        raise InputError(f"{path} is not a model card: {where}{problem['msg']}") from None
    if card.format_version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer slotcast; upgrade to use it")
    return card


def pack_arrays(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


class ModelFolder:
    """Nothing in it is a pickle, so opening one runs no code."""

    def __init__(self, card: Card, files: Mapping[str, bytes]) -> None:
        self.card = card
        self._files = files

    @classmethod
    def new(
        cls,
        subject: str,
        files: Mapping[str, bytes],
        *,
        seed: int,
        settings: Mapping[str, Any],
        prefix: str = "",
    ) -> Self:
        """A model in memory, to score and then `save`. `prefix` starts its fingerprint."""
        sha256 = _digests(files)
        digest = hashlib.sha256("".join(sha256.values()).encode()).hexdigest()
        card = Card(
            subject=subject,
            fingerprint=f"{prefix or subject}-{digest[:6]}",
            command="",  # the command line fills it in
            seed=seed,
            settings=dict(settings),
            scores={},
            sha256=sha256,
        )
        return cls(card, files)

    @classmethod
    def find(cls, subject: str, model_dir: Path | None = None, shipped: str = "default") -> Self:
        """The subject's model in `model_dir` or a folder just below it; else a shipped one."""
        if model_dir is not None:
            folders = [model_dir, *folders_in(model_dir)]
            paths = [folder / CARD for folder in folders if (folder / CARD).exists()]
            if not paths:
                raise InputError(f"{model_dir} holds no {CARD}; name a folder written by `train`")
            matches = [path for path in paths if _read_card(path).subject == subject]
            if len(matches) > 1:
                raise InputError(f"{model_dir} holds {len(matches)} {subject} models; name one")
            if matches and shipped != "default":
                raise InputError(
                    f"{option(f'{subject}_model')} {shipped} and {option('model_dir')} {model_dir} "
                    f"both name a {subject} model; leave one out"
                )
            if matches:
                return cls._open(matches[0].parent)
            if (model_dir / subject).is_dir():
                raise InputError(f"{model_dir / subject} holds no {CARD}; copy the whole folder")
        name = "weights" if shipped == "default" else f"{shipped}_weights"
        return cls._open(Path(__file__).parents[1] / subject / name)

    @classmethod
    def _open(cls, path: Path) -> Self:
        card = _read_card(path / CARD)
        try:
            files = {name: (path / name).read_bytes() for name in card.sha256}
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        for name, digest in _digests(files).items():
            if digest != card.sha256[name]:
                raise InputError(f"{path / name} is damaged: it does not match its {CARD}")
        return cls(card, files)

    def save(self, model_dir: Path) -> Path:
        """Write to `model_dir/<subject>`, so that one folder can hold every subject's model."""
        path = model_dir / self.card.subject
        card = self.card.model_dump_json(indent=2) + "\n"
        replace_files(path, {**self._files, CARD: card.encode()})
        return path

    def session(self, name: str) -> onnxruntime.InferenceSession:
        """On one thread: a replica is one core, and these graphs are too small to share out."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        return onnxruntime.InferenceSession(self.content(name), options, ["CPUExecutionProvider"])

    def arrays(self, name: str) -> dict[str, NDArray[Any]]:
        return dict(np.load(io.BytesIO(self.content(name))))

    def content(self, name: str) -> bytes:
        if name not in self._files:
            raise InputError(f"the model {self.card.fingerprint} lacks {name}; train it again")
        return self._files[name]
