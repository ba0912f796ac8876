"""Cells on the state engine: a round of `Updates` becomes `Answers` and new records."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from models.rach import layout, step, tracking
from models.rach.forecast import FLAG_PROBABILITY
from models.rach.layout import BIN_SLOTS, CONDITIONS, PREAMBLES, SLOT_MS, SPLIT_KNOWN
from models.rach.predictor import FreshSlots, Predictor
from service.errors import ApiError
from service.rach import counts, events, lead_up, ordering, record
from service.rach.columns import DELAY_S, HORIZON_SLOTS, MAX_BACKOFF_MS, Answers, Updates
from service.rach.events import reconcile
from service.rach.migrations import open_record
from service.rach.record import Cells, RecordFormat
from service.settings import Settings
from service.state.batches import take
from service.state.kind import Applied, Event, Kind

_ROUNDING_SLACK = 1 + 1e-6  # of a bin's fractional sum
STATUSES = np.array(["warming", "ready", "stale"], object)
_MARKS = np.array(["", "flagged", "silent"], object)


class CellKind(Kind[bytes, Updates, Answers]):
    name = "cell"
    format_version = record.FORMAT_VERSION
    marks = ("flagged", "silent")

    def __init__(self, predictor: Predictor, settings: Settings) -> None:
        self.expiry_s = settings.cell_expiry_hours * 3600
        self.deadline_rule = f"stale after {settings.stale_after_s} s"
        self._stale_after_s = settings.stale_after_s
        self._predictor = predictor
        self._format = RecordFormat(predictor.fingerprint, predictor.state_floats)

    def decode(self, payload: bytes, format_version: int) -> bytes:
        return open_record(payload, format_version)

    def apply(
        self, states: list[bytes | None], requests: Updates, now: float
    ) -> Applied[bytes, Answers]:
        cells, timetables = self._format.unpack(states)
        plan = ordering.plan(cells, requests, self.expiry_s)
        fresh, share, errors = _fresh_slots(requests, plan.fresh_slots)
        if errors or plan.errors or plan.retried:
            return self._apply_some(states, requests, now, plan.errors | errors, plan.retried)

        options, slots, gap_slots = requests.options, requests.slots, plan.gap_slots
        slot_ms, next_slot = options[:, SLOT_MS], requests.start_slot + slots
        missed_s = gap_slots * slot_ms / 1000
        misses = self._misses(cells, requests, share)
        raised = events.come_back(cells, now)
        if reset := requests.reset.nonzero()[0].tolist():
            cells["reset_mark"][reset], missed_s[reset] = now * 1000 % 65535 + 1, np.inf
            cells["next_slot"][reset] = cells["lead_up"][reset] = 0
        lead_up.extend(cells, fresh, share, next_slot)

        kept, outlook = step.advance(
            self._predictor,
            step.Kept(cells["memory"], cells["tracking"], timetables),
            fresh,
            gap_slots if np.count_nonzero(gap_slots) else None,
            requests.reset if reset else None,
            step.Levers(options[:, DELAY_S], options[:, MAX_BACKOFF_MS]),
        )
        forecast = outlook.forecast
        cells["memory"], cells["tracking"] = kept.memory, kept.tracking
        cells["next_slot"], cells["updated_at"], cells["digest"] = next_slot, now, plan.digest
        cells["gap_slots"], cells["overlap_slots"] = gap_slots, slots - plan.fresh_slots
        cells["slots"], cells["options"], cells["occupied_share"] = slots, options, share
        cells["expected_share"] = forecast.mean_share(forecast.shares[:, 2], slots)
        cells["risk"] = forecast.probability(events.risk_slots(slot_ms))
        raised += events.follow_congestion(cells, slot_ms, missed_s)
        if any(timetables) or kept.timetables is not timetables:
            elapsed_s = missed_s + plan.fresh_slots * slot_ms / 1000
            raised += events.follow_bursts(cells, outlook.recurring, elapsed_s)

        answers = _answers(outlook, options, cells, self._warm(cells), misses)
        records = self._format.pack(cells, kept.timetables)
        return Applied(records, answers, events=raised, **self._schedule(cells))

    def _apply_some(
        self,
        states: list[bytes | None],
        updates: Updates,
        now: float,
        errors: dict[int, ApiError],
        retried: list[int],
    ) -> Applied[bytes, Answers]:
        """Rows that are refused or retried leave their cells as they are, and read them."""
        still = sorted({*errors, *retried})
        moving = sorted({*range(len(states))}.difference(still))
        answers = self.read(take(states, still), now, updates.options[still], stale_too=False)
        answers.replayed = [True] * len(still)
        states, raised = states.copy(), []
        if moving:
            done = self.apply(take(states, moving), updates.take(moving), now)
            for row, state in zip(moving, done.states, strict=True):
                states[row] = state
            raised = [(moving[row], event) for row, event in done.events]
            answers = Answers.join([answers, done.answers]).take(
                np.argsort(still + moving).tolist()
            )
        return Applied(
            states, answers, errors, raised, **self._schedule(self._format.unpack(states)[0])
        )

    def read(
        self,
        states: Sequence[bytes | None],
        now: float,
        options: NDArray[np.float64] | None = None,
        stale_too: bool = True,
    ) -> Answers:
        """The cells' current answers, as `options` ask, or as their last updates did."""
        cells, timetables = self._format.unpack(states)
        options = record.options(cells) if options is None else options
        conditions = options[:, :CONDITIONS]
        # A cell of other weights has no memory yet. A step at its last level stands in for that.
        if blank := np.flatnonzero(cells["tracking"]["seen_slots"] == 0).tolist():
            like = conditions[blank]
            slots = like[:, BIN_SLOTS] = layout.step_slots(like[:, SLOT_MS])
            like[:, SPLIT_KNOWN] = False
            sums = np.outer([1, 0], cells["occupied_share"][blank] * like[:, PREAMBLES] * slots)
            level = FreshSlots(sums, np.arange(len(blank)) + 1, slots, like)
            cells["memory"][blank], _ = self._predictor.update(cells["memory"][blank], level)
        kept = step.Kept(cells["memory"], cells["tracking"], timetables)
        outlook = step.read(self._predictor, kept, conditions)
        status = self.statuses(cells, now) if stale_too else self._warm(cells)
        return _answers(outlook, options, cells, status, np.full((len(cells), 2), np.nan))

    def statuses(self, cells: Cells, now: float) -> NDArray[np.intp]:
        """Each cell's place in STATUSES."""
        return np.where(now >= self._silent_at(cells), 2, self._warm(cells))

    def _warm(self, cells: Cells) -> NDArray[np.bool_]:
        needed = self._predictor.warm_slots(cells["options"][:, SLOT_MS])
        return (cells["tracking"]["seen_slots"] >= needed) & (cells["model"] == self._format.model)

    def _silent_at(self, cells: Cells) -> NDArray[np.float64]:
        """A slow cell has longer in proportion, and a feed is not silent between its bins."""
        slot_s = cells["options"][:, SLOT_MS] / 1000
        per_slot = np.maximum(
            2 * cells["options"][:, BIN_SLOTS], self._stale_after_s * 1000 / layout.STEP_MS
        )
        return cells["updated_at"] + np.maximum(slot_s * per_slot, self._stale_after_s)

    def _schedule(self, cells: Cells) -> dict[str, list]:
        marks, due_at = cells["risk"] >= FLAG_PROBABILITY, self._silent_at(cells)
        if np.count_nonzero(silent := cells["silent"]):
            marks, due_at = np.where(silent, 2, marks), np.where(silent, np.inf, due_at)
        return {"marks": _MARKS.take(marks).tolist(), "due_at": due_at.tolist()}

    def _misses(self, cells: Cells, updates: Updates, share: NDArray[np.float64]) -> NDArray:
        """See `Answers.misses`. An update scores a ready cell's forecast of about its length."""
        slots = updates.slots
        scores = (updates.start_slot == cells["next_slot"]) & self._warm(cells)
        scores &= (4 * abs(slots - cells["slots"]) <= slots) & (
            slots <= events.risk_slots(updates.options[:, SLOT_MS])
        )
        actual = np.where(scores & ~updates.reset, share, np.nan)
        return np.array([cells["expected_share"] - actual, cells["occupied_share"] - actual]).T

    def wake(self, states: list[bytes], now: float) -> Applied[bytes, None]:
        cells = record.heads(states)
        silent = (now >= self._silent_at(cells)) & ~cells["silent"]
        raised, states = events.fall_silent(cells, silent, now), states.copy()
        for row in silent.nonzero()[0].tolist():
            states[row] = cells[row].tobytes() + states[row][cells.itemsize :]
        return Applied(states, None, events=raised, **self._schedule(cells))

    def merge(self, stored: bytes, ours: bytes) -> bytes:
        """Two courses of one cell cannot be added up, so this takes the one to go on from."""
        records = [stored, ours]
        cells, timetables = self._format.unpack(records)
        last, ahead = cells["updated_at"].argmax(), cells["next_slot"].argmax()
        if cells["reset_mark"][last] not in (0, cells["reset_mark"][1 - last]):
            return records[last]
        behind, gap_slots, warm = 1 - ahead, np.ptp(cells["next_slot"]), self._warm(cells)
        slot_ms = cells["options"][ahead, SLOT_MS]
        bridged = gap_slots <= self._predictor.bridged_gap_slots(slot_ms)
        wild = ordering.jumps(gap_slots, slot_ms, self.expiry_s)
        if wild or (bridged and warm[behind] > warm[ahead]):
            return records[behind]
        # One that began during the outage knows nothing of the cell's bursts.
        known, gap_s = cells["tracking"][[behind]], np.array([gap_slots * slot_ms / 1000])
        timetable = tracking.skip(known, [timetables[behind]], gap_s).get(0, timetables[behind])
        if not timetable or known["clock_s"] < cells["tracking"]["clock_s"][ahead] + 1:
            return records[ahead]
        known["seen_slots"] = cells["tracking"]["seen_slots"][ahead]
        cells["tracking"][[ahead]] = known
        return cells[ahead].tobytes() + timetable

    def events_after_merge(self, stored: bytes, merged: bytes, events: list[Event]) -> list[Event]:
        return [] if merged is stored else reconcile(record.heads([stored, merged]), events)


