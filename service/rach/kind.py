"""Cells on the state engine: a round of `Updates` becomes `Answers` and new records."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from models.rach import layout, step
from models.rach.alike import once_if_alike
from models.rach.forecast import FLAG_PROBABILITY
from models.rach.layout import BIN_SLOTS, CONDITIONS, PREAMBLES, SLOT_MS, SPLIT_KNOWN
from models.rach.predictor import FreshSlots, Predictor
from service.rach import counts, events, lead_up, merging, ordering, record
from service.rach.columns import Answers, Updates
from service.rach.events import reconcile
from service.rach.migrations import open_record
from service.rach.record import Cells, RecordFormat
from service.rach.scale import Scale
from service.settings import Settings
from service.state.batches import take
from service.state.kind import Applied, Event, Kind

_STATUSES = np.array(["warming", "ready", "stale"], object)
_MARKS = np.array(["", "flagged", "silent"], object)
_MID_STEP_KNOT = 2  # a quarter of a second ahead, and so about the mean of the next update


class CellKind(Kind[bytes, Updates, Answers]):
    name = "cell"
    format_version = record.FORMAT_VERSION
    round_cost = 1024
    marks = ("flagged", "silent")

    def __init__(self, predictor: Predictor, settings: Settings) -> None:
        self.expiry_s = settings.cell_expiry_hours * 3600
        self.deadline_rule = f"stale after {settings.stale_after_s} s"
        self._predictor = predictor
        self._format = RecordFormat(predictor.fingerprint, predictor.state_floats)
        self.scale = once_if_alike(lambda it: Scale(it, predictor, settings.stale_after_s))

    def decode(self, payload: bytes, format_version: int) -> bytes:
        return open_record(payload, format_version)

    def apply(
        self, states: list[bytes | None], requests: Updates, now: float
    ) -> Applied[bytes, Answers]:
        options, slots, scale = requests.options, requests.slots, self.scale(requests.options)
        cells, timetables = self._format.unpack(states)
        plan = ordering.plan(cells, requests, scale, self.expiry_s)
        values, ends, share = counts.unpack(requests, scale, plan.errors)
        if plan.errors or plan.retried:
            return self._apply_some(states, requests, now, plan)

        kept = step.Kept(cells["memory"], cells["tracking"], timetables)
        fresh = FreshSlots(values, ends, plan.fresh_slots, options[:, :CONDITIONS])
        # An update scores the forecast of a ready cell that it follows on from, if it is short.
        scores = (kept.tracking["seen_slots"] >= scale.warm_slots) & (slots <= scale.risk_slots)
        misses, next_slot = cells["shares"] - share[:, None], requests.start_slot + slots
        raised, gap_slots, reset = events.come_back(cells, now), None, None
        if plan.missed_s is not None:
            gap_slots, reset = plan.gap_slots, requests.reset
            scores &= (plan.missed_s == 0) & (plan.fresh_slots == slots)
            cells["reset_mark"][reset] = now * 1000 % 65535 + 1
            cells["next_slot"][reset] = cells["lead_up"][reset] = 0
        share = lead_up.extend(cells, fresh, share, next_slot, scale.lead_up_slots)

        kept, outlook = step.advance(self._predictor, kept, fresh, gap_slots, reset, scale.levers)
        probability, risk = outlook.forecast.probability_by(scale.warning_weights)
        cells["memory"], cells["tracking"], cells["options"] = kept.memory, kept.tracking, options
        cells["next_slot"], cells["updated_at"], cells["digest"] = next_slot, now, plan.digest
        cells["gap_slots"], cells["overlap_slots"] = plan.gap_slots, slots - plan.fresh_slots
        cells["shares"][:, 0] = outlook.forecast.shares[:, 2, _MID_STEP_KNOT]
        cells["shares"][:, 1], cells["risk"] = share, risk
        flagged = risk >= FLAG_PROBABILITY
        if np.count_nonzero(flagged) or np.count_nonzero(cells["episode_s"]):
            raised += events.follow_congestion(cells, scale.step_s, *plan.seconds(scale))
        if any(timetables) or any(kept.timetables):
            raised += events.follow_bursts(cells, outlook.recurring, np.add(*plan.seconds(scale)))

        status = _STATUSES.take(kept.tracking["seen_slots"] >= scale.warm_slots).tolist()
        answers = _answers(outlook, options, scale, probability, cells, status, scores, misses)
        due_at, marks = (now + scale.silent_after_s).tolist(), _MARKS.take(flagged).tolist()
        return Applied(record.pack(cells, kept.timetables), answers, {}, raised, due_at, marks)

    def _apply_some(
        self, states: list[bytes | None], updates: Updates, now: float, plan: ordering.Plan
    ) -> Applied[bytes, Answers]:
        """Rows that are refused or retried leave their cells as they are, and read them."""
        still = sorted({*plan.errors, *plan.retried})
        moving = sorted({*range(len(states))}.difference(still))
        answers = self.read(take(states, still), -np.inf, updates.options[still])
        answers.replayed = [True] * len(still)
        if not moving:
            return Applied(states, answers, plan.errors)
        done = self.apply(take(states, moving), updates.take(moving), now)
        order = np.argsort(moving + still).tolist()
        return Applied(
            take([*done.states, *take(states, still)], order),
            Answers.join([done.answers, answers]).take(order),
            plan.errors,
            [(moving[row], event) for row, event in done.events],
            take([*done.due_at, *[now] * len(still)], order),  # `wake` puts these right
            take([*done.marks, *[""] * len(still)], order),
        )

    def read(
        self, states: Sequence[bytes | None], now: float, options: NDArray[np.float64] | None = None
    ) -> Answers:
        """The cells' current answers, as `options` ask, or as their last updates did."""
        cells, timetables = self._format.unpack(states)
        options = record.options(cells) if options is None else options
        # A cell of other weights has no memory yet. A step at its last level stands in for that.
        if blank := np.flatnonzero(cells["tracking"]["seen_slots"] == 0).tolist():
            like = options[blank, :CONDITIONS]
            slots = like[:, BIN_SLOTS] = layout.step_slots(like[:, SLOT_MS])
            like[:, SPLIT_KNOWN] = False
            sums = np.outer([1, 0], cells["shares"][blank, 1] * like[:, PREAMBLES] * slots)
            level = FreshSlots(sums, np.arange(len(blank)) + 1, slots, like)
            cells["memory"][blank], _ = self._predictor.update(cells["memory"][blank], level)
        kept = step.Kept(cells["memory"], cells["tracking"], timetables)
        outlook = step.read(self._predictor, kept, options[:, :CONDITIONS])
        scale = self.scale(options)
        probability, _ = outlook.forecast.probability_by(scale.warning_weights)
        status = self.statuses(cells, now, scale).tolist()
        unscored = np.zeros(len(cells), bool), np.zeros((len(cells), 2))
        return _answers(outlook, options, scale, probability, cells, status, *unscored)

    def statuses(self, cells: Cells, now: float, scale: Scale) -> NDArray[np.object_]:
        warm = cells["tracking"]["seen_slots"] >= scale.warm_slots
        stale = now >= cells["updated_at"] + scale.silent_after_s
        ready = warm & (cells["model"] == self._format.model)
        return np.asarray(_STATUSES.take(np.where(stale, 2, ready)))

    def wake(self, states: list[bytes], now: float) -> Applied[bytes, None]:
        cells, states = record.heads(states), states.copy()
        due_at = cells["updated_at"] + self.scale(cells["options"]).silent_after_s
        falling = (now >= due_at) & ~cells["silent"]
        raised = events.fall_silent(cells, falling, now)
        for row in falling.nonzero()[0].tolist():
            states[row] = cells[row].tobytes() + states[row][cells.itemsize :]
        due_at[cells["silent"]] = np.inf
        flagged = cells["risk"] >= FLAG_PROBABILITY
        marks = _MARKS.take(np.where(cells["silent"], 2, flagged))
        return Applied(states, None, {}, raised, due_at.tolist(), marks.tolist())

    def merge(self, stored: bytes, ours: bytes) -> bytes:
        cells, timetables = self._format.unpack([stored, ours])
        scale = self.scale(cells["options"])
        row, continues = merging.choose(cells, scale, self._predictor, self.expiry_s)
        heir = merging.inherit(cells, timetables, scale, row) if continues else None
        return heir or (stored, ours)[row]

    def events_after_merge(self, stored: bytes, merged: bytes, events: list[Event]) -> list[Event]:
        return [] if merged is stored else reconcile(record.heads([stored, merged]), events)


def _answers(
    outlook: step.Outlook,
    options: NDArray[np.float64],
    scale: Scale,
    probability: NDArray[np.float64],
    cells: Cells,
    status: list[str],
    scores: NDArray[np.bool_],
    misses: NDArray[np.float64],
) -> Answers:
    told = scale.warned_slots, cells["next_slot"], cells["gap_slots"], cells["overlap_slots"]
    replayed = [False] * len(status)
    return Answers(*outlook, options, probability, *told, status, replayed, scores, misses)
