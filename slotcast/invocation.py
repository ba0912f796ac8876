"""What the user typed for the running command, as opposed to the defaults that it was given."""

import shlex
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import fields
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App, Argument, ArgumentCollection

from models.errors import InputError
from slotcast.options import OUTPUT, flag

if TYPE_CHECKING:
    from models.folders.folder import ModelFolder

_command: ContextVar[Sequence[str]] = ContextVar("command")
_typed: ContextVar[Sequence[Argument]] = ContextVar("typed", default=())


def remember(_: App, command: Sequence[str], arguments: ArgumentCollection) -> None:
    """Cyclopts calls this once it has matched the words to the command's options."""
    _command.set(command)
    _typed.set([argument for argument in arguments if argument.tokens])


def given(name: str) -> bool:
    return any(flag(name) in argument.names for argument in _typed.get())


def refuse(reason: str, *options: str | type) -> None:
    """Stop if any of these options was given. A dataclass stands for all of its fields."""
    for option in options:
        for name in [option] if isinstance(option, str) else [f.name for f in fields(option)]:
            if given(name):
                raise InputError(f"{flag(name)} {reason}; leave it out")


def _paths(argument: Argument) -> list[Path]:
    values = argument.value if isinstance(argument.value, list | tuple) else [argument.value]
    return [value for value in values if isinstance(value, Path)]


def _is_output(argument: Argument) -> bool:
    return OUTPUT in argument.parameter.group  # type: ignore[operator]


def protect_inputs() -> None:
    """Refuse an output that is one of the input files, under any name."""
    inputs = [path for one in _typed.get() if not _is_output(one) for path in _paths(one)]
    for output in filter(_is_output, _typed.get()):
        for written, read in product(_paths(output), inputs):
            if written.is_file() and read.is_file() and written.samefile(read):
                raise InputError(f"{output.name} would overwrite {read}; name another file")


def save_model(folder: ModelFolder, out: Path, **chosen: object) -> Path:
    """Save it, with the command that trained it on its card. `chosen` adds to the options given.

    `/models` serves the card, so FILE stands in for each path.
    """
    words = ["slotcast", *_command.get()]
    for argument in _typed.get():
        if _is_output(argument):
            continue
        if paths := _paths(argument):
            words += [argument.name, *["FILE"] * len(paths)]
        elif argument.parameter.consume_multiple:
            words += [argument.name, *filter(None, (token.value for token in argument.tokens))]
        else:
            for token in argument.tokens:
                words += [argument.name, token.value] if token.value else [argument.name]
    for name, value in chosen.items():
        if not given(name):
            words += [flag(name), str(value)]
    folder.card.command = shlex.join(words)
    return folder.save(out)
