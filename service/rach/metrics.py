"""What Prometheus sees of the cells."""

import heapq
from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from models.rach.forecast import FLAG_PROBABILITY
from service.errors import ApiError
from service.metrics import AtScrape, labelled
from service.rach.answers import Reply
from service.rach.subject import CellEngine, Cells

RISKIEST_CELLS = 1000


class RachMetrics:
    def __init__(self, cells: Cells, engine: CellEngine, registry: CollectorRegistry) -> None:
        self._cells, self._engine = cells, engine
        self._applied = self._replayed = self._refused = self._not_durable = 0
        self._gaps = self._gap_slots = self._flags = self._scored = 0
        self._model_error = self._persistence_error = 0.0
        AtScrape(self._collect, registry)

    def count(self, reply: Reply | ApiError, body: dict[str, Any]) -> None:
        """An update's reply or refusal, with the answer that it got."""
        if not isinstance(reply, Reply):
            self._refused += 1
            return
        if not body["durable"]:
            self._not_durable += 1
        if body["replayed"]:
            self._replayed += 1
            return
        self._applied += 1
        if body["congestion"]["flag"]:
            self._flags += 1
        if body["gap_slots"]:
            self._gaps += 1
            self._gap_slots += body["gap_slots"]
        outcome, row = reply.outcome, reply.row
        if outcome.scored[row]:
            self._scored += 1
            self._model_error += outcome.errors[0][row]
            self._persistence_error += outcome.errors[1][row]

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

        written = dict(self._engine.written_here())
        statuses, probabilities = self._cells.summarise(written.values())
        risks = [
            (risk, cell_id)
            for risk, cell_id, status in zip(probabilities.tolist(), written, statuses, strict=True)
            if status != "stale"
        ]
        yield labelled(
            GaugeMetricFamily,
            "rach_cells",
            "Cells that this replica wrote last.",
            ["status"],
            ((status, statuses.count(status)) for status in ("warming", "ready", "stale")),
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
