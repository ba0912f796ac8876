"""What the timetables of many cells expect just now: the next burst, its demand and its counts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from models.rach.bursts import CHANNELS, CONGESTED, LOAD, PASSED, SUCCEEDED
from models.rach.forecast import Forecast
from models.rach.timetable import (
    ENTRY,
    LEAD_POINTS,
    ON_TIME_JITTERS,
    PLAN_POINTS,
    POINTS,
    RECURRING,
    WEIGHT,
)

_FORETOLD = slice(SUCCEEDED, CONGESTED + 1)
# A turn may be early or late by so many jitters, and is matched against the present at each.
_SHIFTS = np.linspace(-1.8, 1.8, 5)
_SHIFT_PRIOR = (np.exp(-(_SHIFTS**2) / 2) / np.exp(-(_SHIFTS**2) / 2).sum()).astype(np.float32)
_MATCH_SCALES = np.array([0.15, 0.05, 0.06, np.inf, 0.2, 0.4], np.float32)  # by channel
_KEPT_CORRELATION = 0.3  # of the network's, where the memory has all the weight
_RISEN = 0.2  # over the usual load; a burst that is barred looks smaller than it is
_UNLIKE = 0.01  # the likelihood below which the network knows better
_PRESENT_FADES_S = 1.0  # how long a difference between the present and the memory lasts


class Expectation:
    """The timetables' entries, each beside its cell's row and clock."""

    def __init__(self, tracking: NDArray[np.void], timetables: Sequence[bytes]) -> None:
        [rows] = tracking["entries"].nonzero()
        counts = tracking["entries"][rows]
        spans = zip(rows.tolist(), counts.tolist(), strict=True)
        stored = b"".join([timetables[row][: count * ENTRY.itemsize] for row, count in spans])
        self._entries = entries = np.frombuffer(stored, ENTRY)
        self._cells, self._rows = len(tracking), rows.repeat(counts)
        self._period_s = entries["period_s"]
        self._since_s = tracking["clock_s"][self._rows] - entries["start_s"]
        self._usual_load = tracking["usual_load"][self._rows]
        self._lead_s = LEAD_POINTS * entries["step_s"]
        self._slack_s = ON_TIME_JITTERS * entries["jitter_s"]
        # Time since a turn that did not come says nothing about the present.
        self._void_s = np.where(entries["missed"] > 0, self._period_s - self._lead_s, 0)

    def watch_s(self, elapsed_s: NDArray[np.float64]) -> NDArray[np.float64]:
        """For a cell with a turn about to start, how long until it should be over; else 0."""
        until_s = -self._since_s % self._period_s
        near = until_s < np.maximum(self._lead_s, self._slack_s) + elapsed_s[self._rows]
        over_s = self._slack_s + self._entries["length_s"]
        watch_s = np.zeros(self._cells)
        np.maximum.at(watch_s, self._rows, near * (until_s + over_s))
        return watch_s

    def recurring(self, load: NDArray[np.float32]) -> NDArray[np.void]:
        """Each cell's soonest overload, as RECURRING [cells]."""
        entries, load = self._entries, load[self._rows]
        duration_s = entries["overload_s"].astype(float)
        since_s = self._since_s - entries["overload_after_s"]
        into_s = np.maximum(since_s, 0) % self._period_s
        # It is under way while it may still come, and for as long as it really lasts.
        coming = (into_s < np.minimum(self._slack_s, duration_s)) & (since_s > self._period_s / 2)
        lasting = (into_s < duration_s) & (load > np.minimum(self._usual_load + _RISEN, 1))
        lasting |= (into_s < 2 * duration_s + self._slack_s) & (load > 1)
        until_s = self._period_s - into_s
        until_s[coming | (lasting & (since_s >= self._void_s))] = 0
        [chosen] = (entries["probability"] * duration_s).nonzero()
        chosen = chosen[np.argsort(-until_s[chosen])]  # of a cell's entries, the last one stays

        recurring, rows = np.zeros(self._cells, RECURRING), self._rows[chosen]
        recurring["starts_in_s"][rows] = until_s[chosen].round(1)
        recurring["duration_s"][rows] = np.maximum(duration_s[chosen].round(1), 0.1)
        recurring["period_s"][rows] = self._period_s[chosen].round(1)
        recurring["probability"][rows] = entries["probability"][chosen].astype(float).round(2)
        recurring["seen"][rows] = entries["seen"][chosen]
        return recurring

    def demand(
        self, after_s: NDArray[np.float64], span_s: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """The most demand over the usual load, [cells], for `span_s` from `after_s` ahead."""
        entries, rows = self._entries, self._rows
        moments_s = after_s[rows, None] + span_s[rows, None] * np.array([0, 0.5, 1])
        at_s = (self._since_s + self._lead_s)[:, None] + moments_s
        # The backlog of one turn may still be there at the next.
        period_s = self._period_s[:, None, None]
        into_s = at_s[..., None] % period_s + period_s * np.arange(2)
        points = np.rint(np.minimum(into_s / entries["plan_step_s"][:, None, None], PLAN_POINTS))
        came = (entries["missed"] == 0)[:, None, None] | (at_s[..., None] - into_s > period_s / 2)
        each = np.arange(len(rows))[:, None, None]
        planned = entries["plan"][each, np.minimum(points, PLAN_POINTS - 1).astype(int)]
        demand = (planned * came).sum(axis=2, dtype=float).max(axis=1)
        return np.bincount(rows, demand * (entries["probability"] >= 0.5), self._cells).astype(
            float
        )

    def blend(
        self, forecast: Forecast, present: NDArray[np.float32], slot_ms: NDArray[np.float64]
    ) -> Forecast:
        """The forecast, moved towards the remembered counts as far as the present matches them.

        `present` is each cell's sample [cells, CHANNELS]. A missed turn or other barring does not
        match, and leaves the network's forecast as it is.
        """
        entries = self._entries
        ahead_s = forecast.knot_slots()[self._rows] * slot_ms[self._rows, None] / 1000
        before_s = np.minimum(self._lead_s + ahead_s[:, -1], self._period_s / 3)
        into_s = (self._since_s + before_s) % self._period_s - before_s
        [near] = (
            (into_s < (POINTS - LEAD_POINTS) * entries["step_s"])
            & (entries["probability"] > 0)
            & ((self._since_s - into_s > self._period_s / 2) | (entries["missed"] == 0))
        ).nonzero()
        if not len(near):
            return forecast
        rows, ahead_s = self._rows[near], ahead_s[near].astype(np.float32)
        present, probability = present[rows].T[..., None], entries["probability"][near]
        shapes = entries["shape"][near].transpose(2, 0, 1).astype(np.float32, order="C")
        shifted_s = into_s[near, None] + _SHIFTS * entries["jitter_s"][near, None]
        points = (shifted_s.astype(np.float32)[..., None] + ahead_s[:, None]) / entries["step_s"][
            near, None, None
        ] + LEAD_POINTS  # [entries, shifts, knots]

        now, known = _read(shapes, slice(CHANNELS), points[..., :1])
        difference = (present - now[..., 0]) * known[..., 0]
        scaled = difference / _MATCH_SCALES[:, None, None]
        likelihood = _SHIFT_PRIOR * (1 + np.square(scaled).sum(axis=0) / 10) ** -5  # Student's t
        # More load than remembered is only another burst on top. Less, or other levers, is not.
        unlike = np.square(scaled[PASSED:]).sum(axis=0) + np.square(np.minimum(scaled[LOAD], 0))
        match = np.exp(-unlike.min(axis=1) / 2)
        doubt = (1 - probability) * np.clip(2 - 2.5 * present[LOAD, :, 0], 0, 1) + _UNLIKE
        trust = match / (match + doubt) / likelihood.sum(axis=1)
        remembered, known = _read(shapes, _FORETOLD, points)
        fading = np.exp(-ahead_s / _PRESENT_FADES_S)[:, None]
        remembered = np.clip(remembered + difference[_FORETOLD, ..., None] * fading, 0, 1)
        weights = (likelihood * trust[:, None])[..., None] * known
        weights *= 1 - fading**2
        rest = 1 - weights.sum(axis=1)  # the network's weight, [entries, knots]

        by_then = np.maximum.accumulate(remembered[2] * known, axis=2)
        congested_by = (weights * by_then).sum(axis=1) + rest * forecast.congested_by[rows]
        congested_by = np.maximum.accumulate(congested_by, axis=1)
        shares, own = remembered, forecast.shares[rows]  # occupied takes the third place
        shares[2] = shares[0] + shares[1]
        shares /= np.maximum(shares[2], 1)
        mean = np.einsum("esk,cesk->eck", weights, shares) + rest[:, None] * own
        square = np.einsum("esk,cesk->eck", weights, shares**2) + rest[:, None] * own**2
        # The intervals widen by as much as the shifts and the network disagree.
        spread = (square - mean**2) / np.maximum(mean * (1 - mean), 1e-3)
        kept = _KEPT_CORRELATION + (1 - _KEPT_CORRELATION) * rest[:, None]
        correlation = np.clip(forecast.correlation[rows] * kept + spread, 1e-4, 0.9)

        order = np.argsort(-rest.sum(axis=1))  # of a cell's entries, the best match stays
        changed = {"shares": mean, "correlation": correlation, "congested_by": congested_by}
        for name, values in changed.items():
            changed[name] = getattr(forecast, name).copy()
            changed[name][rows[order]] = values[order]
        return replace(forecast, **changed)


def _read(
    shapes: NDArray[np.float32], channels: slice, points: NDArray[np.float32]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Shapes [channels, entries, POINTS] between their points, and where they were recorded."""
    below = np.clip(np.floor(points), 0, POINTS - 2)
    index = below.astype(np.intp) + POINTS * np.arange(len(points))[:, None, None]
    flat, part = shapes.reshape(len(shapes), -1), points - below
    spanned = flat[WEIGHT, :-1] * flat[WEIGHT, 1:] > 0
    known = spanned.take(index) & (part >= 0) & (part <= 1)
    values = flat[channels]
    return values.take(index, axis=1) + np.diff(values).take(index, axis=1) * part, known
