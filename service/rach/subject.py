"""Cells on the state engine: one model call for a whole round of updates and reads."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from models.rach import layout
from models.rach.barring import BARRING_TIME_S
from models.rach.forecast import mean_share
from models.rach.predictor import FreshSlots, Predictor
from service.errors import ApiError
from service.rach import ordering, updates
from service.rach.advice import advice
from service.rach.answers import Parts, render, row_bytes
from service.rach.cell import FORMAT_VERSION, RECENT_SLOTS, Cell, Options
from service.rach.ordering import Plan
from service.rach.updates import Report, as_array
from service.settings import Settings
from service.state.engine import Engine

_SLOTS_PER_COST = 120
_ROUNDING_SLACK = 1e-6
_NO_KNOTS = bytes(4 * layout.KNOTS)


class Reply(msgspec.Struct):
    body: dict[str, Any]  # the route fills in `cell_id` and `durable`
    cell: Cell
    # Squared errors of the last forecast and of persistence, where this update can score them.
    errors: tuple[float, float] | None = None


CellEngine = Engine[Cell, Report | None, Reply]


@lru_cache(maxsize=4096)
def _description(options: Options) -> bytes:
    barring = options.barring[:2] if options.barring else ()
    settings = options.preambles, options.slot_ms, options.split_known, options.bin_slots
    return layout.describe(*settings, *barring).tobytes()


def _rows(items: list[bytes]) -> NDArray[np.float32]:
    return np.frombuffer(b"".join(items), np.float32).reshape(len(items), -1)


def _per_slot(reports: list[Report]) -> NDArray[np.float32 | np.float64]:
    """All the reports' slots end to end, [2, slots]: occupied and collided."""
    series = [report.first for report in reports] + [report.second for report in reports]
    bins = [report.options.bin_slots for report in reports]
    counts: NDArray[np.float32 | np.float64]
    if max(bins) == 1:
        counts = np.frombuffer(b"".join(series), np.uint8).astype(np.float32)  # type: ignore[arg-type]
    else:
        spread = zip(series, bins * 2, strict=True)
        counts = np.concatenate([(as_array(sums) / slots).repeat(slots) for sums, slots in spread])
    counts = counts.reshape(2, -1)
    counts[0] += counts[1]
    return counts


