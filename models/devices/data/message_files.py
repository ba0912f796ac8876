"""Files of what the webhooks take: a message on each line, an array of them, or just one."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
from pydantic_core import from_json

from models.devices.data.log import LogBuilder
from models.devices.messages import formats
from models.errors import InputError
from models.files.compressed import open_bytes
from models.progress import track

_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*(\{|\[\s*[]{])")
_JSON_NAME = re.compile(r"(?i)\.(nd)?jsonl?(\.gz)?$")
_NO_TIME = float("nan")
_NO_UPLINK = "are neither an uplink nor a join"
_UNREAD = "cannot be read"


def holds_json(path: Path) -> bool:
    with open_bytes(path) as file:
        start = file.read(io.DEFAULT_BUFFER_SIZE)
    return bool(_JSON_START.match(start) or (start.strip() and _JSON_NAME.search(path.name)))


def _messages(path: Path, file: BinaryIO) -> Iterator[tuple[str, int, bytes]]:
    """Each message's text, after the unit and the number of its place."""
    unmarked = (line.removeprefix(codecs.BOM_UTF8).strip() for line in file)
    lines = ((number, line) for number, line in enumerate(unmarked, 1) if line)
    number, first = next(lines, (1, b"[]"))
    if not first.startswith(b"[") and (first.endswith(b"}") or not first.startswith(b"{")):
        yield "line", number, first
        yield from (("line", number, line) for number, line in lines)
        return
    text = first + b"\n" + file.read()
    try:
        is_array = text.startswith(b"[")
        items = msgspec.json.decode(text if is_array else b"[%b]" % text, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{path} should hold one JSON object, an array, or an object on each line: {error}"
        ) from None
    yield from (("item", number, bytes(item)) for number, item in enumerate(items, 1))


class MessageReader:
    """Reads any number of files, and sums up what it left out of them all."""

    def __init__(self, builder: LogBuilder) -> None:
        self._builder = builder
        self.messages = 0
        self._left_out: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def read(self, path: Path) -> None:
        with open_bytes(path) as file:
            for unit, number, text in track(_messages(path, file), "reading messages"):
                self.messages += 1
                try:
                    found = formats.read(from_json(text, cache_strings="keys"), _NO_TIME)
                except ValueError as error:
                    cause = formats.problem(error)
                    self._leave_out(_UNREAD, f"{path}, {unit} {number}: {cause}")
                    continue
                if not found:
                    self._leave_out(_NO_UPLINK, f"{path}, {unit} {number}")
                for heard in found:
                    if heard.uplink.time is _NO_TIME:
                        self._leave_out("have no time", f"{path}, {unit} {number}")
                    else:
                        self._builder.add(heard)
                self.messages += len(found[1:])  # a bulk body holds many

    def _leave_out(self, reason: str, place: str) -> None:
        self._left_out[reason] += 1
        self._first.setdefault(reason, place)

    def summary(self) -> str:
        kept = self.messages - self._left_out.total()
        reasons = [
            f"  left out {count:,} that {reason} (first in {self._first[reason]})"
            for reason, count in self._left_out.items()
        ]
        return "\n".join([f"Kept {kept:,} of {self.messages:,} messages.", *reasons])
