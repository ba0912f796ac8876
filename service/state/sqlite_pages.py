"""Reads the rows of a damaged SQLite file straight from its pages.

SQL stops at the first bad page, and cannot reach the pages that hang from it. The format is that
of https://www.sqlite.org/fileformat2.html.
"""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

PAGE_BYTES = 4096
_TABLE_LEAF = b"\x0d"
_WAL_HEADER_BYTES = 32
_FRAME = struct.Struct(">II8s8x")  # page number, size of the file if it ends a commit, salts
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}  # by serial type
_CONSTANTS = {0: None, 8: 0, 9: 1}

Value = int | float | str | bytes | None


def table_rows(path: Path) -> Iterator[tuple[int, list[Value]]]:
    """The row id and values of each readable row, of any table; some may have been deleted."""
    logged = _logged_pages(path.with_name(f"{path.name}-wal"))
    with path.open("rb") as file:

        def read(number: int) -> bytes:
            return logged.get(number) or os.pread(
                file.fileno(), PAGE_BYTES, (number - 1) * PAGE_BYTES
            )

        for number in range(2, max([path.stat().st_size // PAGE_BYTES, *logged]) + 1):
            page = read(number)
            if page.startswith(_TABLE_LEAF):
                for cell in range(min(int.from_bytes(page[3:5]), PAGE_BYTES // 8)):
                    with suppress(ValueError, IndexError, struct.error):
                        start = int.from_bytes(page[8 + 2 * cell : 10 + 2 * cell])
                        yield _row(page, start, read)


def _logged_pages(path: Path) -> dict[int, bytes]:
    """The pages that were committed to the write-ahead log, which are newer than the file's."""
    log = path.read_bytes() if path.exists() else b""
    committed: dict[int, bytes] = {}
    pending = {}
    frame_bytes = _FRAME.size + PAGE_BYTES
    for start in range(_WAL_HEADER_BYTES, len(log) - frame_bytes + 1, frame_bytes):
        number, commits, salts = _FRAME.unpack_from(log, start)
        if salts == log[16:24]:
            pending[number] = log[start + _FRAME.size : start + frame_bytes]
            if commits:
                committed |= pending
                pending = {}
    return committed


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A number below 2**56, and where it ends."""
    value = 0
    for end in range(at + 1, at + 9):
        value = value << 7 | data[end - 1] & 0x7F
        if data[end - 1] < 0x80:
            return value, end
    raise ValueError("too long")


def _row(page: bytes, at: int, read: Callable[[int], bytes]) -> tuple[int, list[Value]]:
    size, at = _varint(page, at)
    row_id, at = _varint(page, at)
    local = size
    if size > PAGE_BYTES - 35:  # the rest is in a chain of overflow pages
        least = (PAGE_BYTES - 12) * 32 // 255 - 23
        local = least + (size - least) % (PAGE_BYTES - 4)
        local = local if local <= PAGE_BYTES - 35 else least
    payload, link, seen = page[at : at + local], page[at + local : at + local + 4], set()
    while len(payload) < size:
        if not any(link) or link in seen:
            raise ValueError("the chain is broken")
        seen.add(link)
        overflow = read(int.from_bytes(link))
        payload, link = payload + overflow[4:], overflow[:4]
    return row_id, list(_values(payload))


def _values(payload: bytes) -> Iterator[Value]:
    header_bytes, at = _varint(payload, 0)
    start = header_bytes
    while at < header_bytes:
        serial, at = _varint(payload, at)
        size = (
            (serial - 12) // 2
            if serial >= 12
            else 8
            if serial == 7
            else _INTEGER_BYTES.get(serial, 0)
        )
        data, start = payload[start : start + size], start + size
        if serial >= 12:
            yield data.decode() if serial % 2 else data
        elif serial == 7:
            yield struct.unpack(">d", data)[0]
        else:
            yield _CONSTANTS.get(serial, int.from_bytes(data, signed=True))
