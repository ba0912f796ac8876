"""The error that the command line shows as a plain message, and how messages name an option."""

import re
from collections.abc import Callable

_OPTION = re.compile(r"⟨(\w+)⟩")


class InputError(Exception):
    """A user's file, folder or option cannot be used. The message says why, and what to do."""


def option(name: str) -> str:
    """Stands for an option in a message. Whoever shows the message spells it their way."""
    return f"⟨{name}⟩"


def spell_options(message: str, spell: Callable[[str], str]) -> str:
    return _OPTION.sub(lambda match: spell(match[1]), message)
