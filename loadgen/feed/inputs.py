"""A log's bytes as they come: from a file that grows and is rotated, or from a pipe."""

import logging
import os
import threading
import time
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from models.errors import InputError
from models.rach.data.logs import BLOCK_BYTES

log = logging.getLogger(__name__)

_POLL_S = 0.05
_CHECKED_BYTES = 256
_MOST_HELD_BYTES = 16 * BLOCK_BYTES


class Piece(NamedTuple):
    block: bytes
    new_file: bool = False  # it begins one


class Input(Protocol):
    def read(self) -> Piece | None:
        """What has come, after a short wait if nothing has; None at the end."""

    def close(self) -> None: ...


class FollowedFile:
    """Goes on when the file is cut short, is replaced, or is continued in the next of srsRAN's
    numbered files: enb.log, enb.1.log, and so on."""

    def __init__(self, path: Path) -> None:
        self._path, self._number = path, 0
        self._file: BinaryIO | None = None
        self._last = b""  # the bytes just before the position
        if not path.exists():
            log.warning("Waiting for %s to be written.", path)

    def read(self) -> Piece:
        successor = self._successor()  # first, so that the old file is known to be complete
        if self._file:
            position = self._file.tell() - len(self._last)
            if os.pread(self._file.fileno(), len(self._last), position) != self._last:
                self._file.seek(0)
                self._last = b""
                return Piece(b"", new_file=True)
            if block := self._file.read(BLOCK_BYTES):
                self._last = (self._last + block[-_CHECKED_BYTES:])[-_CHECKED_BYTES:]
                return Piece(block)
        if successor is None:
            time.sleep(_POLL_S)
            return Piece(b"")
        try:
            opened = self._numbered(successor).open("rb", buffering=0)
        except FileNotFoundError:
            return Piece(b"")
        self.close()
        self._file, self._number, self._last = opened, successor, b""
        return Piece(b"", new_file=True)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _numbered(self, number: int) -> Path:
        return self._path.with_stem(f"{self._path.stem}.{number}") if number else self._path

    def _successor(self) -> int | None:
        if not self._file:
            return 0 if self._path.exists() else None
        ours = os.fstat(self._file.fileno())
        for number in (self._number + 1, 0):
            try:
                other = self._numbered(number).stat()
            except FileNotFoundError:
                continue
            # Numbered files that an earlier run left are older than ours.
            later = other.st_mtime_ns >= ours.st_mtime_ns + (number < self._number)
            replaced = number == self._number
            if other.st_size and not os.path.samestat(other, ours) and (later or replaced):
                return number
        return None


class Pipe:
    """Read by a thread of its own, so that a service that is away does not stall the writer."""

    def __init__(self, descriptor: int) -> None:
        self._held, self._ended, self._started = bytearray(), False, False
        self._changed = threading.Condition()
        threading.Thread(target=self._drain, args=[descriptor], daemon=True).start()

    def _drain(self, descriptor: int) -> None:
        try:
            while block := os.read(descriptor, BLOCK_BYTES):
                with self._changed:
                    self._changed.wait_for(lambda: len(self._held) < _MOST_HELD_BYTES)
                    self._held += block
        finally:
            self._ended = True

    def read(self) -> Piece | None:
        if not self._ended and len(self._held) < BLOCK_BYTES:
            time.sleep(_POLL_S)
        ended = self._ended
        with self._changed:
            block = bytes(self._held[:BLOCK_BYTES])
            del self._held[:BLOCK_BYTES]
            self._changed.notify()
        if not self._started and block.startswith(b"\x1f\x8b"):
            raise InputError("the input is gzipped; name the file, or pipe it through zcat")
        self._started |= bool(block)
        return None if ended and not block else Piece(block)

    def close(self) -> None:
        pass
