"""Results as tables, for a terminal or for scripts."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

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


def show(tables: Sequence[ResultTable], as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(as_data(tables), indent=2))
        return
    console = Console(width=1000)  # a squeezed table would cut numbers short
    for table, rows in zip(tables, as_data(tables).values(), strict=True):
        if not rows:
            continue
        drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for key, value in rows[0].items():
            heading = "\n".join(key.replace("_", " ").split(" ", 1))
            drawn.add_column(Text(heading), justify="left" if isinstance(value, str) else "right")
        for row in rows:
            drawn.add_row(*(Text(as_text(value)) for value in row.values()))
        console.print(Text(table.title, "bold"), drawn, "")


def _plain(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value


def as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"
    return "-" if value is None else str(value)
