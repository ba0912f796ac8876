"""Parses the command line, and turns expected failures into one line and an exit status."""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib.metadata import version

from models.errors import InputError
from slotcast import demo, devices, load, rach, repetition, serve, ta

COMMAND_MODULES = (
    serve,
    demo,
    load,
    rach,
    ta,
    devices,
    repetition,
)
_TRAIN_EXTRA = {"torch", "onnx", "sklearn", "skl2onnx", "scipy", "matplotlib"}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="slotcast", description="Real-time predictions for cellular IoT.")
    parser.add_argument("--version", action="version", version=version("slotcast"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in COMMAND_MODULES:
        module.register(commands)
    options = parser.parse_args(arguments)
    # Once glibc has freed a block this large, it reuses smaller ones and stops paging each
    # batch's arrays in afresh: a fifth of a bulk update's time (mallopt(3), M_MMAP_THRESHOLD).
    bytes(16 * 2**20)
    try:
        return options.run(options) or 0
    except KeyboardInterrupt:
        return 130
    except (InputError, OSError) as error:
        problem = str(error)
    except ModuleNotFoundError as error:
        if error.name not in _TRAIN_EXTRA:
            raise
        problem = f'this needs {error.name}; in a clone, install it with: pip install ".[train]"'
    print(f"slotcast: {problem}", file=sys.stderr)
    return 2
