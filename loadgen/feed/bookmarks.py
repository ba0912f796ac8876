"""Where each log lay in a cell's slots, so that feeding it again posts only what is new."""

import hashlib
import json
import logging
import os
from collections.abc import Mapping

from platformdirs import user_state_path

log = logging.getLogger(__name__)

_KEPT = 200  # files, for each cell


class Bookmarks:
    """The cell's slot at each file's first entry. The service knows how far the cell has come."""

    def __init__(self, cell_id: str) -> None:
        name = hashlib.sha256(cell_id.encode(errors="replace")).hexdigest()[:32]
        self._path = user_state_path("slotcast") / "feed" / f"{name}.json"
        try:
            stored = json.loads(self._path.read_bytes())
        except (OSError, ValueError):
            stored = {}
        self.cell: str | None = stored.get("cell")  # the log's own name for it
        self.slot_ms: float | None = stored.get("slot_ms")  # by which the slots were counted
        self.slots: dict[str, int] = stored.get("slots", {})

    def save(self, cell: str, slots: Mapping[str, int]) -> None:
        self.cell, self.slots = cell, dict([*(self.slots | dict(slots)).items()][-_KEPT:])
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            draft = self._path.with_suffix(f".{os.getpid()}")
            stored = {"cell": cell, "slot_ms": self.slot_ms, "slots": self.slots}
            draft.write_text(json.dumps(stored))
            draft.replace(self._path)
        except OSError as error:
            log.warning("A restart will post this log again: its place cannot be kept (%s).", error)
