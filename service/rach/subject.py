"""Cells on the state engine. A round's updates and reads are worked out together, as columns."""

import time
from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from models.rach.forecast import mean_share
from models.rach.layout import MAX_HORIZON_SLOTS, WARM_SLOTS
from models.rach.predictor import FreshSlots, Predictor
from service.errors import ApiError
from service.rach import ordering, updates
from service.rach.advice import advice
from service.rach.answers import Outcome, Reply
from service.rach.cell import (
    FORMAT_VERSION,
    LAST_UPDATE_BYTES,
    READ,
    REPORT,
    SUMMARY,
    Table,
    row_bytes,
)
from service.rach.snapshots import Snapshots
from service.rach.updates import Read, Report, as_array
from service.settings import Settings
from service.state.engine import Engine

_ROUNDING_SLACK = 1e-6
_LAST_UPDATE_SIZE = LAST_UPDATE_BYTES.stop - LAST_UPDATE_BYTES.start

CellEngine = Engine[bytes, Report | Read, Reply]


def _per_slot(reports: list[Report], table: Table) -> NDArray[np.float32 | np.float64]:
    """All the reports' slots end to end, [2, slots]: occupied and collided."""
    series = [report.first for report in reports] + [report.second for report in reports]
    bins = table["bin_slots"].tolist()
    counts: NDArray[np.float32 | np.float64]
    if sum(bins) == len(bins):
        counts = np.frombuffer(b"".join(series), np.uint8).astype(np.float32)  # type: ignore[arg-type]
    else:
        spread = zip(series, bins * 2, strict=True)
        counts = np.concatenate([(as_array(sums) / slots).repeat(slots) for sums, slots in spread])
    counts = counts.reshape(2, -1)
    occupied = counts[0]
    occupied += counts[1]
    return counts


class Cells:
    name = "cell"
    format_version = FORMAT_VERSION

    def __init__(self, predictor: Predictor, settings: Settings) -> None:
        self.expiry_s = settings.cell_expiry_hours * 3600
        self._stale_after_s = settings.stale_after_s
        self._predictor = predictor
        self._snapshots = Snapshots(predictor.fingerprint, predictor.state_floats)
        self._model, self._dtype = self._snapshots.model, self._snapshots.dtype
        self._blank = bytes(self._dtype.itemsize)

    def decode(self, payload: bytes, format_version: int) -> bytes:
        return self._snapshots.open(payload, format_version)

    def cost(self, request: Report | Read) -> int:
        return request.cost

    def summarise(self, cells: Iterable[bytes]) -> tuple[list[str], NDArray[np.float64]]:
        """Each cell's status, and its last probability of congestion."""
        size = SUMMARY.itemsize
        table = np.frombuffer(b"".join([cell[:size] for cell in cells]), SUMMARY)
        return self._statuses(table, True), table["congestion_probability"]

    def _statuses(self, cells: Table, may_be_stale: bool | NDArray[np.bool_]) -> list[str]:
        warm = (cells["seen_slots"] >= WARM_SLOTS) & (cells["model"] == self._model)
        statuses = ["ready" if each else "warming" for each in warm.tolist()]
        if may_be_stale is not False:
            # A feed of long bins is not stale between them.
            patience_s = np.maximum(
                cells["bin_slots"] * cells["slot_ms"] / 500, self._stale_after_s
            )
            stale = may_be_stale & (time.time() - cells["updated_at"] > patience_s)
            for row in stale.nonzero()[0].tolist():
                statuses[row] = "stale"
        return statuses

    def _table(self, states: Sequence[bytes | None]) -> Table:
        blank = self._blank
        return np.frombuffer(bytearray().join([state or blank for state in states]), self._dtype)

    def apply(
        self, states: Sequence[bytes | None], requests: Sequence[Report | Read]
    ) -> tuple[Sequence[bytes | None], Sequence[Reply | ApiError]]:
        asked = [
            request if isinstance(request, Report) else updates.to_reading(request, state)
            for state, request in zip(states, requests, strict=True)
        ]
        cells = self._table(states)
        reports = np.frombuffer(b"".join([report.row for report in asked]), REPORT)
        counts = _per_slot(asked, reports)
        slots, preambles = reports["slots"], reports["preambles"]
        ends = slots.cumsum()
        starts, occupied = ends - slots, counts[0]
        share = np.add.reduceat(occupied, starts) / (slots * preambles)
        plan = ordering.plan(cells, reports, self._model)
        ahead, fresh_slots = plan.ahead, plan.fresh_slots

        # Refused rows go through the model with the rest, and what comes of them is dropped.
        refusals = {
            row: ordering.stale_update(cells[row], reports[row]) for row in plan.in_the_past
        }
        overfull = np.maximum.reduceat(occupied, starts) - preambles > _ROUNDING_SLACK
        for row in overfull.nonzero()[0].tolist():
            refusals[row] = updates.too_many_preambles(asked[row], reports[row])
        for row in plan.unchanged:
            if states[row] is None:
                refusals[row] = ApiError("unknown_cell", "no such cell; POST its slots first")
        if plan.afresh:
            for name in ("seen_slots", "advised_probability", "barred_s", "memory"):
                cells[name][plan.afresh] = 0

        memory, seen_slots, knots = cells["memory"], cells["seen_slots"], cells["expected_shares"]
        fresh = FreshSlots(
            counts, ends - fresh_slots, fresh_slots, preambles, reports["description"]
        )
        memory[:], forecast = self._predictor.update(memory, fresh)
        probabilities = forecast.probability(reports["horizon_slots"])
        advised = advice(forecast, cells, reports, fresh_slots)
        scored = (ahead == 0) & (seen_slots >= WARM_SLOTS) & (slots <= MAX_HORIZON_SLOTS)
        errors = np.square([mean_share(knots, slots), cells["occupied_share"]] - share)

        cells.view(np.uint8).reshape(len(cells), -1)[:, LAST_UPDATE_BYTES] = reports.view(
            np.uint8
        ).reshape(len(cells), -1)[:, :_LAST_UPDATE_SIZE]
        cells["updated_at"] = time.time()
        cells["gap_slots"] = np.maximum(ahead, 0)
        cells["overlap_slots"] = slots - fresh_slots
        cells["occupied_share"] = share
        cells["model"] = self._model
        cells["congestion_probability"] = probabilities
        cells["advised_probability"], cells["barred_s"] = advised[0], advised[1]
        seen_slots += fresh_slots
        knots[:] = forecast.shares[:, 2]
        new_states: list[bytes | None] = [*row_bytes(cells)]
        for row in (*plan.unchanged, *refusals):
            new_states[row] = states[row]
        if plan.unchanged:
            cells = self._table(new_states)

        outcome = Outcome(
            self._predictor.fingerprint,
            cells,
            reports,
            plan.unchanged,
            self._statuses(cells, bool(plan.unchanged) and reports["kind"] == READ),
            forecast,
            [report.shape for report in asked],
            probabilities,
            advised[0],
            scored.tolist(),
            errors.tolist(),
        )
        replies: list[Reply | ApiError] = [*map(Reply, repeat(outcome), range(len(cells)))]
        for row, refusal in refusals.items():
            replies[row] = refusal
        return new_states, replies
