"""Opens users' files so that a small compressed one cannot fill the memory."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from models.errors import InputError

MEGABYTE = 1_000_000
# Logs and counters shrink 5 to 40 times; only one thing repeated shrinks much more.
_MOST_RATIO = 200


def check_expansion(path: Path, packed_bytes: int, expanded_bytes: int, free_bytes: int) -> None:
    """Up to `free_bytes` are allowed at any ratio."""
    if expanded_bytes > max(free_bytes, _MOST_RATIO * packed_bytes):
        raise InputError(
            f"{path} expands to over {_MOST_RATIO} times its size, and past "
            f"{free_bytes // MEGABYTE} MB; if it is real data, split it or store it uncompressed"
        )


class _Gunzipped(io.RawIOBase):
    def __init__(self, path: Path, packed: BinaryIO) -> None:
        self._path, self._packed = path, packed
        self._expanded = gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._expanded.readinto(buffer)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{self._path} cannot be read: {error}") from None
        check_expansion(self._path, self._packed.tell(), self._expanded.tell(), 32 * MEGABYTE)
        return count


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """The file's content, gunzipped as it is read if the name ends in .gz."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    with file:
        packed = path.suffix.lower() == ".gz"
        yield io.BufferedReader(_Gunzipped(path, file), 1 << 16) if packed else file