class Cells:
    """A request is a Report to apply, or None to read."""

    name = "cell"
    format_version = FORMAT_VERSION

    def __init__(self, predictor: Predictor, settings: Settings) -> None:
        self.expiry_s = settings.cell_expiry_hours * 3600
        self._stale_after_s = settings.stale_after_s
        self._predictor = predictor
        self._model = predictor.fingerprint
        self._blank = predictor.blank(1).tobytes()
        self._encoder = msgspec.msgpack.Encoder()
        self._decoder = msgspec.msgpack.Decoder(Cell)

    def encode(self, state: Cell) -> bytes:
        return self._encoder.encode(state)

    def decode(self, payload: bytes, format_version: int) -> Cell:
        return self._decoder.decode(payload)

    def cost(self, request: Report | None) -> int:
        if request is None:
            return 1
        return (4 if request.options.coverage else 1) + request.slots // _SLOTS_PER_COST

    def status(self, cell: Cell, now: float) -> str:
        silent_s = now - cell.updated_at
        # A feed of long bins is not stale between them.
        bin_s = cell.options.bin_slots * cell.options.slot_ms / 1000
        if silent_s > self._stale_after_s and silent_s > 2 * bin_s:
            return "stale"
        warm = cell.seen_slots >= layout.WARM_SLOTS and cell.model == self._model
        return "ready" if warm else "warming"

    def apply(
        self, states: Sequence[Cell | None], requests: Sequence[Report | None]
    ) -> tuple[list[Cell | None], list[Reply | ApiError]]:
        new_states = list(states)
        replies: list[Any] = [None] * len(states)
        known = []
        for position, (cell, request) in enumerate(zip(states, requests, strict=True)):
            if request:
                known.append((position, request))
            elif cell:
                known.append((position, _last_slots(cell)))
            else:
                replies[position] = ApiError("unknown_cell", "no such cell; POST its slots first")
        if not known:
            return new_states, replies

        counts = _per_slot([report for _, report in known])
        starts = list(accumulate((report.slots for _, report in known[:-1]), initial=0))
        peaks = np.maximum.reduceat(counts[0], starts).tolist()
        totals = np.add.reduceat(counts[0], starts).tolist()
        plans = []
        for (position, report), start, peak, total in zip(
            known, starts, peaks, totals, strict=True
        ):
            cell, reading = states[position], requests[position] is None
            if peak > report.options.preambles + _ROUNDING_SLACK:
                replies[position] = updates.too_many_preambles(report)
            elif plan := ordering.plan(position, report, cell, start, reading, self._model):
                plan.occupied_share = total / report.slots / report.options.preambles
                plans.append(plan)
            elif cell:
                replies[position] = ordering.stale_update(cell, report)
        if plans:
            for plan, reply in zip(plans, self._run(plans, counts), strict=True):
                new_states[plan.position], replies[plan.position] = reply.cell, reply
        return new_states, replies

    def _run(self, plans: list[Plan], counts: NDArray[np.float32 | np.float64]) -> list[Reply]:
        options = [plan.report.options for plan in plans]
        carried = [plan.cell if plan.carries_on else None for plan in plans]
        fresh_slots = [plan.fresh_slots for plan in plans]
        fresh = FreshSlots(
            counts,
            np.array([plan.start for plan in plans]),
            np.array(fresh_slots),
            np.array([each.preambles for each in options]),
            _rows([_description(each) for each in options]),
        )
        before = _rows([cell.memory if cell else self._blank for cell in carried])
        memories, forecast = self._predictor.update(before, fresh)
        knots = _rows([cell.expected_shares if cell else _NO_KNOTS for cell in carried])
        rounded = (counts + 0.5).astype(np.uint8).tobytes()
        collided_at = counts.shape[1]
        now = time.time()
        replies = []
        advised = advice(forecast, options, carried, fresh_slots)
        for (row, plan), parts, memory, next_knots, expected in zip(
            enumerate(plans),
            render(forecast, options, [plan.report.packed for plan in plans]),
            row_bytes(memories),
            row_bytes(forecast.shares[:, 2]),
            mean_share(knots, fresh.lengths).tolist(),
            strict=True,
        ):
            cell, report, errors = plan.cell, plan.report, None
            if plan.applies:
                share, ahead = plan.occupied_share, plan.ahead
                seen_slots = cell.seen_slots if cell and plan.carries_on else 0
                scorable = ahead == 0 and plan.fresh_slots <= layout.MAX_HORIZON_SLOTS
                if cell and scorable and seen_slots >= layout.WARM_SLOTS:
                    errors = (expected - share) ** 2, (cell.occupied_share - share) ** 2
                end = plan.start + plan.fresh_slots
                recent = end - min(report.slots, RECENT_SLOTS)
                cell = Cell(
                    next_slot=report.start_slot + report.slots,
                    updated_at=now,
                    options=report.options,
                    digest=report.digest,
                    gap_slots=ahead if ahead > 0 else 0,
                    overlap_slots=report.slots - plan.fresh_slots,
                    recent_occupied=rounded[recent:end],
                    recent_collided=rounded[collided_at + recent : collided_at + end],
                    occupied_share=share,
                    advised=advised.get(row),
                    model=self._model,
                    seen_slots=seen_slots + plan.fresh_slots,
                    congestion_probability=parts[1]["probability"],
                    expected_shares=next_knots,
                    memory=memory,
                )
            assert cell is not None
            body = self._body(plan, cell, parts, now)
            if row in advised:
                factor = advised[row].pass_probability
                body["advice"] = {"pass_probability": factor, "time_s": BARRING_TIME_S}
            replies.append(Reply(body, cell, errors))
        return replies

    def _body(self, plan: Plan, cell: Cell, parts: Parts, now: float) -> dict[str, Any]:
        forecast, congestion = parts
        forecast["start_slot"] = cell.next_slot
        body = {
            "cell_id": "",
            "next_slot": cell.next_slot,
            "status": self.status(cell, now if plan.reading else cell.updated_at),
            "replayed": not (plan.applies or plan.reading),
            "gap_slots": cell.gap_slots,
            "overlap_slots": cell.overlap_slots,
            "durable": True,
            "model": self._model,
            "forecast": forecast,
            "congestion": congestion,
        }
        if plan.reading:
            body["updated_at"] = datetime.fromtimestamp(cell.updated_at, UTC)
        return body


def _last_slots(cell: Cell) -> Report:
    """What the cell remembers of its last update, as the report that a read runs on."""
    collided = as_array(cell.recent_collided)
    succeeded = as_array(cell.recent_occupied) - collided
    options = msgspec.structs.replace(cell.options, bin_slots=1)
    slots = len(collided)
    return Report(0, slots, False, succeeded.tobytes(), cell.recent_collided, options, 0, False)
