"""How the service kept up."""

import math
from array import array
from collections import Counter

import numpy as np

from models.reports.results import ResultTable

DEADLINE_S = 0.5


class Tally:
    """Counts operations (a bulk request is many); latencies and lags are per request."""

    def __init__(self) -> None:
        self.errors: Counter[str] = Counter()
        self.lags_s = array("d")
        self.answered = self.late = self.not_durable = 0
        self._latencies_s = array("d")

    def record(self, latency_s: float, items: int) -> None:
        self._latencies_s.append(latency_s)
        self.answered += items
        self.late += items * (latency_s > DEADLINE_S)

    def refuse(self, code: str) -> None:
        """One operation failed inside a request that succeeded."""
        self.answered -= 1
        self.errors[code] += 1

    def tables(
        self, offered: int, planned_s: float, elapsed_s: float, cpu_s: float
    ) -> list[ResultTable]:
        def milliseconds(values: array[float], percent: float) -> float:
            return float(np.percentile(values, percent)) * 1000 if values else math.nan

        rate = {
            "offered_per_s": offered / planned_s,
            "achieved_per_s": self.answered / max(elapsed_s, planned_s),
            "answered": self.answered,
            "errors": self.errors.total(),
            "missed_deadlines": min(offered, self.late + offered - self.answered),
            "not_durable": self.not_durable,
        }
        latency = {
            **{f"p{p}_ms": milliseconds(self._latencies_s, p) for p in (50, 90, 99)},
            "max_ms": milliseconds(self._latencies_s, 100),
            "own_lag_p99_ms": milliseconds(self.lags_s, 99),
            "own_cpu_share": cpu_s / elapsed_s,
        }
        errors = [{"error": name, "count": count} for name, count in self.errors.most_common()]
        return [
            ResultTable(
                "rate", "Operations; one that is late, failed or never sent is missed", [rate]
            ),
            ResultTable("latency", "Latency from when each request was due", [latency]),
            ResultTable("errors", "Errors", errors),
        ]
