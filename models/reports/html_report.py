"""Tables and plots as one HTML file that needs nothing else."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from models.reports.results import ResultTable, as_data, as_text

_STYLE = """
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem; font: 15px/1.4 system-ui, sans-serif; }
h2 { margin-top: 2rem; font-size: 1.1rem; }
table { display: block; overflow-x: auto; border-collapse: collapse; }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #ddd; text-align: right; }
th:first-child, td:first-child { text-align: left; }
img { max-width: 100%; margin-top: 1rem; }
"""


def _row(tag: str, texts: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"


def write_html(
    path: Path, title: str, subject: str, tables: Sequence[ResultTable], plots: Path
) -> None:
    """A table is followed by the PNG in `plots` whose name ends in the table's, if there is one."""
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style>",
        f"<h1>{escape(title)}</h1><p>{escape(subject)}</p>",
    ]
    for table, rows in zip(tables, as_data(tables).values(), strict=True):
        if not rows:
            continue
        parts.append(f"<h2>{escape(table.title)}</h2><table>")
        parts.append(_row("th", (key.replace("_", " ") for key in rows[0])))
        parts += [_row("td", map(as_text, row.values())) for row in rows]
        parts.append("</table>")
        for plot in plots.glob(f"*-{table.name}.png"):
            data = base64.b64encode(plot.read_bytes()).decode()
            parts.append(f'<img alt="{escape(table.title)}" src="data:image/png;base64,{data}">')
    path.write_text("\n".join(parts) + "\n", encoding="utf-8")
