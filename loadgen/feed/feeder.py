"""Gives a log's cells their ids and their places in the service, and posts their updates."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Protocol

from loadgen.feed.bookmarks import Bookmarks
from loadgen.feed.link import Json, Link
from models.errors import option
from models.rach.data.counting import Update
from models.rach.data.log_formats import Entry

log = logging.getLogger(__name__)

_UPDATES_A_REQUEST = 200
_VALUES_A_REQUEST = 100_000


class Origin(Protocol):
    """What updates come from. Both are known by the time of the first."""

    @property
    def first_cells(self) -> Sequence[str]: ...

    @property
    def landmarks(self) -> Mapping[str, int]:
        """Something that identifies each file, and its slot."""


@dataclass
class _Cell:
    cell_id: str
    bookmarks: Bookmarks
    shift_slots: int = 0  # from the log's count to the service's
    known_until: int = 0  # in the log's count: the service had the slots before it
    reset: bool = False
    saved_landmarks: int = 0
    next_slot: int = -1  # of the last answer


class Feeder:
    """A new cell keeps the log's own slot numbers. A cell that has part of this log gets the rest,
    and any other cell gets the log after its last slot, so that nothing it has learned is lost."""

    def __init__(
        self,
        link: Link,
        cell_id: str,
        fields: Json,
        reset: bool,
        on_answer: Callable[[Update, Json], None],
    ) -> None:
        """`fields` go into every update."""
        self._link, self._cell_id, self._fields = link, cell_id, fields
        self._reset, self._on_answer = reset, on_answer
        self._cells: dict[str, _Cell] = {}

    @property
    def known_until(self) -> int:
        return max((cell.known_until for cell in self._cells.values()), default=0)

    def has_fed(self, first: Entry) -> bool:
        """Whether a file that begins with this entry has a bookmark."""
        ids = self._cell_id, f"{self._cell_id}-{first.cell}"
        return not self._reset and any(first.landmark in self._find(it)[0].slots for it in ids)

    def post(self, origin: Origin, updates: Iterable[Update]) -> None:
        fresh = (update for update in updates if self._is_fresh(origin, update))
        for first in fresh:
            size = min(_UPDATES_A_REQUEST, _VALUES_A_REQUEST // first.settings.update_values)
            batch = [first, *islice(fresh, size - 1)]
            self._save_bookmarks(origin)  # first: the service may apply what it fails to answer
            bodies = [self._body(update) for update in batch]
            for index, answer in self._link.post(bodies, partial(self._close_up, origin)):
                self._cells[batch[index].cell].next_slot = answer["next_slot"]
                self._on_answer(batch[index], answer)

    def close(self) -> None:
        for name, cell in self._cells.items():
            if cell.next_slot >= 0:
                cell.bookmarks.save(name, {}, cell.next_slot)

    def _find(self, cell_id: str) -> tuple[Bookmarks, int | None]:
        """Its bookmarks, and its `next_slot` if the service has it."""
        next_slot = self._link.next_slot(cell_id)
        return Bookmarks(self._link.url, cell_id, next_slot), next_slot

    def _close_up(self, origin: Origin, cell_id: str, gap_slots: int) -> None:
        """The log's clock has leapt, so the rest follows the cell's last slot as a new log does."""
        log.warning(
            "%s: the log leaps %d slots ahead; going on without that gap.", cell_id, gap_slots
        )
        [cell] = (each for each in self._cells.values() if each.cell_id == cell_id)
        cell.shift_slots, cell.saved_landmarks = cell.shift_slots - gap_slots, 0
        self._save_bookmarks(origin)

    def _is_fresh(self, origin: Origin, update: Update) -> bool:
        if update.cell not in self._cells:
            self._cells[update.cell] = self._place(origin, update)
        return update.end_slot > self._cells[update.cell].known_until

    def _place(self, origin: Origin, first: Update) -> _Cell:
        cell_id = self._name(origin, first.cell)
        bookmarks, next_slot = self._find(cell_id)
        cell = _Cell(cell_id, bookmarks)
        if cell.bookmarks.slot_ms != first.settings.slot_ms:  # its places are in another count
            cell.bookmarks.slot_ms, cell.bookmarks.slots = first.settings.slot_ms, {}
        if next_slot is None or self._reset:
            cell.reset, cell.bookmarks.slots = self._reset, {}
            log.info("Feeding %s.", cell_id)
        elif known := [key for key in origin.landmarks if key in cell.bookmarks.slots]:
            cell.shift_slots = cell.bookmarks.slots[known[0]] - origin.landmarks[known[0]]
            cell.known_until = next_slot - cell.shift_slots
            again = f"{option('reset')} starts the cell afresh and feeds it all again"
            log.info("%s has had this log up to slot %d; %s.", cell_id, next_slot, again)
        else:
            cell.shift_slots = next_slot - first.start_slot
            log.info("Feeding %s, on from its slot %d.", cell_id, next_slot)
        return cell

    def _name(self, origin: Origin, cell: str) -> str:
        """A log's only cell takes the id as it is given, and keeps it if others appear later."""
        plain, suffixed = self._cell_id, f"{self._cell_id}-{cell}"
        if any(each.cell_id == plain for each in self._cells.values()):
            return suffixed
        if not cell or cell == self._plain_cell:
            return plain
        alone = [*origin.first_cells] == [cell] and self._link.next_slot(suffixed) is None
        return plain if alone else suffixed

    @cached_property
    def _plain_cell(self) -> str | None:
        """The log's name for the cell that the service already has under the id as it is given."""
        bookmarks, next_slot = self._find(self._cell_id)
        return None if next_slot is None else bookmarks.cell

    def _save_bookmarks(self, origin: Origin) -> None:
        for name, cell in self._cells.items():
            if cell.saved_landmarks < len(origin.landmarks):
                cell.saved_landmarks = len(origin.landmarks)
                slots = {key: slot + cell.shift_slots for key, slot in origin.landmarks.items()}
                cell.bookmarks.save(name, slots)

    def _body(self, update: Update) -> Json:
        cell, settings = self._cells[update.cell], update.settings
        body = {
            "cell_id": cell.cell_id,
            "start_slot": update.start_slot + cell.shift_slots,
            "preambles": settings.preambles,
            "slot_ms": settings.slot_ms,
            **self._fields,
        }
        if update.collided is None:
            body["occupied"] = update.occupied
        else:
            pairs = zip(update.occupied, update.collided, strict=True)
            body |= {
                "succeeded": [seen - lost for seen, lost in pairs],
                "collided": update.collided,
            }
        limits = {"grants": settings.grants, "detectable": settings.detectable}
        body |= {name: value for name, value in limits.items() if not math.isnan(value)}
        if settings.bin_slots > 1:
            body["bin_slots"] = settings.bin_slots
        if cell.reset:
            body["reset"], cell.reset = True, False
        return body
