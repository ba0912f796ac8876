"""Options, and ways to describe one, that several commands share."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter, Token, convert

USUAL_CELLS = 100

# An option in this group names something to write, so it may not name one of the inputs.
OUTPUT = Group("Output", sort_key=1)

# Decorates a dataclass whose fields are options of each command that takes it.
shared = Parameter(name="*")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def about(text: str, **settings: Any) -> Parameter:
    return Parameter(help=text, **settings)


def one_of(names: Iterable[str], text: str = "", **settings: Any) -> Parameter:
    return Parameter(help=text, choices=tuple(names), **settings)


def _unrounded(kind: type, tokens: Sequence[Token]) -> Any:
    """Cyclopts would round 1.5 to an integer."""
    value = convert(kind, tokens)
    if isinstance(value, int) and value != float(tokens[-1].value):
        raise ValueError("It should be a whole number.")
    return value


def between(low: float, high: float = math.inf, text: str = "", **settings: Any) -> Parameter:
    """A finite number, or a list of them, within these limits."""
    limits = f"from {low} to {high}" if math.isfinite(high) else f"{low} or more"

    def check(_: type, value: float | list[float] | None) -> None:
        for number in value if isinstance(value, list) else [value]:
            if number is not None and not (low <= number <= high and number != math.inf):
                raise ValueError(f"It should be {limits}.")

    return Parameter(help=text, converter=_unrounded, validator=check, **settings)


def _check_renamings(_: type, column: Sequence[str]) -> None:
    if not all(renamed(column).values()):
        raise ValueError("It should be NAME=HEADER, such as time=Timestamp.")


def renamed(column: Sequence[str]) -> dict[str, str]:
    """The headers that `--column` gives, by the name of the column."""
    return {name: header for name, _, header in (text.partition("=") for text in column)}


Seed = Annotated[int, between(0, 2**31, "Of the random numbers.")]
Json = Annotated[bool, about("Print JSON, for scripts.", group=OUTPUT, show_default=False)]
Columns = Annotated[
    tuple[str, ...],
    about(
        "Read a column from the file's column with this header. May be repeated.",
        metavar="NAME=HEADER",
        validator=_check_renamings,
        show_default=False,
    ),
]
ModelDir = Annotated[Path | None, about("Use this model, not the shipped one.", metavar="DIR")]
Plots = Annotated[Path | None, about("Write PNG plots here.", metavar="DIR", group=OUTPUT)]
TrainOut = Annotated[
    Path, about("Where to write the model; serve it with --model-dir.", metavar="DIR", group=OUTPUT)
]
TRAINED = Path("trained")
