"""Scores alarms beside the usual rule: a device is overdue after k median gaps of silence.

A log does not say when a device had failed, so a very long gap stands for that, as an outage.
An alarm in any other gap is false.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.devices import history
from models.devices.data.log import Log
from models.devices.gaps import median_of_known, steps_of
from models.devices.history import History, Uplink
from models.devices.predictor import Predictor
from models.progress import track
from models.reports.results import ResultTable

_OUTAGE_S, _OUTAGE_MEDIANS, _OUTAGE_NINTH_DECILES = 3600, 10, 3  # an outage is longer than all
_FIRST_GAPS = 10  # of a device, which only teach
_MEDIANS_OF = (10, history.CAPACITY - 1)  # gaps
_USUAL_KS = (2.1, 3.1, 4.1, 6.1)  # a whole number would fall among a timer's own gaps
_AT_ONCE = 2048


class Silences(NamedTuple):
    """One row for each gap between two uplinks heard, with what was known as it began."""

    length_s: NDArray[np.float64]
    outage: NDArray[np.bool_]
    patience_s: NDArray[np.float64]  # the served alarm's
    medians_s: NDArray[np.float64]  # [gaps, _MEDIANS_OF]

    @classmethod
    def of(cls, log: Log, predictor: Predictor) -> Silences | None:
        parts, histories, lengths_s = [], [], []
        for heard in track(log.devices.values(), "scoring alarms"):
            uplinks = list(map(Uplink._make, history.as_believed(heard).tolist()))
            held, _ = History().extended(uplinks[:_FIRST_GAPS])
            for uplink, after in zip(
                uplinks[_FIRST_GAPS:], uplinks[_FIRST_GAPS + 1 :], strict=False
            ):
                held, _ = held.extended([uplink])
                histories.append(held)
                lengths_s.append(after.time - uplink.time)
                if len(histories) == _AT_ONCE:
                    parts.append(cls._judged(histories, np.array(lengths_s), predictor))
                    histories, lengths_s = [], []
        if histories:
            parts.append(cls._judged(histories, np.array(lengths_s), predictor))
        return cls(*map(np.concatenate, zip(*parts, strict=True))) if parts else None

    @classmethod
    def _judged(
        cls, histories: list[History], length_s: NDArray[np.float64], predictor: Predictor
    ) -> Silences:
        uplinks = history.stack([each.uplinks for each in histories])
        steps = steps_of(uplinks)
        gaps_s = np.where(steps.fresh, steps.seconds, np.nan)[:, 1:]  # retransmissions aside
        medians_s = np.hstack([median_of_known(gaps_s[:, -count:]) for count in _MEDIANS_OF])
        medians_s = np.where(np.isnan(medians_s), medians_s[:, -1:], medians_s)
        ninth = np.round(0.9 * ((gaps_s == gaps_s).sum(axis=1, keepdims=True) - 1)).astype(int)
        ninth_s = np.take_along_axis(np.sort(gaps_s, axis=1), ninth, axis=1)[:, 0]
        usual_s = np.maximum(_OUTAGE_MEDIANS * medians_s[:, -1], _OUTAGE_NINTH_DECILES * ninth_s)
        patience_s = predictor.outlooks(histories)["overdue_at"] - uplinks["time"][:, -1]
        return cls(length_s, length_s > np.maximum(usual_s, _OUTAGE_S), patience_s, medians_s)

    def scores(self, method: str, patience_s: NDArray[np.float64]) -> dict[str, Any]:
        alarm, outages = self.length_s > patience_s, self.outage.sum()
        return {
            "method": method,
            "false_alarms": (alarm & ~self.outage).sum(),
            "median_wait_min": self.median_wait_s(patience_s) / 60,
            "outages_caught": (alarm & self.outage).sum() / (outages or math.nan),
        }

    def median_wait_s(self, patience_s: NDArray[np.float64]) -> float:
        return float(np.median(patience_s[self.outage])) if self.outage.any() else math.nan


def score(log: Log, predictor: Predictor) -> list[ResultTable]:
    """The rule is also given the k, and the number of gaps, that do best at the served wait."""
    silences = Silences.of(log, predictor)
    if silences is None:
        return []
    rows = [silences.scores("served", silences.patience_s)]
    if silences.outage.any():
        matched = []
        for count, median_s in zip(_MEDIANS_OF, silences.medians_s.T, strict=True):
            k = silences.median_wait_s(silences.patience_s) / silences.median_wait_s(median_s)
            name = f"as quick: {k:.2f} medians of {count} gaps"
            matched.append(silences.scores(name, k * median_s))
        rows.append(min(matched, key=lambda row: row["false_alarms"]))
    rows += [silences.scores(f"{k} median gaps", k * silences.medians_s[:, -1]) for k in _USUAL_KS]
    title = f"Alarms: {silences.outage.sum():,} outages in {len(silences.outage):,} gaps"
    if not silences.outage.any():
        title += ", so the wait is not scored"
    return [ResultTable("alarms", title, rows)]
