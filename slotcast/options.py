"""Options and option types that several commands share."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _SubParsersAction
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias, TypeVar

Commands: TypeAlias = "_SubParsersAction[ArgumentParser]"
Number = TypeVar("Number", int, float)

DEFAULT = " (default %(default)s)"
USUAL_CELLS = 100


def add_command(
    commands: Commands, name: str, run: Callable[[Namespace], int | None]
) -> ArgumentParser:
    """The function's docstring is the command's help, and its result the exit status."""
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def add_subject(commands: Commands, name: str, summary: str) -> Commands:
    parser = commands.add_parser(name, help=summary, description=summary)
    return parser.add_subparsers(required=True, metavar="COMMAND")


def between(kind: type[Number], low: float, high: float = math.inf) -> Callable[[str], Number]:
    def number(text: str) -> Number:
        value = kind(text)
        if not (low <= value <= high and math.isfinite(value)):
            limits = f"from {low} to {high}" if math.isfinite(high) else f"{low} or more"
            raise ArgumentTypeError(f"should be {limits}")
        return value

    return number


def add_seed(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=between(int, 0, 2**31), default=0, help=DEFAULT)


def add_column_option(parser: ArgumentParser) -> None:
    def renaming(text: str) -> tuple[str, str]:
        name, _, header = text.partition("=")
        if not header:
            raise ArgumentTypeError("should be NAME=HEADER, such as time=Timestamp")
        return name, header

    parser.add_argument(
        "--column",
        type=renaming,
        action="append",
        default=[],
        metavar="NAME=HEADER",
        help="read a column from the file's column with this header; may be repeated",
    )


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def add_backtest_options(parser: ArgumentParser) -> None:
    parser.add_argument("--model-dir", type=Path, help="score this model, not the shipped one")
    parser.add_argument("--plots", type=Path, metavar="DIR", help="write PNG plots here")
    add_seed(parser)
    add_json(parser)


def add_train_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("trained"),
        metavar="DIR",
        help="where to write the model; serve it with --model-dir DIR" + DEFAULT,
    )
    add_seed(parser)
