"""`slotcast feed`."""

from models.errors import InputError


def feed() -> None:
    raise InputError("`slotcast feed` is not built yet")
