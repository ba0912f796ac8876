"""Runs a command, and turns expected failures into one line and an exit status."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from cyclopts import App, CycloptsError, Parameter

from models import progress
from models.errors import InputError, spell_options
from slotcast import invocation
from slotcast.options import flag

# Each is imported only when it runs, or when its own help is asked for.
_COMMANDS = {
    "serve": ("serve:serve", "Run one replica. Each option is a variable too, as SLOTCAST_PORT."),
    "demo": ("demo:demo", "Watch a throwaway service flag a burst, then absorb the next."),
    "feed": ("feed:feed", "Post a base station's log to a service."),
    "load": ("load:app", "Run traffic against a service, and report its speed and accuracy."),
    "rach": ("rach:app", "Simulate cells, train the forecaster, or score it."),
    "ta": ("ta:app", "Simulate UEs, train the timing advance models, or score them."),
    "devices": ("devices:app", "Import or simulate devices, fit their models, or score them."),
    "repetition": ("repetition:app", "Simulate eMTC channels, train the models, or score them."),
}
_TRAIN_EXTRA = {"torch", "onnx", "sklearn", "skl2onnx", "scipy", "matplotlib"}


def _version() -> str:
    from importlib.metadata import version

    return version("slotcast")


app = App(
    name="slotcast",
    help="Real-time predictions for cellular IoT.",
    version=_version,
    help_format="plaintext",
    config=invocation.remember,
    default_parameter=Parameter(negative="", json_list=False, allow_repeating=True),
)
app.register_install_completion_command()
for place, (name, (target, summary)) in enumerate(_COMMANDS.items()):
    app.command(f"slotcast.{target}", name=name, help=summary, sort_key=place)


def main(arguments: Sequence[str] | None = None) -> int:
    # Once glibc has freed a block this large, it reuses smaller ones and stops paging each
    # batch's arrays in afresh: a fifth of a bulk update's time (mallopt(3), M_MMAP_THRESHOLD).
    bytes(16 * 2**20)
    try:
        return _run(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        return 130
    except (CycloptsError, InputError, OSError) as error:
        problem = str(error)
    except ModuleNotFoundError as error:
        if error.name not in _TRAIN_EXTRA:
            raise
        problem = f'this needs {error.name}; in a clone, install it with: pip install ".[train]"'
    _tell(f"slotcast: {problem}")
    return 2


def _run(words: list[str]) -> int:
    if words[:1] == ["load"]:
        from slotcast.load import subject_first

        words[1:] = subject_first(words[1:])
    command, bound, _ = app.parse_args(words, print_error=False, exit_on_error=False, verbose=False)
    if command == app.help_print and not set(words) & set(app.help_flags):
        raise InputError(f"name a command; `{' '.join(['slotcast', *words])} --help` lists them")
    invocation.protect_inputs()
    with _remarks_shown(), _progress_drawn():
        return command(*bound.args, **bound.kwargs) or 0


def _tell(message: str) -> None:
    print(spell_options(message, flag), file=sys.stderr)


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _tell(record.getMessage())


@contextmanager
def _remarks_shown() -> Iterator[None]:
    """What the models and the load generator log is meant for the user."""
    loggers, handler = [logging.getLogger("models"), logging.getLogger("loadgen")], _Remarks()
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


def _progress_drawn() -> AbstractContextManager[None]:
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console
    from rich.progress import Progress

    bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    return progress.drawn_on(bars)
