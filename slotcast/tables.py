"""Prints result tables, for a terminal or for scripts."""

import json
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from models.reports.results import BRIEF_ROWS, ResultTable, as_data, as_text


def show(tables: Sequence[ResultTable], as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(as_data(tables), indent=2))
        return
    console = Console(width=1000)  # a squeezed table would cut numbers short
    for table, rows in zip(tables, as_data(tables).values(), strict=True):
        if not rows:
            continue
        if table.is_prose:
            print(*(row["text"] for row in rows), "", sep="\n")
            continue
        title = table.title
        if table.brief and len(rows) > BRIEF_ROWS:
            rows, title = rows[:BRIEF_ROWS], f"{title} ({BRIEF_ROWS} of {len(rows):,}; see --json)"
        drawn = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for key, value in rows[0].items():
            heading = "\n".join(key.replace("_", " ").split(" ", 1))
            drawn.add_column(Text(heading), justify="left" if isinstance(value, str) else "right")
        for row in rows:
            drawn.add_row(*(Text(as_text(value)) for value in row.values()))
        console.print(Text(title, "bold"), drawn, "")
