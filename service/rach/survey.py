"""What listings, metrics and the page see of cells, from their records alone."""

import numpy as np
from numpy.typing import NDArray

from models.rach.forecast import FLAG_PROBABILITY
from service.rach import record
from service.rach.kind import CellKind
from service.state import clock
from service.state.batches import Table


class Summary(Table):
    """Cells as their last updates left them."""

    cell_ids: list[str]
    status: list[str]
    risk: NDArray[np.float32]  # see `events`
    flagged: NDArray[np.bool_]  # by its risk, and not stale
    updated_at: NDArray[np.float64]  # Unix seconds, like the next
    burst_at: NDArray[np.float64]  # NaN if none is expected
    burst_probability: NDArray[np.float32]

    @staticmethod
    def of(kind: CellKind, cell_ids: list[str], records: list[bytes]) -> Summary:
        cells = record.heads(records)
        status = kind.statuses(cells, clock.now(), kind.scale(cells["options"]))
        risk, updated_at = cells["risk"].copy(), cells["updated_at"].copy()
        flagged = (risk >= FLAG_PROBABILITY) & (status != "stale")
        likely = cells["burst_probability"].astype(np.float32)
        burst_at = updated_at + cells["burst_in_s"]
        burst_at = np.where(likely > 0, burst_at, np.nan)
        return Summary(cell_ids, status.tolist(), risk, flagged, updated_at, burst_at, likely)

    def matching(
        self, q: str = "", flagged: bool | None = None, status: str | None = None
    ) -> NDArray[np.intp]:
        """The rows that pass every filter given. `q` is part of an id, in any case."""
        keep, part = np.ones(len(self.cell_ids), bool), q.casefold()
        if q:
            keep &= np.array([part in each.casefold() for each in self.cell_ids], bool)
        if flagged is not None:
            keep &= self.flagged == flagged
        if status is not None:
            keep &= np.array([each == status for each in self.status], bool)
        return np.flatnonzero(keep)


class Survey(Summary):
    store_up: bool = True  # if not, these are only this replica's cells
