"""What Prometheus sees of the cells."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from models.rach.forecast import FLAG_PROBABILITY
from service.metrics import AtScrape, labelled
from service.rach.columns import Reply
from service.rach.survey import Summary

RISKIEST_CELLS = 1000


class CellMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._applied = self._replayed = self._refused = self._not_durable = 0
        self._gaps = self._gap_slots = self._flags = self._scored = self._flagged = 0
        self._squared_errors = np.zeros(2)  # the model's, and persistence's
        self._statuses: dict[str, int] = {}
        self._riskiest: list[tuple[str, float]] = []
        AtScrape(self._collect, registry)

    def set_cells(self, here: Summary, silent: int) -> None:
        """`here` are the cells that this replica wrote last, and `silent` is the store's count:
        no replica holds a cell that fell silent before a restart."""
        found = Counter(here.status)
        stale = max(found["stale"], silent)
        self._statuses = {"warming": found["warming"], "ready": found["ready"], "stale": stale}
        self._flagged = int(here.flagged.sum())
        live = np.delete(np.arange(len(here.risk)), here.matching(status="stale"))
        riskiest = live[np.argsort(-here.risk[live])[:RISKIEST_CELLS]].tolist()
        self._riskiest = [(here.cell_ids[row], round(float(here.risk[row]), 6)) for row in riskiest]

    def count(self, reply: Reply, refused: int) -> None:
        answers, replayed = reply.answers, reply.answers.replayed.count(True)
        self._refused += refused
        self._not_durable += reply.durable.count(False)
        self._replayed += replayed
        if replayed:
            answers = answers.take([row for row, each in enumerate(answers.replayed) if not each])
        self._applied += len(answers.status)
        self._flags += int(np.count_nonzero(answers.probability >= FLAG_PROBABILITY))
        if gaps := np.count_nonzero(answers.gap_slots):
            self._gaps += int(gaps)
            self._gap_slots += int(answers.gap_slots.sum())
        self._scored += int(np.count_nonzero(answers.scores))
        self._squared_errors += answers.scores @ np.square(answers.misses)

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
            zip(("model", "persistence"), self._squared_errors, strict=True),
        )

        yield labelled(
            GaugeMetricFamily,
            "rach_cells",
            "Cells that this replica wrote last; the stale ones are those of all replicas.",
            ["status"],
            self._statuses.items(),
        )
        yield GaugeMetricFamily(
            "slotcast_rach_flagged_cells",
            "Live cells whose risk of congestion is at least a half.",
            self._flagged,
        )
        yield labelled(
            GaugeMetricFamily,
            "rach_congestion_probability",
            f"Of the {RISKIEST_CELLS} riskiest live cells.",
            ["cell_id"],
            self._riskiest,
        )
