"""Puts a model folder together: `auto`, the paper's methods, and the card."""

from typing import Any

from models.folders.folder import ModelFolder
from models.timing_advance.predictor import SUBJECT
from models.timing_advance.training import fitting, paper_training, thresholds
from models.timing_advance.training.network import Network

_PREFIX = "ta"


def train(steps: int, width: int, environment: str, samples: int, seed: int) -> ModelFolder:
    network = fitting.train(steps, width, seed)
    files, settings = paper_training.train(environment, samples, seed)
    settings |= {
        "width": width,
        "papers_case": thresholds.for_papers_case(network, 8 * samples, seed + 1),
    }
    command = (
        f"slotcast ta train --steps {steps} --width {width} --environment {environment} "
        f"--samples {samples} --seed {seed}"
    )
    return ModelFolder.new(
        SUBJECT, files | fitting.to_files(network), command, seed, settings, _PREFIX
    )


def with_paper_methods(base: ModelFolder, environment: str, samples: int, seed: int) -> ModelFolder:
    """`base` with the paper's methods fitted again, on another environment."""
    return _replacing(
        base, *paper_training.train(environment, samples, seed), base.card.command, seed
    )


def with_network(
    base: ModelFolder, network: Network, ues: int, command: str, seed: int
) -> ModelFolder:
    settings = {"papers_case": thresholds.for_papers_case(network, ues, seed + 1)}
    return _replacing(base, fitting.to_files(network), settings, command, seed)


def _replacing(
    base: ModelFolder, files: dict[str, bytes], settings: dict[str, Any], command: str, seed: int
) -> ModelFolder:
    kept = {name: base.content(name) for name in base.card.sha256}
    return ModelFolder.new(
        SUBJECT, kept | files, command, seed, base.card.settings | settings, _PREFIX
    )