def _fresh_slots(
    updates: Updates, fresh_slots: NDArray[np.int64]
) -> tuple[FreshSlots, NDArray[np.float64], dict[int, ApiError]]:
    """The predictor's input, each update's occupied share, and those that exceed the preambles."""
    conditions = updates.options[:, :CONDITIONS]
    preambles, bin_slots = conditions[:, PREAMBLES], conditions[:, BIN_SLOTS]
    values = counts.unpack(updates.first + updates.second, np.tile(bin_slots > 1, 2)).reshape(2, -1)
    occupied = values[0]
    occupied += values[1]
    lengths = updates.slots // bin_slots.astype(np.int64)
    ends = lengths.cumsum()
    starts = ends - lengths
    errors = {}
    overfull = np.maximum.reduceat(occupied, starts) > preambles * bin_slots * _ROUNDING_SLACK
    for row in overfull.nonzero()[0].tolist():
        index = occupied[starts[row] : ends[row]].argmax()
        errors[row] = counts.above_preambles(
            index, *map(int, conditions[row, [SPLIT_KNOWN, PREAMBLES, BIN_SLOTS]])
        )
    share = np.add.reduceat(occupied, starts) / (updates.slots * preambles)
    return FreshSlots(values, ends, fresh_slots, conditions), share, errors


def _answers(
    outlook: step.Outlook,
    options: NDArray[np.float64],
    cells: Cells,
    status: NDArray[np.bool_ | np.intp],
    misses: NDArray[np.float64],
) -> Answers:
    return Answers(
        *outlook,
        options,
        outlook.forecast.probability(options[:, HORIZON_SLOTS].astype(np.int64)),
        cells["next_slot"],
        cells["gap_slots"],
        cells["overlap_slots"],
        STATUSES.take(status).tolist(),
        [False] * len(cells),
        misses,
    )
