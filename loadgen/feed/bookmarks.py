"""Where each log lay in a cell's slots, so that feeding it again posts only what is new."""

import hashlib
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

log = logging.getLogger(__name__)

_KEPT = 200  # files, for each cell


class Bookmarks:
    """The cell's slot at each file's first entry. The service knows how far the cell has come.

    They are kept by URL, since two services may each have a cell with this id. Another URL's are
    taken over if the cell is just where they left it: that is the same service by another name.
    """

    def __init__(self, url: str, cell_id: str, next_slot: int | None) -> None:
        folder = user_state_path("slotcast") / "feed" / _file_name(cell_id)
        self._path = folder / f"{_file_name(url)}.json"
        own = _read(self._path)
        others = (_read(path) for path in folder.glob("*.json") if path != self._path)
        stored = next((it for it in (own, *others) if it.get("left_at", -1) == next_slot), own)
        self.cell: str | None = stored.get("cell")  # the log's own name for it
        self.slot_ms: float | None = stored.get("slot_ms")  # by which the slots were counted
        self.slots: dict[str, int] = stored.get("slots", {})

    def save(self, cell: str, slots: Mapping[str, int], left_at: int = -1) -> None:
        """`left_at` is the cell's `next_slot`, once the feed has ended."""
        self.cell, self.slots = cell, dict([*(self.slots | dict(slots)).items()][-_KEPT:])
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            draft = self._path.with_suffix(f".{os.getpid()}")
            stored = {"cell": cell, "slot_ms": self.slot_ms, "slots": self.slots}
            draft.write_text(json.dumps(stored | {"left_at": left_at}))
            draft.replace(self._path)
        except OSError as error:
            log.warning("A restart will post this log again: its place cannot be kept (%s).", error)


def _file_name(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError, ValueError:
        return {}
