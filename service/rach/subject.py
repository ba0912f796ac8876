"""Cells on the state engine. A round's updates and reads are worked out together, as columns."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.rach.forecast import mean_share
from models.rach.layout import MAX_HORIZON_SLOTS, WARM_SLOTS
from models.rach.predictor import FreshSlots, Predictor
from service.errors import ApiError
from service.rach import ordering, updates
from service.rach.advice import advice
from service.rach.answers import Reply, Results, make_bodies
from service.rach.cell import FORMAT_VERSION, REPORT, SUMMARY, Table, set_last_update
from service.rach.counts import as_array, too_many_preambles
from service.rach.ordering import Plan
from service.rach.snapshots import Snapshots
from service.rach.updates import Read, Report
from service.settings import Settings
from service.state.engine import Engine
from service.state.rows import row_bytes

_ROUNDING_SLACK = 1e-6
_LEARNED = ("seen_slots", "advised_probability", "barred_s", "memory")

CellEngine = Engine[bytes, Report | Read, Reply]


class _Slots(NamedTuple):
    """A round's slots, report after report."""

    counts: NDArray[np.float32 | np.float64]  # [2, slots]: occupied and collided
    ends: NDArray[np.int64]  # [reports], like the rest
    occupied_share: NDArray[np.float64]
    overfull: NDArray[np.bool_]  # a slot holds more than the preambles


def _slots(asked: list[Report], reports: Table) -> _Slots:
    series = [report.first for report in asked] + [report.second for report in asked]
    bins = reports["bin_slots"].tolist()
    counts: NDArray[np.float32 | np.float64]
    if sum(bins) == len(bins):
        counts = np.frombuffer(b"".join(series), np.uint8).astype(np.float32)  # type: ignore[arg-type]
    else:
        spread = zip(series, bins * 2, strict=True)
        counts = np.concatenate([(as_array(sums) / slots).repeat(slots) for sums, slots in spread])
    counts = counts.reshape(2, -1)
    occupied, slots, preambles = counts[0], reports["slots"], reports["preambles"]
    occupied += counts[1]
    ends = slots.cumsum()
    starts = ends - slots
    share = np.add.reduceat(occupied, starts) / (slots * preambles)
    overfull = np.maximum.reduceat(occupied, starts) - preambles > _ROUNDING_SLACK
    return _Slots(counts, ends, share, overfull)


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
        return self._statuses(table, range(len(table))), table["congestion_probability"]

    def _statuses(self, cells: Table, read: Sequence[int]) -> list[str]:
        """Only rows that are `read`, not updated, can be stale."""
        warm = (cells["seen_slots"] >= WARM_SLOTS) & (cells["model"] == self._model)
        statuses = ["ready" if each else "warming" for each in warm.tolist()]
        if read:
            # A feed of long bins is not stale between them.
            two_bins_s = 2 * cells["bin_slots"] * cells["slot_ms"] / 1000
            silent = time.time() - cells["updated_at"] > np.maximum(two_bins_s, self._stale_after_s)
            for row in compress(read, silent[read].tolist()):
                statuses[row] = "stale"
        return statuses

    def _table(self, states: Sequence[bytes | None]) -> Table:
        blank = self._blank
        return np.frombuffer(bytearray().join([state or blank for state in states]), self._dtype)

    def apply(
        self, states: Sequence[bytes | None], requests: Sequence[Report | Read]
    ) -> tuple[Sequence[bytes | None], Iterator[Reply | ApiError]]:
        """Every row goes through the model; where a cell must not change, the result is dropped."""
        asked = [
            request if isinstance(request, Report) else updates.to_reading(request, state)
            for state, request in zip(states, requests, strict=True)
        ]
        cells = self._table(states)
        reports = np.frombuffer(b"".join([report.row for report in asked]), REPORT)
        slots = _slots(asked, reports)
        plan = ordering.plan(cells, reports, self._model)

        refusals = {
            row: ordering.stale_update(cells[row], reports[row]) for row in plan.in_the_past
        }
        for row in slots.overfull.nonzero()[0].tolist():
            refusals[row] = too_many_preambles(asked[row].first, asked[row].second, reports[row])
        for row in plan.read:
            if states[row] is None:
                refusals[row] = ApiError("unknown_cell", "no such cell; POST its slots first")

        results = self._advance(cells, reports, slots, plan)
        new_states: list[bytes | None] = [*row_bytes(cells)]
        if kept := [*plan.read, *plan.retried, *refusals]:
            for row in kept:
                new_states[row] = states[row]
            cells = self._table(new_states)

        def replies() -> Iterator[Reply | ApiError]:
            """Made after the commit: never for a round that must be worked out again, and else
            just before they are encoded, while they are still in the CPU's cache."""
            statuses, shapes = self._statuses(cells, plan.read), [each.shape for each in asked]
            bodies = make_bodies(
                self._predictor.fingerprint, cells, statuses, shapes, plan, results
            )
            made: list[Reply | ApiError] = [*map(Reply, bodies, new_states, *results.scores)]
            for row, refusal in refusals.items():
                made[row] = refusal
            yield from made

        return new_states, replies()

    def _advance(self, cells: Table, reports: Table, slots: _Slots, plan: Plan) -> Results:
        """Run the model, and write each report into its row of `cells`."""
        if plan.afresh:
            for name in _LEARNED:
                cells[name][plan.afresh] = 0
        sent, fresh_slots, horizons = reports["slots"], plan.fresh_slots, reports["horizon_slots"]
        memory, seen_slots, knots = cells["memory"], cells["seen_slots"], cells["expected_shares"]
        scored = (plan.ahead == 0) & (seen_slots >= WARM_SLOTS) & (sent <= MAX_HORIZON_SLOTS)
        guesses = mean_share(knots, sent), cells["occupied_share"]
        errors = [np.square(guess - slots.occupied_share) for guess in guesses]

        starts = slots.ends - fresh_slots
        fresh = FreshSlots(
            slots.counts, starts, fresh_slots, reports["preambles"], reports["description"]
        )
        memory[:], forecast = self._predictor.update(memory, fresh)
        probabilities = forecast.probability(horizons)
        advised = advice(forecast, cells, reports, fresh_slots)

        set_last_update(cells, reports)
        cells["updated_at"] = time.time()
        cells["gap_slots"] = np.maximum(plan.ahead, 0)
        cells["overlap_slots"] = sent - fresh_slots
        cells["occupied_share"] = slots.occupied_share
        cells["model"] = self._model
        cells["congestion_probability"] = probabilities
        cells["advised_probability"], cells["barred_s"] = advised[0], advised[1]
        seen_slots += fresh_slots
        knots[:] = forecast.shares[:, 2]
        scores = [scored.tolist(), *(error.tolist() for error in errors)]
        return Results(
            forecast, horizons.tolist(), probabilities.tolist(), advised[0].tolist(), scores
        )
