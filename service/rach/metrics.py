"""What Prometheus sees of the cells."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress

import numpy as np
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
        self._statuses: Counter[str] = Counter()
        self._flagged = 0
        self._riskiest: list[tuple[str, float]] = []
        AtScrape(self._collect, registry)

    async def survey(self) -> None:
        """Before a scrape: go over the cells, while updates carry on."""
        statuses = Counter({"warming": 0, "ready": 0, "stale": 0})
        cell_ids: list[str] = []
        parts = [np.empty(0)]
        async for cells in self._engine.written_here():
            found, probabilities = self._cells.summarise(cells.values())
            statuses.update(found)
            live = [status != "stale" for status in found]
            cell_ids += compress(cells, live)
            parts.append(probabilities.compress(live))
        risks = np.concatenate(parts)
        self._statuses, self._flagged = statuses, int((risks >= FLAG_PROBABILITY).sum())
        riskiest = np.argsort(-risks)[:RISKIEST_CELLS].tolist()
        self._riskiest = [(cell_ids[row], risks[row]) for row in riskiest]

    def count_refusal(self) -> None:
        self._refused += 1

    def count(self, results: list[tuple[Reply | ApiError, bool]]) -> None:
        """The engine's results for some updates."""
        for reply, durable in results:
            if not isinstance(reply, Reply):
                self.count_refusal()
                continue
            body = reply.body
            if not durable:
                self._not_durable += 1
            if body["replayed"]:
                self._replayed += 1
                continue
            self._applied += 1
            if body["congestion"]["flag"]:
                self._flags += 1
            if body["gap_slots"]:
                self._gaps += 1
                self._gap_slots += body["gap_slots"]
            if reply.scored:
                self._scored += 1
                self._model_error += reply.model_error
                self._persistence_error += reply.persistence_error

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

        yield labelled(
            GaugeMetricFamily,
            "rach_cells",
            "Cells that this replica wrote last.",
            ["status"],
            self._statuses.items(),
        )
        yield GaugeMetricFamily(
            "slotcast_rach_flagged_cells",
            "Live cells whose congestion flag is on.",
            self._flagged,
        )
        yield labelled(
            GaugeMetricFamily,
            "rach_congestion_probability",
            f"Of the {RISKIEST_CELLS} riskiest live cells.",
            ["cell_id"],
            self._riskiest,
        )
