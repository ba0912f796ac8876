"""Results as tables, and as plain data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

BRIEF_ROWS = 10


@dataclass(frozen=True)
class ResultTable:
    """Rows share their keys, which are the headings and the names in JSON. NaN is "no value"."""

    name: str
    title: str
    rows: Sequence[dict[str, Any]]
    note: str = ""  # how to read it, for a report
    brief: bool = False  # the first rows matter most, and a person is shown those first

    @property
    def is_prose(self) -> bool:
        """Its rows are sentences."""
        return bool(self.rows) and list(self.rows[0]) == ["text"]


def as_data(tables: Sequence[ResultTable]) -> dict[str, list[dict[str, Any]]]:
    return {
        table.name: [{key: _plain(value) for key, value in row.items()} for row in table.rows]
        for table in tables
    }


def _plain(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value


def as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"
    return "-" if value is None else str(value)
