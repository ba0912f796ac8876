"""`slotcast load`: a command for each subject, of which cells are the default."""

from cyclopts import App

from models.errors import InputError
from slotcast import rach_load

_SUBJECTS = {
    "rach": "Post cells' slot counts (the default).",
    "ta": "Ask for UEs' timing advances.",
    "devices": "Post LoRaWAN uplinks.",
}

app = App(
    name="load",
    default_command=rach_load.load,
    help_epilogue="`--subject ta` is the same as `load ta`. The key is read from SLOTCAST_API_KEY.",
)
for place, (subject, summary) in enumerate(_SUBJECTS.items()):
    app.command(f"slotcast.{subject}_load:load", name=subject, help=summary, sort_key=place)


def subject_first(words: list[str]) -> list[str]:
    """`--subject NAME` picks the command, and so the options that the other words may use."""
    for index, word in enumerate(words):
        name, equals, subject = word.partition("=")
        if name == "--subject":
            after = words[index + 1 :]
            if after and not equals:
                subject = after.pop(0)
            if subject not in _SUBJECTS:
                raise InputError(f"--subject should be one of {', '.join(_SUBJECTS)}")
            return [subject, *words[:index], *after]
    return words
