"""What Prometheus sees of the cells."""

import heapq
import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from models.rach.forecast import FLAG_PROBABILITY
from service.errors import ApiError
from service.metrics import AtScrape, labelled
from service.rach.subject import CellEngine, Cells, Reply

RISKIEST_CELLS = 1000


class RachMetrics:
    def __init__(self, cells: Cells, engine: CellEngine, registry: CollectorRegistry) -> None:
        self._cells, self._engine = cells, engine
        self._applied = self._replayed = self._refused = self._not_durable = 0
        self._gaps = self._gap_slots = self._flags = self._scored = 0
        self._model_error = self._persistence_error = 0.0
        AtScrape(self._collect, registry)

    def count(self, reply: Reply | ApiError, durable: bool) -> None:
        if isinstance(reply, ApiError):
            self._refused += 1
            return
        self._not_durable += not durable
        if reply.body["replayed"]:
            self._replayed += 1
            return
        self._applied += 1
        self._flags += reply.cell.congestion_probability >= FLAG_PROBABILITY
        if reply.cell.gap_slots:
            self._gaps += 1
            self._gap_slots += reply.cell.gap_slots
        if reply.errors:
            self._scored += 1
            self._model_error += reply.errors[0]
            self._persistence_error += reply.errors[1]

    def _collect(self) -> Iterator[Metric]:
        yield labelled(
            CounterMetricFamily,
            "rach_updates",
            "Updates.",
            ["result"],
            [("applied", self._applied), ("replayed", self._replayed), ("refused", self._refused)],
        )
        for name, text, value in (
            ("not_durable_answers", "Answers that the store did not confirm.", self._not_durable),
            ("gaps", "Updates that came after missing slots.", self._gaps),
            ("gap_slots", "Slots that were missing.", self._gap_slots),
            ("flags", "Updates answered with the congestion flag on.", self._flags),
            ("scored_updates", "Updates that scored the forecast before them.", self._scored),
        ):
            yield CounterMetricFamily(f"slotcast_rach_{name}", text, value)
        yield labelled(
            CounterMetricFamily,
            "rach_squared_error",
            "Sum of squared errors in the occupied share of preambles, over scored updates.",
            ["forecaster"],
            [("model", self._model_error), ("persistence", self._persistence_error)],
        )

        now = time.time()
        statuses = Counter({"warming": 0, "ready": 0, "stale": 0})
        risks = []
        for cell_id, cell in self._engine.written_here():
            status = self._cells.status(cell, now)
            statuses[status] += 1
            if status != "stale":
                risks.append((cell.congestion_probability, cell_id))
        yield labelled(
            GaugeMetricFamily,
            "rach_cells",
            "Cells that this replica wrote last.",
            ["status"],
            statuses.items(),
        )
        yield GaugeMetricFamily(
            "slotcast_rach_flagged_cells",
            "Live cells whose congestion flag is on.",
            sum(risk >= FLAG_PROBABILITY for risk, _ in risks),
        )
        yield labelled(
            GaugeMetricFamily,
            "rach_congestion_probability",
            f"Of the {RISKIEST_CELLS} riskiest live cells.",
            ["cell_id"],
            ((cell_id, risk) for risk, cell_id in heapq.nlargest(RISKIEST_CELLS, risks)),
        )
